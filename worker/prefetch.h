/* What a worker reads when nobody is waiting: first the pieces that a coordinator has hinted at,
 * then the hot set from before a restart. Start from {.loader = ..., .pool = ...}. */
#pragma once

#include "worker/loader.h"

#define PREFETCH_MAX_HINTS 64

struct prefetch {
    struct loader *loader;
    struct pool *pool;
    size_t n_hints, next_hint;
    struct piece *hints[PREFETCH_MAX_HINTS];
    struct buffer warm; /* pointers to pieces */
    size_t next_warm;
};

/* Replaces the hints. Experts that the bank does not have are ignored. */
void prefetch_hint(struct prefetch *prefetch, const struct shelf *shelf, size_t bank,
                   const uint32_t *experts, size_t n_experts);
/* Cancels the hinted loads that have not been made demands. */
void prefetch_drop_hints(struct prefetch *prefetch);
/* Starts the hinted loads that there is room for. */
void prefetch_start_hints(struct prefetch *prefetch);

/* Queues the shelf's remembered hot set. */
void prefetch_remember(struct prefetch *prefetch, struct shelf *shelf);
/* Moves the hot set into the cache, a piece at a time. Call it only between jobs. Returns
 * whether to call again without waiting for a read. */
bool prefetch_warm(struct prefetch *prefetch);
/* Drops all that is queued, as before a shelf is closed. */
void prefetch_clear(struct prefetch *prefetch);
