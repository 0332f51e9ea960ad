/* Which workers a command uses for a model, and where they are now. */
#pragma once

#include "coordinator/spread/manifest.h"
#include "coordinator/spread/survey.h"

/* Fills the roster from --workers or --local-workers or, without them, from the manifest, which
 * may be NULL. For a spread model, `--workers auto` means only the workers that hold it. */
bool whereabouts_list(const struct manifest *manifest, const char *workers, int64_t n_local,
                      struct roster *roster, struct error *err);

/* How many of the stores that the model was spread over none of these workers has. */
size_t whereabouts_absent_stores(const struct manifest *manifest, const struct survey *survey);
/* Whether a worker has any of them. */
bool whereabouts_has_store(const struct manifest *manifest, const Wire__Report *report);
