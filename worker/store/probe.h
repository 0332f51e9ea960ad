/* Measuring a drive and the processors as a job would use them. Each takes about `seconds`, in
 * rounds, so that the caller can see how far the result can be trusted. */
#pragma once

#include "engine/blocks/bank.h"
#include "wire.pb-c.h"

/* Writes a scratch file in the folder, reads it back past the page cache, and removes it. */
bool probe_drive(const char *folder, double seconds, Wire__Probed *result, struct error *err);
bool probe_compute(const char *isa, size_t n_threads, const struct bank *bank, double seconds,
                   Wire__Probed *result, struct error *err);
