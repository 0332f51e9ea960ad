/* The fp8 types in plain C. */
#include "engine/kernels/fp8.h"

void decode_fp8_scalar(const struct matrix *matrix, size_t row, size_t col, size_t n_cols,
                       float *out)
{
    const uint8_t *codes = matrix_row(matrix, row) + col;
    struct fp8_scales scales = fp8_scales_of(matrix);
    for (size_t i = 0; i < n_cols; i++) {
        float size = minifloat_size(codes[i] & 0x7fU, 3, 7 + FP8_SHIFT);
        out[i] = with_sign(size, codes[i] >> 7) *
                 fp8_factor(scales.type, fp8_scale_at(&scales, row, col + i));
    }
}
