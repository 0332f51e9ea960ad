/* Every drive of the surveyed workers, and the slices of one model that each holds. */
#pragma once

#include "coordinator/spread/manifest.h"
#include "coordinator/spread/survey.h"

struct holder {
    size_t worker, drive;
    const Wire__Drive *report;
    uint64_t *held; /* for each expert of each bank */
};

/* Start from {0}. */
struct holders {
    struct links *links;
    const struct manifest *manifest;
    size_t first_expert[MODEL_MAX_BANKS + 1];
    size_t count;
    struct holder *items; /* by worker, then drive */
    struct arena arena;
};

/* Asks each worker that has the model for its inventory. The first `n_introduced` are first
 * given its description. The arguments must outlive the holders. */
bool holders_list(struct holders *holders, struct links *links, const struct survey *survey,
                  const struct manifest *manifest, size_t n_introduced, struct error *err);
void holders_free(struct holders *holders);

/* [n_experts] */
uint64_t *holder_bank(const struct holders *holders, size_t holder, size_t bank);
Wire__BankRef holder_ref(const struct holders *holders, size_t holder, size_t bank);
uint64_t holder_bytes(const struct holders *holders, size_t holder);
/* Of the slices that nobody holds. */
uint64_t holders_missing_bytes(const struct holders *holders);

/* Has a worker delete a model from all its drives, and waits for that. */
bool worker_remove_model(struct links *links, size_t worker, uint64_t spread_id, struct error *err);
