/* The fp8 types for AVX2 with F16C. Codes become f16s in memory a step before they are needed:
 * converting those to f32 is much faster from there than from the halves of a register. */
#include "engine/kernels/fp8.h"
#include "engine/kernels/lanes_avx2.h"

#define PARTS (FP8_BLOCK / LANES)

union halves {
    __m256i wide[PARTS / 2];
    __m128i parts[PARTS];
};

INLINE void widen(const uint8_t *codes, union halves *out)
{
    UNROLLED
    for (size_t i = 0; i < PARTS / 2; i++) {
        __m256i words = _mm256_cvtepi8_epi16(_mm_loadu_si128((const void *)(codes + 16 * i)));
        /* The mask clears the copy of the sign that lands in the top bit of the exponent. */
        out->wide[i] = _mm256_and_si256(_mm256_slli_epi16(words, 7), _mm256_set1_epi16(~0x4000));
    }
    __asm__("" : "+m"(*out)); /* or the compiler keeps them in registers */
}

INLINE __m256 weights_of(const union halves *halves, size_t part, __m256 factor)
{
    return _mm256_mul_ps(_mm256_cvtph_ps(halves->parts[part]), factor);
}

INLINE __m256 factor_at(const struct fp8_scales *scales, size_t row, size_t col)
{
    return _mm256_set1_ps(fp8_factor(scales->type, fp8_scale_at(scales, row, col)));
}

void decode_fp8_avx2(const struct matrix *matrix, size_t row, size_t col, size_t n_cols, float *out)
{
    const uint8_t *codes = matrix_row(matrix, row) + col;
    const struct fp8_scales scales = fp8_scales_of(matrix);
    size_t whole = n_cols / FP8_BLOCK * FP8_BLOCK;
    union halves halves[2];
    if (whole)
        widen(codes, &halves[0]);
    for (size_t i = 0, now = 0; i < whole; i += FP8_BLOCK, now ^= 1) {
        widen(codes + min_size(i + FP8_BLOCK, whole - FP8_BLOCK), &halves[now ^ 1]);
        __m256 factor = factor_at(&scales, row, col + i);
        UNROLLED
        for (size_t part = 0; part < PARTS; part++)
            _mm256_storeu_ps(out + i + part * LANES, weights_of(&halves[now], part, factor));
    }
    if (whole < n_cols)
        decode_fp8_scalar(matrix, row, col + whole, n_cols - whole, out + whole);
}

INLINE void add_block(size_t n_vectors, const union halves halves[STRIP_ROWS],
                      const __m256 factors[STRIP_ROWS], const float *const *x, size_t col,
                      __m256 sums[TILE_VECTORS][STRIP_ROWS])
{
    UNROLLED
    for (size_t part = 0; part < PARTS; part++) {
        UNROLLED
        for (size_t r = 0; r < STRIP_ROWS; r++) {
            __m256 w = weights_of(&halves[r], part, factors[r]);
            UNROLLED
            for (size_t v = 0; v < n_vectors; v++) {
                __m256 inputs = _mm256_loadu_ps(x[v] + col + part * LANES);
                sums[v][r] = _mm256_fmadd_ps(w, inputs, sums[v][r]);
                __asm__ volatile("" : "+x"(sums[v][r])); /* keeps the rows' chains interleaved */
            }
        }
    }
}

/* n_vectors vectors from `first`. With `shared`, all the strip's rows have the same scales. */
INLINE void tile(size_t n_vectors, bool shared, const struct strip *s, size_t first,
                 const struct fp8_scales *scales)
{
    size_t rows[STRIP_ROWS], n_cols = s->n_cols, step = PARTS * s->ahead.step;
    const uint8_t *codes[STRIP_ROWS];
    const float *x[TILE_VECTORS];
    union halves halves[2][STRIP_ROWS];
    UNROLLED
    for (size_t r = 0; r < STRIP_ROWS; r++) {
        rows[r] = s->row + min_size(r, s->n_rows - 1);
        codes[r] = matrix_row(s->weights, rows[r]);
        widen(codes[r], &halves[0][r]);
    }
    UNROLLED
    for (size_t v = 0; v < n_vectors; v++)
        x[v] = (const float *)s->inputs[first + v] + s->input_col;
    uintptr_t ahead = s->ahead.start + first / TILE_VECTORS * s->ahead.hop;
    for (size_t col = 0, part = 0, now = 0; col < n_cols; part++) {
        __m256 sums[TILE_VECTORS][STRIP_ROWS] = {0};
        for (size_t end = min_size(col + s->segment, n_cols); col < end;
             col += FP8_BLOCK, now ^= 1, ahead += step) {
            prefetch(ahead);
            prefetch(ahead + CACHE_LINE);
            __m256 factors[STRIP_ROWS];
            UNROLLED
            for (size_t r = 0; r < STRIP_ROWS; r++) {
                widen(codes[r] + min_size(col + FP8_BLOCK, n_cols - FP8_BLOCK),
                      &halves[now ^ 1][r]);
                factors[r] = shared && r ? factors[0] : factor_at(scales, rows[r], col);
            }
            add_block(n_vectors, halves[now], factors, x, col, sums);
        }
        UNROLLED
        for (size_t v = 0; v < n_vectors; v++)
            store_sums(s->out + part * s->segment_stride + (first + v) * s->vector_stride,
                       lanes_sum4(sums[v][0], sums[v][1], sums[v][2], sums[v][3]), s->n_rows);
    }
}

void strip_fp8_avx2(const struct strip *s)
{
    const struct fp8_scales scales = fp8_scales_of(s->weights);
    bool shared = s->row >> scales.row_shift == (s->row + s->n_rows - 1) >> scales.row_shift;
    for (size_t first = 0; !shared && first < s->n_vectors; first++)
        tile(1, false, s, first, &scales);
    for (size_t first = 0; shared && first < s->n_vectors; first += TILE_VECTORS) {
        if (s->n_vectors - first >= 3)
            tile(3, true, s, first, &scales);
        else if (s->n_vectors - first == 2)
            tile(2, true, s, first, &scales);
        else
            tile(1, true, s, first, &scales);
    }
}
