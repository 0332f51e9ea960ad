/* Which drive holds which slices. Pure arithmetic: no files and no network. */
#pragma once

#include "engine/blocks/bank.h"

#define MAX_TARGETS 256

/* One drive of one worker. */
struct target {
    size_t worker; /* a worker's drives stand together, and share its requests and replies */
    /* Weights read and computed per second. Drives that are alike have the very same number. */
    double bytes_per_s;
    uint64_t room_bytes;

    /* Chosen by placement_choose. */
    double share; /* of all expert bytes; the shares add up to 1, and one may be 0 */
    size_t group; /* an expert lies within one group */
    /* Chosen by copies_choose: what it holds of all further copies, in parts of one copy. */
    double copy_share;
};

struct placement {
    size_t n_targets;
    struct target targets[MAX_TARGETS];
    double link_bytes_per_s; /* of the coordinator's link, each way */
};

/* The records of one copy. */
uint64_t banks_stored_bytes(const struct bank *banks, size_t n_banks);

/* Sets the shares and groups that minimise the expected time of a layer's slowest worker, with no
 * drive over its room. ERROR_NO_SPACE, with the numbers, if the experts do not fit. */
bool placement_choose(struct placement *placement, const struct bank *banks, size_t n_banks,
                      size_t top_k, struct error *err);

/* Deals one bank's slices: wanted[n_targets][n_experts] gets each slice exactly once.
 * held[n_targets][n_experts] is what the targets have now, in which a slice may be missing or stand
 * twice; as few slices move as the shares allow. The same arguments give the same result, and
 * dealing again what was dealt moves nothing. */
bool placement_deal(const struct placement *placement, const struct bank *banks, size_t bank_id,
                    const uint64_t *held, uint64_t *wanted, struct error *err);

/* bytes[n_targets] gets the bytes of records that dealing every bank leaves on each target,
 * whatever it held before. Some target must have a share. */
void placement_bytes(const struct placement *placement, const struct bank *banks, size_t n_banks,
                     uint64_t *bytes);
