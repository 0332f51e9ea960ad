/* How this machine's memory is shared among the context, the trunk and local workers' caches.
 * It is settled once, at the start, so that nothing is killed for memory later. */
#pragma once

#include "engine/models/trunk_layout.h"

#define DEFAULT_CONTEXT 32768
/* What a worker takes besides its cache, at most. */
#define WORKER_BYTES (128 * MIB)

struct budget_request {
    uint64_t available_bytes;
    uint64_t scratch_bytes;
    enum trunk_precision precision;
    size_t context; /* as the user gave it, or 0 */
    size_t prompt_positions, answer_positions;
    size_t n_local_workers;
    int64_t cache_bytes;  /* for each of them as the user gave it, or -1 */
    size_t n_sequences;   /* that may be full at once; 0 counts as 1 */
    int64_t prefix_bytes; /* for past conversations as the user gave it, or -1 */
};

struct budget {
    size_t context;
    uint64_t trunk_bytes; /* that the trunk may use */
    uint64_t cache_bytes; /* for each local worker */
    uint64_t prefix_bytes;
};

/* A context that the user asked for is refused if it does not fit; a cache is clamped. */
bool budget_settle(const struct model *model, const struct budget_request *request,
                   struct budget *budget, struct error *err);
/* Unless it is asked for, the model's own drafter must not crowd out the trunk or the context. */
bool budget_affords_drafter(const struct model *model, uint64_t available_bytes);
