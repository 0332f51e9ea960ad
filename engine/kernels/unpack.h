/* Every integer type in one form, 256 columns of a row at a time. This is plain C, which defines
 * what the stored bytes mean, and serves every instruction set that has nothing faster. */
#pragma once

#include "engine/kernels/gguf_blocks.h"
#include "engine/kernels/weights.h"

/* Weight j of block b, in its half h, is
 *
 *     (scales[b] * factors[b][h]) * codes[b][j] - mins[b] * min_factors[b][h]
 *
 * Factors are 1 unless a type scales the halves of a block apart. */
struct unpacked_row {
    int8_t codes[SUPER_BLOCKS][BLOCK_COLS];
    float scales[SUPER_BLOCKS], mins[SUPER_BLOCKS];
    int16_t factors[SUPER_BLOCKS][2], min_factors[SUPER_BLOCKS][2];
};

/* Sets what a type may leave as it is. It then serves any number of calls for one type. */
void unpacked_row_init(struct unpacked_row *out);
/* Fills the first `count` blocks, from block `first` of the row, a multiple of SUPER_BLOCKS. */
void unpack_row(struct unpacked_row *out, const struct matrix *matrix, size_t row, size_t first,
                size_t count);

static inline bool weight_has_min(enum weight_type type)
{
    return type == WEIGHT_Q4_K || type == WEIGHT_Q5_K || type == WEIGHT_Q2_K || type == WEIGHT_Q5_1;
}
