/* The matrix kernels for AVX2 with FMA and F16C. A tile has up to 12 accumulators: enough to hide
 * the latency of two FMA units, with four of the 16 registers left for operands. */
#include "engine/kernels/matrix_avx2.h"

#define MIX_ROWS 6
#define MIX_GROUPS 8 /* of LANES columns */

/* Fewer than LANES weights, padded with zeros. */
INLINE __m256 load_rest(enum weight_type type, const uint8_t *codes, size_t index, size_t count)
{
    uint8_t padded[LANES * sizeof(float)] = {0};
    memcpy(padded, codes + index * code_bytes(type), count * code_bytes(type));
    return load(type, padded, 0);
}

INLINE void decode(enum weight_type type, const struct matrix *matrix, size_t row, size_t col,
                   size_t n_cols, float *out)
{
    const uint8_t *codes = matrix->planes[PLANE_CODES] + row * matrix->strides[PLANE_CODES];
    size_t i = 0;
#pragma GCC unroll 4
    for (; i < n_cols / LANES * LANES; i += LANES)
        _mm256_storeu_ps(out + i, load(type, codes, col + i));
    if (i < n_cols)
        store_some(out + i, load_rest(type, codes, col + i, n_cols - i), n_cols - i);
}

/* Adds the last few columns to a tile's lanes. Out of line, it costs the tile no registers. */
__attribute__((noinline)) static void add_rest(enum weight_type type, size_t n_vectors,
                                               const struct strip *s, size_t first, size_t col,
                                               size_t count, __m256 lanes[][STRIP_ROWS])
{
    for (size_t r = 0; r < s->n_rows; r++) {
        const uint8_t *codes =
            s->weights->planes[PLANE_CODES] + (s->row + r) * s->weights->strides[PLANE_CODES];
        __m256 w = load_rest(type, codes, col, count);
        for (size_t v = 0; v < n_vectors; v++) {
            const float *x = (const float *)s->inputs[first + v] + s->input_col + col;
            lanes[v][r] = _mm256_fmadd_ps(w, load_some(x, count), lanes[v][r]);
        }
    }
}

/* Loops over the accumulators of a tile of n_vectors. */
#define EACH_SUM(v, r)                                                                             \
    UNROLLED for (size_t v = 0; (v) < n_vectors; (v)++)                                            \
        UNROLLED for (size_t r = 0; (r) < STRIP_ROWS; (r)++)

/* The strip's rows times n_vectors of its vectors, starting with `first`. */
INLINE void tile(enum weight_type type, size_t n_vectors, const struct strip *s, size_t first,
                 const uint8_t *const rows[STRIP_ROWS], uintptr_t ahead, size_t ahead_step)
{
    const float *x[TILE_VECTORS];
    UNROLLED
    for (size_t v = 0; v < n_vectors; v++)
        x[v] = (const float *)s->inputs[first + v] + s->input_col;

    for (size_t col = 0, part = 0; col < s->n_cols; part++) {
        size_t end = min_size(col + s->segment, s->n_cols), n_rest = (end - col) % LANES;
        __m256 sums[TILE_VECTORS][STRIP_ROWS];
        EACH_SUM (v, r) {
            sums[v][r] = _mm256_setzero_ps();
        }
        if (s->resume) {
            EACH_SUM (v, r) {
                sums[v][r] = _mm256_loadu_ps(s->resume + ((first + v) * STRIP_ROWS + r) * LANES);
            }
        }
        for (; col < end - n_rest; col += LANES, ahead += ahead_step) {
            __m256 inputs[TILE_VECTORS];
            prefetch(ahead);
            if (type == WEIGHT_F32 && n_vectors == 1) /* a step is two cache lines */
                prefetch(ahead + ahead_step / 2);
            UNROLLED
            for (size_t v = 0; v < n_vectors; v++)
                inputs[v] = _mm256_loadu_ps(x[v] + col);
            UNROLLED
            for (size_t r = 0; r < STRIP_ROWS; r++) {
                __m256 w = load(type, rows[r], col);
                UNROLLED
                for (size_t v = 0; v < n_vectors; v++)
                    sums[v][r] = _mm256_fmadd_ps(w, inputs[v], sums[v][r]);
            }
        }
        if (n_rest) {
            __m256 spilled[TILE_VECTORS][STRIP_ROWS];
            EACH_SUM (v, r) {
                spilled[v][r] = sums[v][r];
            }
            add_rest(type, n_vectors, s, first, col, n_rest, spilled);
            EACH_SUM (v, r) {
                sums[v][r] = spilled[v][r];
            }
            col = end;
        }
        if (s->suspend) {
            EACH_SUM (v, r) {
                _mm256_storeu_ps(s->suspend + ((first + v) * STRIP_ROWS + r) * LANES, sums[v][r]);
            }
            return;
        }
        UNROLLED
        for (size_t v = 0; v < n_vectors; v++)
            store_sums(s->out + part * s->segment_stride + (first + v) * s->vector_stride,
                       lanes_sum4(sums[v][0], sums[v][1], sums[v][2], sums[v][3]), s->n_rows);
    }
}

INLINE void strip_tiles(enum weight_type type, const struct strip *s)
{
    /* A short strip repeats its last row, and does not store those results. */
    const uint8_t *rows[STRIP_ROWS];
    UNROLLED
    for (size_t r = 0; r < STRIP_ROWS; r++)
        rows[r] = s->weights->planes[PLANE_CODES] +
                  (s->row + min_size(r, s->n_rows - 1)) * s->weights->strides[PLANE_CODES];

    for (size_t first = 0, t = 0; first < s->n_vectors; first += TILE_VECTORS, t++) {
        bool fetching = t < s->ahead.n_tiles;
        uintptr_t ahead = fetching ? s->ahead.start + t * s->ahead.hop : (uintptr_t)s;
        size_t step = fetching ? s->ahead.step : 0;
        if (s->n_vectors - first >= 3)
            tile(type, 3, s, first, rows, ahead, step);
        else if (s->n_vectors - first == 2)
            tile(type, 2, s, first, rows, ahead, step);
        else
            tile(type, 1, s, first, rows, ahead, step);
    }
}

