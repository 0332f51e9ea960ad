/* The loops of a band, for AVX2 and the sets that extend it. With a block of eight rows turned,
 * four inputs are broadcast to all rows at a time, and no sum ever crosses lanes. A file that
 * includes this defines `find_dots` and `multiply_panel`, and then a DEFINE_BAND for each of its
 * types. */
#pragma once

#include "engine/kernels/turned_avx2.h"

/* A block of a K type always comes after the one that fills `kept`, which the compiler cannot see.
 */
#if !defined(__clang__)
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif

#define HALVES (BAND_HEIGHT / LANES)
#define DIRECT_VECTORS 2 /* more than these share a panel */
#define PANEL_BLOCKS 32

static_assert(sizeof(struct unpacked[PANEL_BLOCKS][HALVES]) <= BAND_PANEL_BYTES, "the panel fits");

#define EACH_SUM(v, h, n_halves)                                                                   \
    UNROLLED for (size_t v = 0; (v) < n_vectors; (v)++)                                            \
        UNROLLED for (size_t h = 0; (h) < (n_halves); (h)++)

struct walk;

/* The integer dot products of one block, for n_halves * LANES rows and n_vectors vectors. */
INLINE void find_dots(enum weight_type type, size_t n_halves, size_t n_vectors,
                      const struct unpacked *w, const struct input_block *const *inputs,
                      size_t block, __m256i dots[TILE_VECTORS][HALVES]);
/* The panel, which holds the blocks from `first` to `end`, times all of the band's vectors. */
INLINE void multiply_panel(enum weight_type type, struct walk *walk, size_t first, size_t end);

/* The factor of a block's first or second half, in both int16s of each lane. */
INLINE __m256i factor_of(__m256i factors, size_t part)
{
    const __m256i first = _mm256_broadcastsi128_si256(
        _mm_setr_epi8(0, 1, 0, 1, 4, 5, 4, 5, 8, 9, 8, 9, 12, 13, 12, 13));
    return _mm256_shuffle_epi8(factors, _mm256_add_epi8(first, _mm256_set1_epi8((char)(2 * part))));
}

/* The input's totals over a block that is not split, or over a half of one that is. */
INLINE __m256i totals_of(bool split, const struct input_block *x, size_t part)
{
    __m256i all = broadcast_word(x->totals), first = broadcast_word(x->first_totals);
    return !split ? all : part == 0 ? first : _mm256_sub_epi16(all, first);
}

INLINE __m256i weighted_total(enum weight_type type, const struct unpacked *w,
                              const struct input_block *x)
{
    if (type != WEIGHT_Q2_K)
        return _mm256_madd_epi16(totals_of(false, x, 0), _mm256_set1_epi16(1));
    return _mm256_add_epi32(_mm256_madd_epi16(totals_of(true, x, 0), factor_of(w->min_factors, 0)),
                            _mm256_madd_epi16(totals_of(true, x, 1), factor_of(w->min_factors, 1)));
}

/* Adds one block's dot products to the sums of n_halves * LANES rows and n_vectors vectors. */
INLINE void add_dots(enum weight_type type, size_t n_halves, size_t n_vectors,
                     const struct unpacked *w, const struct input_block *const *inputs,
                     size_t block, __m256i dots[TILE_VECTORS][HALVES],
                     __m256 sums[TILE_VECTORS][HALVES])
{
    EACH_SUM (v, h, n_halves) {
        __m256 scale = _mm256_castsi256_ps(broadcast_word(inputs[v][block].scale));
        sums[v][h] = _mm256_fmadd_ps(_mm256_mul_ps(_mm256_cvtepi32_ps(dots[v][h]), scale),
                                     w[h].scale, sums[v][h]);
        if (weight_has_min(type)) {
            __m256 total = _mm256_cvtepi32_ps(weighted_total(type, &w[h], &inputs[v][block]));
            sums[v][h] = _mm256_fnmadd_ps(_mm256_mul_ps(total, scale), w[h].min, sums[v][h]);
        }
    }
}

