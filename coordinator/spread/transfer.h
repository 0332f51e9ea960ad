/* Moves slices until the workers hold what a placement says. A bank at a time, those who gain
 * store their new slices, and only then do those who lose drop theirs; so wherever it is stopped,
 * no slice loses a copy, and running it again goes on from there. */
#pragma once

#include "coordinator/spread/holders.h"

struct transfer_request {
    struct holders *holders;
    size_t n_targets;          /* the first holders; the rest are leaving */
    const uint64_t *wanted;    /* [n_targets][each expert of each bank] */
    const struct model *model; /* the source, or NULL if slices can come only from workers */
    bool repair;               /* check what the targets hold, and replace what is damaged */
    size_t first_bank;         /* those before it are left as they are */
};

/* Adds to `moved_bytes` what had to be sent to workers. */
bool transfer_run(const struct transfer_request *request, uint64_t *moved_bytes, struct error *err);
