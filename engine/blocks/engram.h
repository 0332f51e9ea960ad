/* Engram's injection: what the n-gram tables recall is added to each stream, as far as the stream
 * agrees with a key recalled for it. Any thread may call it. */
#pragma once

#include "engine/blocks/hyper.h"

struct engram_weights {
    struct matrix wkv;                /* from a position's table rows to its keys and value */
    const float *q_weight, *k_weight; /* [n_streams][hidden]; or their product, and NULL */
};

/* For one row. `recalled` is [n_streams + 1][hidden], the keys and then the value; the keys are
 * overwritten, and so is scratch[hidden]. */
void engram_inject(const struct compute *compute, const struct hyper_shape *shape,
                   const struct engram_weights *weights, float eps, float *recalled, float *scratch,
                   float *streams);
