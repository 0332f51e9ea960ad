/* V4.1's vision: vision.c reads its config and names its tensors, and vision_grid.c settles the
 * size at which a picture is seen. tower.h computes it. Any thread may call these. */
#pragma once

#include "engine/models/binder.h"

struct affine {
    struct matrix weight;
    const float *bias;
};

struct vision_block {
    const float *attn_norm, *mlp_norm;
    struct affine qkv, out;
    struct matrix gate_up, down;
};

struct vision {
    int32_t placeholder;
    size_t patch_size; /* pixels to a side of a patch */
    size_t cell_size;  /* patches to a side of a cell, which becomes one position */
    size_t max_positions, min_pixels;

    size_t n_blocks, hidden, n_heads, mlp_width, text_hidden;
    struct rope rope; /* of one axis */
    struct affine patch_embed;
    struct vision_block *blocks;
    const float *final_norm;
    struct affine aligner_in, aligner_out;
    const float *image_start, *image_newline, *image_end;
};

/* The weights of the model's EXTRA_VISION, or NULL if its config has no tower. */
const struct vision *vision_bind(struct binder *binder, size_t text_hidden);

struct vision_grid {
    size_t width, height; /* of the box that the picture is fitted into: whole patches */
    size_t rows, columns; /* of cells; the last of each may hang over the box */
};

/* For a picture of at least one pixel. */
struct vision_grid vision_grid(const struct vision *vision, size_t width, size_t height);

/* An image takes a start, each row of cells with a newline after it, and an end. */
static inline size_t vision_positions(struct vision_grid grid)
{
    return grid.rows * (grid.columns + 1) + 2;
}
