/* Attention residuals: a sublayer's input is a softmax-weighted mix of the token's earlier blocks
 * of layers, in place of their plain sum. Any thread may call it. */
#pragma once

#include "engine/kernels/compute.h"

#define ATTN_RES_MAX_SOURCES 1025

/* A source scores the dot product of its RMS norm with the query. Both are [hidden], and the norm
 * is NULL if the query includes it. */
struct attn_res {
    const float *norm, *query;
};

/* Mixes sources[n_sources][hidden] into out[hidden], which is none of them. */
void attn_res_mix(const struct compute *compute, const struct attn_res *weights,
                  const float *sources, size_t n_sources, size_t hidden, float eps, float *out);
