/* The integer types for AVX2. A block of eight rows is turned so that each 32-bit lane holds four
 * columns of one row. Four inputs are then broadcast to all rows, and no sum ever crosses lanes.
 * A type only says how to get its scales and codes into that shape. */
#include "engine/kernels/integer.h"
#include "engine/kernels/lanes_avx2.h"
#include "engine/kernels/minifloat.h"

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
/* Instrumenting every unrolled copy would make this the slowest file to compile, by far. */
#undef UNROLLED
#define UNROLLED
#undef INLINE
#define INLINE static inline
#endif

#define QUADS (BLOCK_COLS / 4)
#define HALVES (BAND_HEIGHT / LANES)
#define DIRECT_VECTORS 2 /* more than these share a panel */
#define PANEL_BLOCKS 32

/* One block of LANES rows. */
struct unpacked {
    __m256i codes[QUADS];
    __m256 scale, min;
};

static_assert(sizeof(struct unpacked[PANEL_BLOCKS][HALVES]) <= BAND_PANEL_BYTES, "the panel fits");

/* Where a band's rows are. A short band repeats its last row, and does not store those results. */
struct rows {
    const uint8_t *codes[LANES], *scales[LANES];
};

/* The scales of up to SUPER_BLOCKS blocks. */
struct scales {
    __m256 scale[SUPER_BLOCKS], min[SUPER_BLOCKS];
};

/* Narrow codes are made unsigned by adding an offset, and a block's sums fit 16 bits. */
INLINE bool is_narrow(enum weight_type type)
{
    return type != WEIGHT_Q8_0;
}

INLINE short code_offset(enum weight_type type)
{
    return (short)(type == WEIGHT_MXFP4 ? 12 : type == WEIGHT_Q4_0 ? 8 : 0);
}

INLINE bool has_min(enum weight_type type)
{
    return type == WEIGHT_Q4_K;
}

INLINE __m256i broadcast_word(const void *at)
{
    int32_t word;
    memcpy(&word, at, sizeof word);
    return _mm256_set1_epi32(word);
}

/* Lane r of out[i] is word i of the 16 bytes at `at` in row r. */
INLINE void load_turned(const uint8_t *const rows[LANES], size_t at, __m256i out[4])
{
    __m256i pairs[4];
    UNROLLED
    for (size_t r = 0; r < 4; r++)
        pairs[r] =
            _mm256_loadu2_m128i((const void *)(rows[r + 4] + at), (const void *)(rows[r] + at));
    __m256i low01 = _mm256_unpacklo_epi32(pairs[0], pairs[1]);
    __m256i high01 = _mm256_unpackhi_epi32(pairs[0], pairs[1]);
    __m256i low23 = _mm256_unpacklo_epi32(pairs[2], pairs[3]);
    __m256i high23 = _mm256_unpackhi_epi32(pairs[2], pairs[3]);
    out[0] = _mm256_unpacklo_epi64(low01, low23);
    out[1] = _mm256_unpackhi_epi64(low01, low23);
    out[2] = _mm256_unpacklo_epi64(high01, high23);
    out[3] = _mm256_unpackhi_epi64(high01, high23);
}

/* Lane r is the word at `at` in row r. Gathers are slower than this on AMD's CPUs. */
INLINE __m256i load_words(const uint8_t *const rows[LANES], size_t at)
{
    __m256i pairs[4];
    UNROLLED
    for (size_t i = 0; i < 4; i++)
        pairs[i] = _mm256_blend_epi32(broadcast_word(rows[2 * i] + at),
                                      broadcast_word(rows[2 * i + 1] + at), 0xaa);
    return _mm256_blend_epi32(_mm256_blend_epi32(pairs[0], pairs[1], 0xcc),
                              _mm256_blend_epi32(pairs[2], pairs[3], 0xcc), 0xf0);
}

INLINE __m256i bits_of(__m256i words, int shift, int32_t mask)
{
    return _mm256_and_si256(_mm256_srli_epi32(words, shift), _mm256_set1_epi32(mask));
}

/* The f16 in the low or the high half of each word. */
INLINE __m256 half_of(__m256i words, int shift)
{
    __m256i halves = bits_of(words, shift, UINT16_MAX);
    return _mm256_cvtph_ps(
        _mm_packus_epi32(_mm256_castsi256_si128(halves), _mm256_extracti128_si256(halves, 1)));
}

