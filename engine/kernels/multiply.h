/* One thread's share of a matrix product: cuts it into strips that suit the caches, for any weight
 * type and instruction set. Any thread may call it, with a scratch of its own. */
#pragma once

#include "engine/kernels/isa.h"

#include <stdalign.h>

/* A panel is STRIP_ROWS decoded rows, and fills half of a 32 KB first-level cache. The inputs that
 * it meets fill under half of a 512 KB second-level cache, and serve BLOCK_ROWS rows from there. */
#define PANEL_COLS 1024
#define BLOCK_VECTORS 48
#define BLOCK_ROWS 64

struct multiply_scratch {
    alignas(CACHE_LINE) float panel[STRIP_ROWS * PANEL_COLS];
    alignas(CACHE_LINE) uint8_t band_panel[BAND_PANEL_BYTES];
    float lanes[BLOCK_ROWS * BLOCK_VECTORS * LANES];
};

struct multiplication {
    const struct matrix *weights;
    size_t row, n_rows; /* any rows, whatever the type's blocks */
    /* Each run of this many columns makes a dot product of its own. Unless it is all of them, it is
     * a multiple of the type's blocks. */
    size_t segment;
    enum input_form form;
    const void *const *inputs; /* [n_vectors] */
    size_t n_vectors;          /* at most BLOCK_VECTORS */
    float *out; /* [segment * segment_stride + vector * vector_stride + row - `row`] */
    size_t segment_stride, vector_stride;
    const uint8_t *next; /* the weights that this thread will read next, if it knows; a hint */
};

void multiply(const struct isa *isa, const struct multiplication *job,
              struct multiply_scratch *scratch);

/* The size of the blocks into which to cut a batch: even, and in whole tiles. */
static inline size_t vectors_per_block(size_t n_vectors)
{
    size_t n_blocks = max_size(divide_up(n_vectors, BLOCK_VECTORS), 1);
    return max_size(round_up(divide_up(n_vectors, n_blocks), TILE_VECTORS), 1);
}
