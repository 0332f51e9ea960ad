/* The weight types whose values are small integers times a scale, in blocks of 32 columns: what
 * the kernels of every instruction set share. */
#pragma once

#include "engine/kernels/isa.h"
#include "engine/kernels/minifloat.h"
#include "engine/kernels/unpack.h"

#include <assert.h>

/* 32 inputs, as scale * codes. It is sent as it is, and may lie anywhere. */
struct input_block {
    int8_t codes[BLOCK_COLS];
    uint8_t scale[4]; /* an f32 */
    /* Two int16s: the sums of the first two and of the last two of every four codes. They let a
     * kernel multiply by weights that an offset has made unsigned. */
    uint8_t totals[4];
    uint8_t first_totals[4]; /* the same over the first 16 codes */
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
void band_avx2(const struct band *band);
/* The part of band_avx2 for IQ2 and IQ3. It passes any other type to band_scalar. */
void band_signs_avx2(const struct band *band);
void band_avx512(const struct band *band);

void decode_integer_scalar(const struct matrix *matrix, size_t row, size_t col, size_t n_cols,
                           float *out);

/* The rows of a kernel table for all the integer types, which one `band` serves. */
#define INTEGER_KERNELS(kernel)                                                                    \
    [WEIGHT_MXFP4] = {decode_integer_scalar, .band = (kernel)},                                    \
    [WEIGHT_Q8_0] = {decode_integer_scalar, .band = (kernel)},                                     \
    [WEIGHT_Q4_0] = {decode_integer_scalar, .band = (kernel)},                                     \
    [WEIGHT_Q4_K] = {decode_integer_scalar, .band = (kernel)},                                     \
    [WEIGHT_GGUF_MXFP4] = {decode_integer_scalar, .band = (kernel)},                               \
    [WEIGHT_Q5_0] = {decode_integer_scalar, .band = (kernel)},                                     \
    [WEIGHT_Q5_1] = {decode_integer_scalar, .band = (kernel)},                                     \
    [WEIGHT_IQ4_NL] = {decode_integer_scalar, .band = (kernel)},                                   \
    [WEIGHT_Q2_K] = {decode_integer_scalar, .band = (kernel)},                                     \
    [WEIGHT_Q3_K] = {decode_integer_scalar, .band = (kernel)},                                     \
    [WEIGHT_Q5_K] = {decode_integer_scalar, .band = (kernel)},                                     \
    [WEIGHT_Q6_K] = {decode_integer_scalar, .band = (kernel)},                                     \
    [WEIGHT_IQ4_XS] = {decode_integer_scalar, .band = (kernel)},                                   \
    [WEIGHT_IQ3_S] = {decode_integer_scalar, .band = (kernel)},                                    \
    [WEIGHT_IQ3_XXS] = {decode_integer_scalar, .band = (kernel)},                                  \
    [WEIGHT_IQ2_S] = {decode_integer_scalar, .band = (kernel)},                                    \
    [WEIGHT_IQ2_XS] = {decode_integer_scalar, .band = (kernel)},                                   \
    [WEIGHT_IQ2_XXS] = {decode_integer_scalar, .band = (kernel)},                                  \
    [WEIGHT_IQ1_M] = {decode_integer_scalar, .band = (kernel)},                                    \
    [WEIGHT_IQ1_S] = {decode_integer_scalar, .band = (kernel)}