/* For each E8M0 byte, the exponent field of half its value; or zero, if it counts as that. */
INLINE __m256i halved_e8m0(__m256i codes)
{
    __m256i counts = _mm256_cmpeq_epi8(_mm256_max_epu8(codes, _mm256_set1_epi8(E8M0_LEAST)), codes);
    return _mm256_and_si256(_mm256_sub_epi8(codes, _mm256_set1_epi8(1)), counts);
}

INLINE __m256 as_exponent(__m256i words, int byte)
{
    int shift = FLOAT_FRACTION_BITS - 8 * byte;
    words = shift > 0 ? _mm256_slli_epi32(words, shift) : _mm256_srli_epi32(words, -shift);
    return _mm256_and_ps(_mm256_castsi256_ps(words), _mm256_set1_ps(INFINITY));
}

INLINE void scales_mxfp4(const struct rows *rows, size_t first, size_t count, struct scales *out)
{
    size_t b = 0;
    for (; b + 4 <= count; b += 4) {
        __m256i words = halved_e8m0(load_words(rows->scales, first + b));
        UNROLLED
        for (int i = 0; i < 4; i++)
            out->scale[b + (size_t)i] = as_exponent(words, i);
    }
    for (; b < count; b++) {
        int32_t codes[LANES];
        for (size_t r = 0; r < LANES; r++)
            codes[r] = rows->scales[r][first + b];
        out->scale[b] = as_exponent(halved_e8m0(_mm256_loadu_si256((const void *)codes)), 0);
    }
}

INLINE void scales_q4_k(const struct rows *rows, size_t first, struct scales *out)
{
    __m256i head[4];
    load_turned(rows->codes, first / SUPER_BLOCKS * sizeof(struct block_q4_k), head);
    UNROLLED
    for (int which = 0; which < 2; which++) {
        __m256 unit = half_of(head[0], 16 * which), *to = which ? out->min : out->scale;
        const __m256i factors[2] = {
            bits_of(head[1 + which], 0, 0x3f3f3f3f),
            _mm256_or_si256(bits_of(head[1 + which], 2, 0x30303030),
                            bits_of(head[3], 4 * which, 0x0f0f0f0f)),
        };
        UNROLLED
        for (int b = 0; b < SUPER_BLOCKS; b++)
            to[b] = _mm256_mul_ps(
                unit, _mm256_cvtepi32_ps(bits_of(factors[b / 4], b % 4 * 8, UINT8_MAX)));
    }
}

INLINE void load_scales(enum weight_type type, const struct rows *rows, size_t first, size_t count,
                        struct scales *out)
{
    size_t size = type == WEIGHT_Q8_0 ? sizeof(struct block_q8_0) : sizeof(struct block_q4_0);
    if (type == WEIGHT_MXFP4)
        scales_mxfp4(rows, first, count, out);
    else if (type == WEIGHT_Q4_K)
        scales_q4_k(rows, first, out);
    else
        for (size_t b = 0; b < count; b++)
            out->scale[b] = half_of(load_words(rows->codes, (first + b) * size), 0);
}

/* Blocks are taken in order. `kept` carries the bytes that a block shares with the next. */
INLINE void load_codes(enum weight_type type, const struct rows *rows, size_t block, bool odd,
                       __m256i kept[QUADS], __m256i codes[QUADS])
{
    if (type == WEIGHT_Q8_0) {
        size_t at = block * sizeof(struct block_q8_0) + offsetof(struct block_q8_0, codes);
        load_turned(rows->codes, at, codes);
        load_turned(rows->codes, at + 16, codes + 4);
        return;
    }
    if (type == WEIGHT_Q4_K) {
        size_t at = block / SUPER_BLOCKS * sizeof(struct block_q4_k) +
                    offsetof(struct block_q4_k, codes) + block % SUPER_BLOCKS / 2 * BLOCK_COLS;
        if (!odd) {
            load_turned(rows->codes, at, kept);
            load_turned(rows->codes, at + 16, kept + 4);
        }
        UNROLLED
        for (size_t q = 0; q < QUADS; q++)
            codes[q] = bits_of(kept[q], odd ? 4 : 0, 0x0f0f0f0f);
        return;
    }
    __m256i packed[4];
    load_turned(rows->codes,
                type == WEIGHT_MXFP4
                    ? block * (BLOCK_COLS / 2)
                    : block * sizeof(struct block_q4_0) + offsetof(struct block_q4_0, codes),
                packed);
    const __m256i values = _mm256_add_epi8(_mm256_setr_epi8(E2M1_DOUBLED, E2M1_DOUBLED),
                                           _mm256_set1_epi8((char)code_offset(type)));
    UNROLLED
    for (size_t q = 0; q < QUADS; q++) {
        codes[q] = bits_of(packed[q % 4], q < 4 ? 0 : 4, 0x0f0f0f0f);
        if (type == WEIGHT_MXFP4)
            codes[q] = _mm256_shuffle_epi8(values, codes[q]);
    }
}

