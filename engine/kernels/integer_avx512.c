/* Products with the common integer types, for AVX-512 with VNNI. A panel has all the rows of a band
 * in one register. A vector or two, where memory sets the pace, keep to 256 bits. */
#define ADD_QUADS _mm256_dpbusd_epi32

#include "engine/kernels/dots_vnni.h"
#include "engine/kernels/lanes_avx512.h"

#define EACH_VECTOR(v) UNROLLED for (size_t v = 0; (v) < n_vectors; (v)++)

/* One block of a band. It takes the place of its halves in the panel. */
struct __attribute__((may_alias)) joined {
    __m512i codes[QUADS]; /* unsigned */
    __m512 scale, min;
    __m512i factors[2]; /* int32s, for each half of the block */
};

static_assert(sizeof(struct joined) == sizeof(struct unpacked[HALVES]), "joined in place");

INLINE void join_block(enum weight_type type, void *block)
{
    const struct unpacked *w = block;
    struct joined both, *out = block;
    UNROLLED
    for (size_t q = 0; q < QUADS; q++)
        both.codes[q] =
            join_words(unsigned_codes(type, w[0].codes[q]), unsigned_codes(type, w[1].codes[q]));
    both.scale = join(w[0].scale, w[1].scale);
    both.min = weight_has_min(type) ? join(w[0].min, w[1].min) : _mm512_setzero_ps();
    UNROLLED
    for (size_t part = 0; part < 2; part++)
        both.factors[part] = has_factors(type) ? join_words(wide_factor(w[0].factors, part),
                                                            wide_factor(w[1].factors, part))
                                               : _mm512_setzero_si512();
    *out = both;
}

INLINE __m512i broadcast_wide(const void *at)
{
    int32_t word;
    memcpy(&word, at, sizeof word);
    return _mm512_set1_epi32(word);
}

/* The sum of an input's codes, over a block or a half of one, times a factor. */
INLINE __m512i total_times(bool split, const struct input_block *x, size_t part, short factor)
{
    __m512i all = broadcast_wide(x->totals), first = broadcast_wide(x->first_totals);
    __m512i totals = !split ? all : part == 0 ? first : _mm512_sub_epi16(all, first);
    return _mm512_madd_epi16(totals, _mm512_set1_epi16(factor));
}

INLINE void add_joined(enum weight_type type, size_t n_vectors, const struct joined *w,
                       const struct input_block *const *inputs, size_t block, __m512 *sums)
{
    size_t n_parts = parts_of(type), n_quads = QUADS / n_parts;
    short minus_offset = (short)-unsigned_offset(type);
    __m512i dots[WIDE_VECTORS], parts[WIDE_VECTORS];
    UNROLLED
    for (size_t part = 0; part < n_parts; part++) {
        EACH_VECTOR (v) {
            parts[v] = minus_offset
                           ? total_times(has_factors(type), &inputs[v][block], part, minus_offset)
                           : _mm512_setzero_si512();
        }
        UNROLLED
        for (size_t i = 0; i < n_quads; i++) {
            size_t q = part * n_quads + i;
            EACH_VECTOR (v) {
                parts[v] = _mm512_dpbusd_epi32(parts[v], w->codes[q],
                                               broadcast_wide(inputs[v][block].codes + 4 * q));
            }
        }
        EACH_VECTOR (v) {
            if (has_factors(type))
                parts[v] = _mm512_mullo_epi32(parts[v], w->factors[part]);
            dots[v] = part ? _mm512_add_epi32(dots[v], parts[v]) : parts[v];
        }
    }
    EACH_VECTOR (v) {
        __m512 scale = _mm512_castsi512_ps(broadcast_wide(inputs[v][block].scale));
        sums[v] =
            _mm512_fmadd_ps(_mm512_mul_ps(_mm512_cvtepi32_ps(dots[v]), scale), w->scale, sums[v]);
        if (weight_has_min(type)) {
            __m512 total = _mm512_cvtepi32_ps(total_times(false, &inputs[v][block], 0, 1));
            sums[v] = _mm512_fnmadd_ps(_mm512_mul_ps(total, scale), w->min, sums[v]);
        }
    }
}

/* The panel times n_vectors vectors. A dot product that outlasts the panel waits in its output. */
INLINE void wide_tile(enum weight_type type, size_t n_vectors, struct walk *walk, size_t vector,
                      size_t first, size_t end)
{
    const struct band *band = walk->band;
    const struct joined *w = band->panel;
    const __mmask16 rows = (__mmask16)((1U << band->n_rows) - 1);
    const struct input_block *inputs[WIDE_VECTORS];
    EACH_VECTOR (v) {
        inputs[v] = band->inputs[vector + v];
    }
    uintptr_t ahead = walk->ahead;
    size_t ahead_step = divide_up(n_vectors, TILE_VECTORS) * walk->ahead_step;
    for (size_t block = first, part = first / walk->segment_blocks; block < end; part++) {
        float *out = band->out + part * band->segment_stride + vector * band->vector_stride;
        size_t start = part * walk->segment_blocks;
        __m512 sums[WIDE_VECTORS];
        EACH_VECTOR (v) {
            sums[v] = block > start ? _mm512_maskz_loadu_ps(rows, out + v * band->vector_stride)
                                    : _mm512_setzero_ps();
        }
        for (size_t stop = min_size(start + walk->segment_blocks, end); block < stop; block++) {
            fetch_ahead(&ahead, ahead_step);
            add_joined(type, n_vectors, w++, inputs, block, sums);
        }
        EACH_VECTOR (v) {
            _mm512_mask_storeu_ps(out + v * band->vector_stride, rows, sums[v]);
        }
    }
    walk->ahead = ahead;
}

INLINE void multiply_panel(enum weight_type type, struct walk *walk, size_t first, size_t end)
{
    for (size_t b = 0; b < end - first; b++)
        join_block(type, (struct joined *)walk->band->panel + b);
    size_t v = 0, n_vectors = walk->band->n_vectors;
    for (; v + WIDE_VECTORS <= n_vectors; v += WIDE_VECTORS)
        wide_tile(type, WIDE_VECTORS, walk, v, first, end);
    for (; v + TILE_VECTORS <= n_vectors; v += TILE_VECTORS)
        wide_tile(type, TILE_VECTORS, walk, v, first, end);
    for (; v < n_vectors; v++)
        wide_tile(type, 1, walk, v, first, end);
}

void band_avx512(const struct band *band)
{
    band_vnni(band);
}