/* Rows m.. and columns n.. of a mix: n_rows by n_groups * LANES of them. */
INLINE void mix_tile(enum weight_type type, size_t n_rows, size_t n_groups, const struct mix *mix,
                     size_t m, size_t n)
{
    const float *a = mix->a + m * mix->a_stride;
    const uint8_t *b = (const uint8_t *)mix->b + n * code_bytes(type);
    float *c = mix->c + m * mix->c_stride + n;
    size_t ahead_bytes = m == 0 ? mix->ahead_bytes : 0;

    __m256 sums[MIX_ROWS][MIX_GROUPS];
    UNROLLED
    for (size_t r = 0; r < n_rows; r++)
        UNROLLED
    for (size_t g = 0; g < n_groups; g++)
        sums[r][g] =
            mix->add ? _mm256_loadu_ps(c + r * mix->c_stride + g * LANES) : _mm256_setzero_ps();
    for (size_t k = 0; k < mix->k; k++) {
        const uint8_t *b_row = b + k * mix->b_stride * code_bytes(type);
        __m256 values[MIX_GROUPS];
        UNROLLED
        for (size_t byte = 0; byte < n_groups * LANES * code_bytes(type); byte += CACHE_LINE)
            prefetch((uintptr_t)b_row + ahead_bytes + byte);
        UNROLLED
        for (size_t g = 0; g < n_groups; g++)
            values[g] = load(type, b_row, g * LANES);
        UNROLLED
        for (size_t r = 0; r < n_rows; r++) {
            __m256 factor = _mm256_set1_ps(a[r * mix->a_stride + k]);
            UNROLLED
            for (size_t g = 0; g < n_groups; g++)
                sums[r][g] = _mm256_fmadd_ps(factor, values[g], sums[r][g]);
        }
    }
    UNROLLED
    for (size_t r = 0; r < n_rows; r++)
        UNROLLED
    for (size_t g = 0; g < n_groups; g++)
        _mm256_storeu_ps(c + r * mix->c_stride + g * LANES, sums[r][g]);
}

/* Does as many whole bands of n_rows as remain from row m, and returns the row after them. */
INLINE size_t mix_bands(enum weight_type type, size_t n_rows, size_t n_groups,
                        const struct mix *mix, size_t m)
{
    for (; m + n_rows <= mix->m; m += n_rows) {
        size_t n = 0;
        for (; n + n_groups * LANES <= mix->n; n += n_groups * LANES)
            mix_tile(type, n_rows, n_groups, mix, m, n);
        for (; n < mix->n; n += LANES)
            mix_tile(type, n_rows, 1, mix, m, n);
    }
    return m;
}

INLINE void mix_rows(enum weight_type type, const struct mix *mix)
{
    size_t m = mix_bands(type, MIX_ROWS, 2, mix, 0);
    m = mix_bands(type, 4, 2, mix, m);
    m = mix_bands(type, 2, 4, mix, m);
    mix_bands(type, 1, MIX_GROUPS, mix, m);
}

void decode_f32_avx2(const struct matrix *matrix, size_t row, size_t col, size_t n_cols, float *out)
{
    decode(WEIGHT_F32, matrix, row, col, n_cols, out);
}

void decode_f16_avx2(const struct matrix *matrix, size_t row, size_t col, size_t n_cols, float *out)
{
    decode(WEIGHT_F16, matrix, row, col, n_cols, out);
}

void decode_bf16_avx2(const struct matrix *matrix, size_t row, size_t col, size_t n_cols,
                      float *out)
{
    decode(WEIGHT_BF16, matrix, row, col, n_cols, out);
}

void strip_f32_avx2(const struct strip *strip)
{
    strip_tiles(WEIGHT_F32, strip);
}

void strip_f16_avx2(const struct strip *strip)
{
    strip_tiles(WEIGHT_F16, strip);
}

void strip_bf16_avx2(const struct strip *strip)
{
    strip_tiles(WEIGHT_BF16, strip);
}

void encode_f32_avx2(const float *values, size_t count, void *out)
{
    memcpy(out, values, count * sizeof *values);
}

void encode_f16_avx2(const float *values, size_t count, void *out)
{
    for (size_t i = 0; i < count; i += LANES) {
        /* With the value as their second operand, min and max let a NaN through. */
        __m256 x = _mm256_min_ps(_mm256_set1_ps(F16_MAX), load_some(values + i, count - i));
        x = _mm256_max_ps(_mm256_set1_ps(-F16_MAX), x);
        __m128i halves = _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT);
        void *at = (uint8_t *)out + i * sizeof(uint16_t);
        if (count - i >= LANES)
            _mm_storeu_si128(at, halves);
        else
            memcpy(at, &halves, (count - i) * sizeof(uint16_t));
    }
}

void mix_f32_avx2(const struct mix *mix)
{
    mix_rows(WEIGHT_F32, mix);
}

void mix_f16_avx2(const struct mix *mix)
{
    mix_rows(WEIGHT_F16, mix);
}

const struct weight_kernels weight_kernels_avx2[WEIGHT_TYPE_COUNT] = {
    AVX2_KERNELS(strip_f32_avx2, strip_f16_avx2, strip_bf16_avx2, band_avx2),
};
