/* What the fp8 kernels of every instruction set share.
 *
 * The bits of an E4M3 code, moved into an f16, stand for its value over 256, subnormals included.
 * A weight is that f16 times a factor of 256 times its scale. The two NaN codes, which no sound
 * checkpoint holds, therefore read as 480 and -480. */
#pragma once

#include "engine/kernels/isa.h"
#include "engine/kernels/minifloat.h"

#define FP8_SHIFT 8
#define FP8_STRIP_VECTORS 6
#define FP8_BLOCK 32 /* every type's scale is constant over this many columns */

static inline float fp8_factor(enum scale_type type, const uint8_t *scale)
{
    if (type == SCALE_E8M0) {
        /* No weight is then a denormal or infinite, and a zero stays one. */
        int exponent = *scale - FLOAT_BIAS + FP8_SHIFT;
        return *scale < E8M0_LEAST ? 0
                                   : power_of_two(exponent < FLOAT_BIAS ? exponent : FLOAT_BIAS);
    }
    uint32_t bits = 0;
    if (type == SCALE_F32)
        memcpy(&bits, scale, sizeof(float));
    else
        bits = (uint32_t)(scale[0] | scale[1] << 8) << 16;
    return float_from_bits(bits) * (1 << FP8_SHIFT);
}

/* Finds the scales of a matrix by shifts, since blocks are powers of two. */
struct fp8_scales {
    enum scale_type type;
    const uint8_t *plane;
    size_t stride, bytes;
    int row_shift, col_shift;
};

static inline struct fp8_scales fp8_scales_of(const struct matrix *matrix)
{
    const struct weight_format *format = weight_format(matrix->type);
    const struct plane_format *plane = &format->planes[PLANE_SCALES];
    return (struct fp8_scales){
        .type = format->scale,
        .plane = matrix->planes[PLANE_SCALES],
        .stride = matrix->strides[PLANE_SCALES],
        .bytes = plane->block_bytes,
        .row_shift = plane->block_rows ? __builtin_ctz(plane->block_rows) : 63,
        .col_shift = plane->block_cols ? __builtin_ctz(plane->block_cols) : 63,
    };
}

static inline const uint8_t *fp8_scale_at(const struct fp8_scales *scales, size_t row, size_t col)
{
    return scales->plane + (row >> scales->row_shift) * scales->stride +
           (col >> scales->col_shift) * scales->bytes;
}

void decode_fp8_scalar(const struct matrix *matrix, size_t row, size_t col, size_t n_cols,
                       float *out);
void decode_fp8_avx2(const struct matrix *matrix, size_t row, size_t col, size_t n_cols,
                     float *out);
void strip_fp8_avx2(const struct strip *strip);

/* The rows of a kernel table for the types that differ only in their scales. */
#define FP8_KERNELS(...)                                                                           \
    [WEIGHT_FP8_TILE32] = {__VA_ARGS__}, [WEIGHT_FP8_TILE128] = {__VA_ARGS__},                     \
    [WEIGHT_FP8_TILE128_BF16] = {__VA_ARGS__}, [WEIGHT_FP8_TILE128_E8M0] = {__VA_ARGS__},          \
    [WEIGHT_FP8_TENSOR] = {__VA_ARGS__}, [WEIGHT_FP8_TENSOR_BF16] = {__VA_ARGS__},                 \
    [WEIGHT_FP8_ROW32] = {__VA_ARGS__}