/* Adds one block to the sums of n_halves * LANES rows and n_vectors vectors. */
INLINE void add_block(enum weight_type type, size_t n_halves, size_t n_vectors,
                      const struct unpacked *w, const struct input_block *const *inputs,
                      size_t block, __m256 sums[TILE_VECTORS][HALVES])
{
    const __m256i ones = _mm256_set1_epi16(1);
    __m256i offsets = _mm256_set1_epi16(code_offset(type));
    __asm__("" : "+x"(offsets)); /* one multiplication, not the shifts that a constant gets */
    __m256i dots[TILE_VECTORS][HALVES];
    UNROLLED
    for (size_t q = 0; q < QUADS; q++) {
        UNROLLED
        for (size_t v = 0; v < n_vectors; v++) {
            __m256i x = broadcast_word(inputs[v][block].codes + 4 * q);
            UNROLLED
            for (size_t h = 0; h < n_halves; h++) {
                __m256i codes = w[h].codes[q], part;
                if (is_narrow(type)) {
                    part = _mm256_maddubs_epi16(codes, x);
                    dots[v][h] = q ? _mm256_add_epi16(dots[v][h], part) : part;
                } else {
                    part = _mm256_maddubs_epi16(_mm256_abs_epi8(codes), _mm256_sign_epi8(x, codes));
                    part = _mm256_madd_epi16(part, ones);
                    dots[v][h] = q ? _mm256_add_epi32(dots[v][h], part) : part;
                }
                /* Or the compiler regroups the additions, and runs out of registers. */
                __asm__("" : "+x"(dots[v][h]));
            }
        }
    }
    UNROLLED
    for (size_t v = 0; v < n_vectors; v++) {
        __m256i totals = broadcast_word(inputs[v][block].totals);
        __m256i excess = _mm256_mullo_epi16(totals, offsets);
        __m256 scale = _mm256_castsi256_ps(broadcast_word(inputs[v][block].scale));
        __m256 total = _mm256_mul_ps(_mm256_cvtepi32_ps(_mm256_madd_epi16(totals, ones)), scale);
        UNROLLED
        for (size_t h = 0; h < n_halves; h++) {
            /* The 16-bit sums may have wrapped, but are right once the offset's share is gone. */
            __m256i dot = code_offset(type) ? _mm256_sub_epi16(dots[v][h], excess) : dots[v][h];
            dot = is_narrow(type) ? _mm256_madd_epi16(dot, ones) : dot;
            sums[v][h] = _mm256_fmadd_ps(_mm256_mul_ps(_mm256_cvtepi32_ps(dot), scale), w[h].scale,
                                         sums[v][h]);
            if (has_min(type))
                sums[v][h] = _mm256_fnmadd_ps(total, w[h].min, sums[v][h]);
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

INLINE struct rows rows_of(const struct band *band, size_t half)
{
    const struct matrix *weights = band->weights;
    struct rows rows;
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

INLINE void unpack(enum weight_type type, const struct rows *rows, const struct scales *scales,
                   size_t block, bool odd, __m256i kept[QUADS], struct unpacked *out)
{
    load_codes(type, rows, block, odd, kept, out->codes);
    out->scale = scales->scale[block % SUPER_BLOCKS];
    if (has_min(type))
        out->min = scales->min[block % SUPER_BLOCKS];
}

/* For a vector or two, where memory sets the pace: weights go from there to registers. */
INLINE void direct(enum weight_type type, size_t n_vectors, struct walk *walk, size_t half)
{
    const struct band *band = walk->band;
    const struct rows rows = rows_of(band, half);
    const struct input_block *inputs[TILE_VECTORS];
    __m256 sums[TILE_VECTORS][HALVES] = {0};
    UNROLLED
    for (size_t v = 0; v < n_vectors; v++)
        inputs[v] = band->inputs[v];
    float *out = band->out + half * LANES;
    size_t n_blocks = walk->n_blocks, end = min_size(walk->segment_blocks, n_blocks);
    uintptr_t ahead = walk->ahead;
    struct scales scales;
    for (size_t pair = 0; pair < n_blocks; pair += 2) {
        if (pair % SUPER_BLOCKS == 0)
            load_scales(type, &rows, pair, min_size(SUPER_BLOCKS, n_blocks - pair), &scales);
        fetch_ahead(&ahead, 2 * walk->ahead_step);
        __m256i kept[QUADS];
        UNROLLED
        for (size_t odd = 0; odd < 2; odd++) {
            size_t block = pair + odd;
            if (block == n_blocks)
                break;
            struct unpacked w;
            unpack(type, &rows, &scales, block, odd, kept, &w);
            add_block(type, 1, n_vectors, &w, inputs, block, sums);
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
    for (size_t pair = first; pair < end; pair += 2) {
        if (pair % SUPER_BLOCKS == 0)
            load_scales(type, rows, pair, min_size(SUPER_BLOCKS, end - pair), &scales);
        __m256i kept[QUADS];
        unpack(type, rows, &scales, pair, false, kept, &panel[(pair - first) * HALVES]);
        if (pair + 1 < end)
            unpack(type, rows, &scales, pair + 1, true, kept, &panel[(pair + 1 - first) * HALVES]);
    }
}

#define EACH_SUM(v, h)                                                                             \
    UNROLLED for (size_t v = 0; (v) < n_vectors; (v)++)                                            \
        UNROLLED for (size_t h = 0; (h) < HALVES; (h)++)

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
        EACH_SUM(v, h)
        {
            sums[v][h] =
                block > start && h * LANES < band->n_rows
                    ? load_some(out + v * band->vector_stride + h * LANES, band->n_rows - h * LANES)
                    : _mm256_setzero_ps();
        }
        for (size_t stop = min_size(start + walk->segment_blocks, end); block < stop;
             block++, w += HALVES) {
            fetch_ahead(&ahead, walk->ahead_step);
            add_block(type, HALVES, n_vectors, w, inputs, block, sums);
        }
        EACH_SUM(v, h)
        {
            if (h * LANES < band->n_rows)
                store_some(out + v * band->vector_stride + h * LANES, sums[v][h],
                           band->n_rows - h * LANES);
        }
    }
    walk->ahead = ahead;
}

INLINE void by_panels(enum weight_type type, struct walk *walk)
{
    const struct band *band = walk->band;
    const struct rows rows[HALVES] = {rows_of(band, 0), rows_of(band, 1)};
    for (size_t first = 0; first < walk->n_blocks; first += PANEL_BLOCKS) {
        size_t end = min_size(first + PANEL_BLOCKS, walk->n_blocks);
        for (size_t h = 0; h < HALVES; h++)
            fill_panel(type, &rows[h], first, end, (struct unpacked *)band->panel + h);
        /* Never a tile of one: the last four vectors go as two and two. */
        for (size_t v = 0, left; (left = band->n_vectors - v) > 0;) {
            if (left == 2 || left == 4) {
                tile(type, 2, walk, v, first, end);
                v += 2;
            } else {
                tile(type, TILE_VECTORS, walk, v, first, end);
                v += TILE_VECTORS;
            }
        }
    }
}

INLINE void multiply_band(enum weight_type type, const struct band *band)
{
    struct walk walk = {
        .band = band,
        .n_blocks = divide_up(band->weights->cols, BLOCK_COLS),
        .segment_blocks = divide_up(band->segment, BLOCK_COLS),
        .ahead = band->ahead,
    };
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

void band_mxfp4_avx2(const struct band *band)
{
    multiply_band(WEIGHT_MXFP4, band);
}

void band_q8_0_avx2(const struct band *band)
{
    multiply_band(WEIGHT_Q8_0, band);
}

void band_q4_0_avx2(const struct band *band)
{
    multiply_band(WEIGHT_Q4_0, band);
}

void band_q4_k_avx2(const struct band *band)
{
    multiply_band(WEIGHT_Q4_K, band);
}
