/* The weight types whose values are small integers times a scale, in blocks of 32 columns: their
 * stored bytes, and what the kernels of every instruction set share. */
#pragma once

#include "engine/kernels/isa.h"

#define BLOCK_COLS 32
#define SUPER_BLOCKS 8 /* the blocks that a K type stores together */

/* GGUF's layouts. They hold only bytes, so they may lie anywhere; an f16 is two of them. */
struct block_q8_0 {
    uint8_t scale[2];
    int8_t codes[BLOCK_COLS];
};

struct block_q4_0 {
    uint8_t scale[2];
    uint8_t codes[BLOCK_COLS / 2]; /* columns j and j + 16, each plus 8 */
};

struct block_q4_k {
    uint8_t scale[2], min[2];
    /* Six bits for each block multiply `scale`, and six `min`. Bytes 0 to 3 and 4 to 7 have those
     * of the first four blocks, under the top two bits of the others; their rest is in 8 to 11. */
    uint8_t factors[12];
    uint8_t codes[SUPER_BLOCKS / 2][BLOCK_COLS]; /* an even block, under the odd one after it */
};

/* Twice the value of each E2M1 code. */
#define E2M1_DOUBLED 0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12

void decode_integer_scalar(const struct matrix *matrix, size_t row, size_t col, size_t n_cols,
                           float *out);
