/* Hyper-connections: the residual is several streams. A sublayer reads a weighted sum of them, and
 * its output is added to each while a doubly stochastic matrix mixes them. The functions work on
 * one row, and any thread may call them. */
#pragma once

#include "engine/kernels/compute.h"

#define HYPER_MAX_STREAMS 16

struct hyper_shape {
    size_t n_streams, hidden;
    size_t n_iterations; /* of Sinkhorn's balancing */
    float eps;
};

struct hyper_weights {
    struct matrix fn; /* from the normalised streams to the logits */
    const float *base, *scale;
};

struct hyper_mix {
    float pre[HYPER_MAX_STREAMS];                        /* each stream's share of an input */
    float post[HYPER_MAX_STREAMS];                       /* the output's weight in each stream */
    float combine[HYPER_MAX_STREAMS][HYPER_MAX_STREAMS]; /* [from][to] */
};

static inline size_t hyper_logit_count(const struct hyper_shape *shape)
{
    return (2 + shape->n_streams) * shape->n_streams;
}

/* pre[n_streams] alone, from the first n_streams logits. */
void hyper_shares(const struct compute *compute, const struct hyper_shape *shape,
                  const struct hyper_weights *weights, const float *logits, float *pre);
void hyper_mix(const struct compute *compute, const struct hyper_shape *shape,
               const struct hyper_weights *weights, const float *logits, struct hyper_mix *mix);
/* out[hidden] = the sum of pre[i] * streams[i]. */
void hyper_collapse(const struct compute *compute, const struct hyper_shape *shape,
                    const float *streams, const float *pre, float *out);
/* streams[j] = post[j] * update + the sum of combine[i][j] * streams[i]. */
void hyper_expand(const struct compute *compute, const struct hyper_shape *shape,
                  const struct hyper_mix *mix, const float *update, float *streams);
