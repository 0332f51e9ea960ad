/* The fp8 types for AVX2 with F16C. */
#include "engine/kernels/fp8.h"
#include "engine/kernels/lanes_avx2.h"

#define PARTS (FP8_BLOCK / LANES)

/* From codes in the high bytes of 16-bit lanes to f16s: the shift copies the sign into the top bit
 * of the exponent, which the mask clears. */
INLINE __m256i to_halves(__m256i high_bytes)
{
    return _mm256_and_si256(_mm256_srai_epi16(high_bytes, 1), _mm256_set1_epi16(~0x4000));
}

INLINE void load_block(const uint8_t *codes, __m256 factor, __m256 out[PARTS])
{
    __m256i bytes = _mm256_loadu_si256((const void *)codes), zero = _mm256_setzero_si256();
    const __m256i halves[2] = {to_halves(_mm256_unpacklo_epi8(zero, bytes)),
                               to_halves(_mm256_unpackhi_epi8(zero, bytes))};
    UNROLLED
    for (size_t i = 0; i < PARTS; i++) {
        __m128i part = i < 2 ? _mm256_castsi256_si128(halves[i % 2])
                             : _mm256_extracti128_si256(halves[i % 2], 1);
        out[i] = _mm256_mul_ps(_mm256_cvtph_ps(part), factor);
    }
}

INLINE __m256 factor_at(const struct fp8_scales *scales, size_t row, size_t col)
{
    return _mm256_set1_ps(fp8_factor(scales->type, fp8_scale_at(scales, row, col)));
}

void decode_fp8_avx2(const struct matrix *matrix, size_t row, size_t col, size_t n_cols, float *out)
{
    const uint8_t *codes = matrix_row(matrix, row) + col;
    const struct fp8_scales scales = fp8_scales_of(matrix);
    size_t i = 0;
    for (; i + FP8_BLOCK <= n_cols; i += FP8_BLOCK) {
        __m256 values[PARTS];
        load_block(codes + i, factor_at(&scales, row, col + i), values);
        UNROLLED
        for (size_t part = 0; part < PARTS; part++)
            _mm256_storeu_ps(out + i + part * LANES, values[part]);
    }
    if (i < n_cols)
        decode_fp8_scalar(matrix, row, col + i, n_cols - i, out + i);
}

/* With `shared`, all the strip's rows have the same scales. */
INLINE void tile(size_t n_vectors, bool shared, const struct strip *s,
                 const struct fp8_scales *scales)
{
    size_t rows[STRIP_ROWS];
    const uint8_t *codes[STRIP_ROWS];
    UNROLLED
    for (size_t r = 0; r < STRIP_ROWS; r++) {
        rows[r] = s->row + min_size(r, s->n_rows - 1);
        codes[r] = matrix_row(s->weights, rows[r]);
    }
    uintptr_t ahead = s->ahead.start;
    for (size_t col = 0, part = 0; col < s->n_cols; part++) {
        __m256 sums[FP8_STRIP_VECTORS][STRIP_ROWS] = {0};
        for (size_t end = min_size(col + s->segment, s->n_cols); col < end; col += FP8_BLOCK) {
            prefetch(ahead);
            prefetch(ahead + CACHE_LINE);
            ahead += PARTS * s->ahead.step;
            __m256 factor = factor_at(scales, rows[0], col);
            UNROLLED
            for (size_t r = 0; r < STRIP_ROWS; r++) {
                __m256 w[PARTS];
                load_block(codes[r] + col, shared ? factor : factor_at(scales, rows[r], col), w);
                UNROLLED
                for (size_t i = 0; i < PARTS * n_vectors; i++) {
                    size_t v = i % n_vectors, k = i / n_vectors;
                    const float *x = (const float *)s->inputs[v] + s->input_col + col + k * LANES;
                    sums[v][r] = _mm256_fmadd_ps(w[k], _mm256_loadu_ps(x), sums[v][r]);
                }
            }
        }
        UNROLLED
        for (size_t v = 0; v < n_vectors; v++)
            store_sums(s->out + part * s->segment_stride + v * s->vector_stride,
                       lanes_sum4(sums[v][0], sums[v][1], sums[v][2], sums[v][3]), s->n_rows);
    }
}

void strip_fp8_avx2(const struct strip *s)
{
    const struct fp8_scales scales = fp8_scales_of(s->weights);
    if (s->row >> scales.row_shift != (s->row + s->n_rows - 1) >> scales.row_shift) {
        if (s->n_vectors == 1)
            tile(1, false, s, &scales);
        else
            tile(2, false, s, &scales);
    } else if (s->n_vectors == 1) {
        tile(1, true, s, &scales);
    } else {
        tile(2, true, s, &scales);
    }
}
