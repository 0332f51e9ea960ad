/* The inside of a struct compute, for engine/kernels and engine/blocks. */
#pragma once

#include "engine/kernels/compute.h"
#include "engine/kernels/multiply.h"

/* Memory on a cache line's boundary, which grows and never shrinks. */
struct work_area {
    void *bytes;
    size_t size;
};

struct compute {
    const struct isa *isa;
    struct pool *pool;
    struct weight_feed *feed;
    struct multiply_scratch *scratch; /* [pool_size] */
    struct work_area inputs;          /* sized by compute_reserve */
    struct work_area work;            /* a block's own, until it returns */
};

/* Makes room for `size` bytes, without keeping the content. `what` names it in the error. */
bool work_area_reserve(struct work_area *area, size_t size, const char *what, struct error *err);

/* Loads that straddle cache lines cost a product a quarter of its speed, unless it has so few
 * vectors that it waits for memory anyway. */
static inline bool worth_aligning(const void *inputs, size_t stride, size_t n_vectors)
{
    return n_vectors > TILE_VECTORS && ((uintptr_t)inputs | stride) % (LANES * sizeof(float)) != 0;
}

/* The form in which products with a type take their inputs. */
enum input_form input_form_for(enum weight_type type, bool precise);
