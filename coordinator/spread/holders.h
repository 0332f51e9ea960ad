/* Every drive of the surveyed workers, and the slices that it holds of each copy of one model. */
#pragma once

#include "coordinator/spread/manifest.h"
#include "coordinator/spread/survey.h"

/* One copy on one drive. */
struct holder {
    size_t worker, drive, copy;
    bool has_model;         /* as far as is known; if not, it must not be asked */
    bool lacks_draft_banks; /* its worker was not there when they were added */
    uint64_t *held;         /* for each expert of each bank */
};

/* Start from {0}. */
struct holders {
    struct links *links;
    const struct manifest *manifest;
    size_t first_expert[MODEL_MAX_BANKS + 1];
    size_t count;
    /* The introduced workers', then the others'; each by copy, worker and drive. Their sets of
     * slices follow one another in one array. */
    struct holder *items;
    struct arena arena;
};

/* Asks each worker that has the model for its inventory. The first `n_introduced` are first
 * given the description of every copy. The arguments must outlive the holders. */
bool holders_list(struct holders *holders, struct links *links, const struct survey *survey,
                  const struct manifest *manifest, size_t n_introduced, struct error *err);
void holders_free(struct holders *holders);

/* One copy, with the banks that the record has. */
Wire__ModelRef holders_model_ref(const struct holders *holders, size_t copy);
/* [n_experts] */
uint64_t *holder_bank(const struct holders *holders, size_t holder, size_t bank);
Wire__BankRef holder_ref(const struct holders *holders, size_t holder, size_t bank);
/* Of all copies, on all its drives. */
uint64_t holders_worker_bytes(const struct holders *holders, size_t worker);

/* Copies of a slice count only if they are on different workers. */
struct census {
    size_t least_copies;    /* that any slice has */
    uint64_t missing_bytes; /* of the slices that nobody holds */
    uint64_t lacking_bytes; /* what it takes to give every slice all its copies */
};
struct census holders_census(const struct holders *holders);

/* Which of the holders that are `awaited` a worker's next reply is from, if they were asked in
 * order. It is then no longer awaited. */
size_t holders_next(const struct holders *holders, size_t worker, bool *awaited);

typedef void verified_handler(void *context, size_t holder, const Wire__Verified *verified);
/* Has the first `count` holders read and check one bank, all workers at the same time. */
bool holders_verify(const struct holders *holders, size_t count, size_t bank,
                    verified_handler *handler, void *context, struct error *err);

/* Has a worker delete one stored model from all its drives, and waits for that. */
bool worker_remove_model(struct links *links, size_t worker, uint64_t spread_id, struct error *err);
/* The same for every copy of a spread from `first_copy` on, whether it has them or not. */
bool worker_remove_copies(struct links *links, size_t worker, uint64_t spread_id, size_t first_copy,
                          struct error *err);
