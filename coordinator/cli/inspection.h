/* What `status`, `verify` and `rm` begin with: a spread model's record, and its workers' reports.
 */
#pragma once

#include "coordinator/spread/holders.h"
#include "engine/base/options.h"

struct inspection {
    const char *workers; /* --workers, which replaces those in the record */
    const char *key_file;
    struct manifest *manifest;
    struct roster roster;
    struct crew crew;
    struct survey survey;
    struct holders holders;
};

extern const struct option_spec inspection_specs[];

/* Loads the record, if `name` is not NULL, and surveys the workers. Unless `all_required`, one that
 * does not answer only lacks its report. Close the inspection even if this fails. */
bool inspection_open(struct inspection *inspection, const char *name, bool all_required,
                     struct error *err);
/* Fills `holders`. */
bool inspection_list_holders(struct inspection *inspection, struct error *err);
void inspection_close(struct inspection *inspection);
