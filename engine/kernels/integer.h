/* The weight types whose values are small integers times a scale, in blocks of 32 columns: their
 * stored bytes, and what the kernels of every instruction set share. */
#pragma once

#include "engine/kernels/isa.h"
#include "engine/kernels/minifloat.h"

#include <assert.h>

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

/* 32 inputs, as scale * codes. It is sent as it is, and may lie anywhere. */
struct input_block {
    int8_t codes[BLOCK_COLS];
    uint8_t scale[4]; /* an f32 */
    /* Two int16s: the sums of the first two and of the last two of every four codes. They let a
     * kernel multiply by weights that an offset has made unsigned. */
    uint8_t totals[4];
};

/* A block of inputs below this size is zeros, so that no product with a scale is a denormal. */
#define INPUT_LEAST 0x1p-54F

/* Clears a block and sets its scale from the bits of its largest size. Returns whether there are
 * codes to write, as value * inverse. A value that is not finite makes the scale a NaN. */
static inline bool input_block_start(struct input_block *block, uint32_t largest_bits,
                                     float *inverse)
{
    float largest = float_from_bits(largest_bits), scale = isfinite(largest) ? 0 : NAN;
    bool has_codes = isfinite(largest) && largest >= INPUT_LEAST;
    if (has_codes) {
        scale = largest / INT8_MAX;
        *inverse = INT8_MAX / largest;
    }
    memset(block, 0, sizeof *block);
    memcpy(block->scale, &scale, sizeof scale);
    return has_codes;
}

void round_inputs_scalar(const float *values, size_t count, bool evens_first, void *out);
void round_inputs_avx2(const float *values, size_t count, bool evens_first, void *out);

void band_scalar(const struct band *band);
void band_mxfp4_avx2(const struct band *band);
void band_q8_0_avx2(const struct band *band);
void band_q4_0_avx2(const struct band *band);
void band_q4_k_avx2(const struct band *band);

void decode_integer_scalar(const struct matrix *matrix, size_t row, size_t col, size_t n_cols,
                           float *out);
