/* Strips for AVX-512. A register holds the eight lanes of two rows, so each sum keeps its order.
 * Vectors that do not fill a tile, and rows that end in a partial group, are left to AVX2. */
#include "engine/kernels/lanes_avx512.h"
#include "engine/kernels/matrix_avx2.h"

#define PAIRS (STRIP_ROWS / 2)

#define EACH_SUM(v, p)                                                                             \
    UNROLLED for (size_t v = 0; (v) < WIDE_VECTORS; (v)++)                                         \
        UNROLLED for (size_t p = 0; (p) < PAIRS; (p)++)

INLINE __m512 load_twice(const float *x)
{
    return _mm512_castpd_ps(_mm512_broadcast_f64x4(_mm256_castps_pd(_mm256_loadu_ps(x))));
}

/* Where the lanes of a pair of rows wait between the parts of a long dot product. */
INLINE size_t lanes_at(size_t vector, size_t pair)
{
    return (vector * STRIP_ROWS + 2 * pair) * LANES;
}

/* The strip's rows times WIDE_VECTORS of its vectors, starting with `first`. That is two of the
 * tiles that a lookahead counts, so it prefetches for both. */
INLINE void tile(enum weight_type type, const struct strip *s, size_t first,
                 const uint8_t *const rows[STRIP_ROWS])
{
    const float *x[WIDE_VECTORS];
    UNROLLED
    for (size_t v = 0; v < WIDE_VECTORS; v++)
        x[v] = (const float *)s->inputs[first + v] + s->input_col;
    size_t t = first / TILE_VECTORS, step = t < s->ahead.n_tiles ? s->ahead.step : 0;
    size_t hop = t + 1 < s->ahead.n_tiles ? s->ahead.hop : 0;
    uintptr_t ahead = step ? s->ahead.start + t * s->ahead.hop : (uintptr_t)s;

    for (size_t col = 0, part = 0; col < s->n_cols; part++) {
        __m512 sums[WIDE_VECTORS][PAIRS];
        EACH_SUM (v, p) {
            sums[v][p] = s->resume ? _mm512_loadu_ps(s->resume + lanes_at(first + v, p))
                                   : _mm512_setzero_ps();
        }
        for (size_t end = min_size(col + s->segment, s->n_cols); col < end;
             col += LANES, ahead += step) {
            prefetch(ahead);
            prefetch(ahead + hop);
            __m512 w[PAIRS];
            UNROLLED
            for (size_t p = 0; p < PAIRS; p++)
                w[p] = join(load(type, rows[2 * p], col), load(type, rows[2 * p + 1], col));
            EACH_SUM (v, p) {
                sums[v][p] = _mm512_fmadd_ps(w[p], load_twice(x[v] + col), sums[v][p]);
            }
        }
        if (s->suspend) {
            EACH_SUM (v, p) {
                _mm512_storeu_ps(s->suspend + lanes_at(first + v, p), sums[v][p]);
            }
            return;
        }
        UNROLLED
        for (size_t v = 0; v < WIDE_VECTORS; v++)
            store_sums(s->out + part * s->segment_stride + (first + v) * s->vector_stride,
                       lanes_sum4(low_half(sums[v][0]), high_half(sums[v][0]), low_half(sums[v][1]),
                                  high_half(sums[v][1])),
                       s->n_rows);
    }
}

/* The strip without its first vectors, which are whole tiles. */
static struct strip strip_after(const struct strip *s, size_t n_done)
{
    struct strip rest = *s;
    rest.inputs += n_done;
    rest.n_vectors -= n_done;
    rest.out += n_done * s->vector_stride;
    rest.resume = s->resume ? s->resume + lanes_at(n_done, 0) : NULL;
    rest.suspend = s->suspend ? s->suspend + lanes_at(n_done, 0) : NULL;
    rest.ahead.start += n_done / TILE_VECTORS * s->ahead.hop;
    rest.ahead.n_tiles -= min_size(n_done / TILE_VECTORS, s->ahead.n_tiles);
    return rest;
}

INLINE void strip_tiles(enum weight_type type, const struct strip *s,
                        void (*narrow)(const struct strip *))
{
    if (s->n_vectors < WIDE_VECTORS || s->n_cols % LANES ||
        (s->segment < s->n_cols && s->segment % LANES)) {
        narrow(s);
        return;
    }
    /* A short strip repeats its last row, and does not store those results. */
    const uint8_t *rows[STRIP_ROWS];
    for (size_t r = 0; r < STRIP_ROWS; r++)
        rows[r] = matrix_row(s->weights, s->row + min_size(r, s->n_rows - 1));
    size_t first = 0;
    for (; first + WIDE_VECTORS <= s->n_vectors; first += WIDE_VECTORS)
        tile(type, s, first, rows);
    if (first < s->n_vectors) {
        const struct strip rest = strip_after(s, first);
        narrow(&rest);
    }
}

static void strip_f32_avx512(const struct strip *strip)
{
    strip_tiles(WEIGHT_F32, strip, strip_f32_avx2);
}

static void strip_f16_avx512(const struct strip *strip)
{
    strip_tiles(WEIGHT_F16, strip, strip_f16_avx2);
}

static void strip_bf16_avx512(const struct strip *strip)
{
    strip_tiles(WEIGHT_BF16, strip, strip_bf16_avx2);
}

const struct weight_kernels weight_kernels_avx512[WEIGHT_TYPE_COUNT] = {
    AVX2_KERNELS(strip_f32_avx512, strip_f16_avx512, strip_bf16_avx512, band_avx512),
};
