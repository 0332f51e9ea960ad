/* A tile of unpacked cache vectors, and its products with a few heads' queries. Sparse attention
 * and the indexer gather their keys into one, so that scattered rows still meet the matrix
 * kernels. Each thread has its own. */
#pragma once

#include "engine/kernels/workspace.h"

#define TILE_KEYS 64
#define TILE_HEADS 32

struct key_tile {
    size_t width, stride, n_keys;
    float *keys;   /* [TILE_KEYS][stride], where the stride is whole groups of lanes */
    float *scores; /* [TILE_HEADS][TILE_KEYS] */
};

static inline size_t key_tile_floats(size_t width)
{
    return TILE_KEYS * (round_up(width, LANES) + TILE_HEADS);
}

static inline struct key_tile key_tile_in(float *memory, size_t width)
{
    size_t stride = round_up(width, LANES);
    return (struct key_tile){width, stride, 0, memory, memory + TILE_KEYS * stride};
}

/* Fills the scores from queries[n_heads][width]. */
static inline void key_tile_score(const struct compute *compute, size_t thread,
                                  const struct key_tile *tile, const float *queries, size_t n_heads)
{
    const void *inputs[TILE_HEADS];
    for (size_t head = 0; head < n_heads; head++)
        inputs[head] = queries + head * tile->width;
    struct matrix keys = matrix_view(WEIGHT_F32, tile->n_keys, tile->width, tile->keys, NULL);
    keys.strides[PLANE_CODES] = tile->stride * sizeof(float);
    const struct multiplication job = {
        .weights = &keys,
        .n_rows = tile->n_keys,
        .segment = tile->width,
        .form = INPUT_F32,
        .inputs = inputs,
        .n_vectors = n_heads,
        .out = tile->scores,
        .vector_stride = TILE_KEYS,
    };
    multiply(compute->isa, &job, &compute->scratch[thread]);
}
