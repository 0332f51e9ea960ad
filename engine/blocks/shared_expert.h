/* An expert that every token uses, and that lies in the trunk. It goes through the slice arithmetic
 * of the routed ones, so its bits would be the same on a worker. The compute's owner calls it. */
#pragma once

#include "engine/base/arena.h"
#include "engine/blocks/expert.h"

struct shared_expert {
    /* gate and up are [channels][hidden], down is [hidden][channels]. */
    struct matrix matrices[EXPERT_MATRIX_COUNT];
    struct activation activation;
};

/* One serves every layer of a step. */
struct shared_expert_scratch {
    uint8_t *inputs;
    int64_t *sums;
    uint32_t *tokens;
    float *weights;
};

/* The arena owns the memory, and records a failure. */
struct shared_expert_scratch shared_expert_scratch_new(struct arena *arena, size_t max_rows,
                                                       size_t hidden);

/* x and out are [n_rows][hidden], and may be the same. */
bool shared_expert_forward(struct compute *compute, const struct shared_expert *expert,
                           const struct shared_expert_scratch *scratch, const float *x,
                           size_t n_rows, bool precise, float *out, struct error *err);
