/* Which workers a command uses for a model, and where they are now. */
#pragma once

#include "coordinator/spread/manifest.h"

/* Fills the roster from --workers or --local-workers or, without them, from the manifest, which
 * may be NULL. For a spread model, `--workers auto` means only the workers that hold it. */
bool whereabouts_list(const struct manifest *manifest, const char *workers, int64_t n_local,
                      struct roster *roster, struct error *err);