/* A band in blocks, and how far its prefetching has come. */
struct walk {
    const struct band *band;
    size_t n_blocks, segment_blocks;
    uintptr_t ahead;
    size_t ahead_step;
};

INLINE void fetch_ahead(uintptr_t *ahead, size_t step)
{
    for (size_t byte = 0; byte < step; byte += CACHE_LINE)
        prefetch(*ahead + byte);
    *ahead += step;
}

INLINE struct rows rows_of(const struct walk *walk, size_t half)
{
    const struct band *band = walk->band;
    const struct matrix *weights = band->weights;
    struct rows rows;
    rows.weights = weights;
    UNROLLED
    for (size_t r = 0; r < LANES; r++) {
        size_t row = band->row + min_size(half * LANES + r, band->n_rows - 1);
        rows.codes[r] = matrix_row(weights, row);
        rows.scales[r] = weights->planes[PLANE_SCALES]
                             ? weights->planes[PLANE_SCALES] + row * weights->strides[PLANE_SCALES]
                             : NULL;
    }
    return rows;
}

/* For a vector or two, where memory sets the pace: weights go from there to registers. */
INLINE void direct(enum weight_type type, size_t n_vectors, struct walk *walk, size_t half)
{
    const struct band *band = walk->band;
    const struct rows rows = rows_of(walk, half);
    const struct input_block *inputs[TILE_VECTORS];
    __m256 sums[TILE_VECTORS][HALVES] = {0};
    UNROLLED
    for (size_t v = 0; v < n_vectors; v++)
        inputs[v] = band->inputs[v];
    float *out = band->out + half * LANES;
    size_t n_blocks = walk->n_blocks, end = min_size(walk->segment_blocks, n_blocks);
    uintptr_t ahead = walk->ahead;
    struct scales scales;
    struct kept kept;
    for (size_t pair = 0; pair < n_blocks; pair += 2) {
        if (pair % SUPER_BLOCKS == 0)
            load_scales(type, &rows, pair, min_size(SUPER_BLOCKS, n_blocks - pair), &scales);
        fetch_ahead(&ahead, 2 * walk->ahead_step);
        UNROLLED
        for (size_t odd = 0; odd < 2; odd++) {
            size_t block = pair + odd;
            if (block == n_blocks)
                break;
            struct unpacked w;
            unpack(type, &rows, &scales, block, odd, &kept, &w);
            __m256i dots[TILE_VECTORS][HALVES];
            find_dots(type, 1, n_vectors, &w, inputs, block, dots);
            add_dots(type, 1, n_vectors, &w, inputs, block, dots, sums);
            if (block + 1 < end)
                continue;
            UNROLLED
            for (size_t v = 0; v < n_vectors; v++) {
                store_some(out + v * band->vector_stride, sums[v][0], band->n_rows - half * LANES);
                sums[v][0] = _mm256_setzero_ps();
            }
            end = min_size(end + walk->segment_blocks, n_blocks);
            out += block + 1 < n_blocks ? band->segment_stride : 0;
        }
    }
    walk->ahead = ahead;
}

INLINE void fill_panel(enum weight_type type, const struct rows *rows, size_t first, size_t end,
                       struct unpacked *panel)
{
    struct scales scales;
    struct kept kept;
    for (size_t pair = first; pair < end; pair += 2) {
        if (pair % SUPER_BLOCKS == 0)
            load_scales(type, rows, pair, min_size(SUPER_BLOCKS, end - pair), &scales);
        unpack(type, rows, &scales, pair, false, &kept, &panel[(pair - first) * HALVES]);
        if (pair + 1 < end)
            unpack(type, rows, &scales, pair + 1, true, &kept, &panel[(pair + 1 - first) * HALVES]);
    }
}

