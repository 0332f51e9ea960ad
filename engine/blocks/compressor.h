/* Pools each group of `ratio` positions into one vector: for every channel, the mean of the
 * positions' values, weighted by the softmax of their gates. Any thread may call it. */
#pragma once

#include "engine/blocks/history.h"
#include "engine/blocks/packing.h"

struct compressor {
    size_t ratio, width;
    /* Each position has two sets of channels. The second is pooled into its own group, and the
     * first into the next. */
    bool overlap;
    struct matrix wkv, wgate;   /* [compressor_channels][hidden]; a ratio of 1 has no gates */
    const float *position_bias; /* [ratio][compressor_channels], added to the gates; or NULL */
    const float *norm;
    size_t pending; /* a state region: a ring of values, then one of gates */
};

static inline size_t compressor_channels(const struct compressor *compressor)
{
    return compressor->width * (compressor->overlap ? 2 : 1);
}

/* The positions that one vector draws on. */
static inline size_t compressor_reach(const struct compressor *compressor)
{
    return compressor->ratio * (compressor->overlap ? 2 : 1);
}

static inline size_t compressor_ring_bytes(const struct compressor *compressor)
{
    return compressor_reach(compressor) * compressor_channels(compressor) * sizeof(float);
}

/* out[width], not yet normalised, for the group that ends at the histories' position. */
void compressor_pool(const struct compute *compute, const struct compressor *compressor,
                     const struct history *values, const struct history *gates, float *out);
