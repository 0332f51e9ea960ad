/* XXH3, for checksums and fingerprints. It guards against accidents, not against an adversary. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Chain calls by passing one's result as the next one's seed. */
uint64_t hash_bytes(uint64_t seed, const void *bytes, size_t size);

/* A number that no other call, process or machine is likely to give. */
uint64_t random_id(void);