/* A panel times n_vectors vectors. A dot product that outlasts the panel waits in its output. */
INLINE void tile(enum weight_type type, size_t n_vectors, struct walk *walk, size_t vector,
                 size_t first, size_t end)
{
    const struct band *band = walk->band;
    const struct unpacked *w = band->panel;
    const struct input_block *inputs[TILE_VECTORS];
    UNROLLED
    for (size_t v = 0; v < n_vectors; v++)
        inputs[v] = band->inputs[vector + v];
    uintptr_t ahead = walk->ahead;
    for (size_t block = first, part = first / walk->segment_blocks; block < end; part++) {
        float *out = band->out + part * band->segment_stride + vector * band->vector_stride;
        size_t start = part * walk->segment_blocks;
        __m256 sums[TILE_VECTORS][HALVES];
        EACH_SUM (v, h, HALVES) {
            sums[v][h] =
                block > start && h * LANES < band->n_rows
                    ? load_some(out + v * band->vector_stride + h * LANES, band->n_rows - h * LANES)
                    : _mm256_setzero_ps();
        }
        /* Integers first and floats after: together they need more registers than there are. */
        size_t stop = min_size(start + walk->segment_blocks, end);
        __m256i dots[PANEL_BLOCKS][TILE_VECTORS][HALVES];
        for (size_t b = 0; b < stop - block; b++) {
            fetch_ahead(&ahead, walk->ahead_step);
            find_dots(type, HALVES, n_vectors, w + b * HALVES, inputs, block + b, dots[b]);
        }
        for (size_t b = 0; block < stop; b++, block++, w += HALVES)
            add_dots(type, HALVES, n_vectors, w, inputs, block, dots[b], sums);
        EACH_SUM (v, h, HALVES) {
            if (h * LANES < band->n_rows)
                store_some(out + v * band->vector_stride + h * LANES, sums[v][h],
                           band->n_rows - h * LANES);
        }
    }
    walk->ahead = ahead;
}

INLINE void panel_by_tiles(enum weight_type type, struct walk *walk, size_t first, size_t end)
{
    /* Never a tile of one: the last four vectors go as two and two. */
    for (size_t v = 0, left; (left = walk->band->n_vectors - v) > 0;) {
        if (left == 2 || left == 4) {
            tile(type, 2, walk, v, first, end);
            v += 2;
        } else {
            tile(type, TILE_VECTORS, walk, v, first, end);
            v += TILE_VECTORS;
        }
    }
}

INLINE void by_panels(enum weight_type type, struct walk *walk)
{
    const struct band *band = walk->band;
    const struct rows rows[HALVES] = {rows_of(walk, 0), rows_of(walk, 1)};
    for (size_t first = 0; first < walk->n_blocks; first += PANEL_BLOCKS) {
        size_t end = min_size(first + PANEL_BLOCKS, walk->n_blocks);
        for (size_t h = 0; h < HALVES; h++)
            fill_panel(type, &rows[h], first, end, (struct unpacked *)band->panel + h);
        multiply_panel(type, walk, first, end);
    }
}

INLINE void multiply_band(enum weight_type type, const struct band *band)
{
    struct walk walk;
    walk.band = band;
    walk.n_blocks = divide_up(band->weights->cols, BLOCK_COLS);
    walk.segment_blocks = divide_up(band->segment, BLOCK_COLS);
    walk.ahead = band->ahead;
    bool few = band->n_vectors <= DIRECT_VECTORS;
    size_t n_passes = few ? HALVES : divide_up(band->n_vectors, TILE_VECTORS);
    walk.ahead_step = divide_up(band->ahead_bytes, n_passes * walk.n_blocks);
    if (!few)
        by_panels(type, &walk);
    for (size_t half = 0; few && half * LANES < band->n_rows; half++) {
        if (band->n_vectors == 1)
            direct(type, 1, &walk, half);
        else
            direct(type, 2, &walk, half);
    }
}

#define DEFINE_BAND(name, type)                                                                    \
    static void band_##name(const struct band *band)                                               \
    {                                                                                              \
        multiply_band(type, band);                                                                 \
    }
