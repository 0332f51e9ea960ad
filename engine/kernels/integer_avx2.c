/* Products with the integer types, for AVX2. */
#include "engine/kernels/bands_avx2.h"

/* Sets or, for the second half of a split block, adds to the integer dot products. */
INLINE void add_part(enum weight_type type, size_t n_halves, size_t n_vectors,
                     const struct unpacked *w, const struct input_block *const *inputs,
                     size_t block, size_t part, __m256i dots[TILE_VECTORS][HALVES])
{
    size_t n_quads = is_split(type) ? QUADS / 2 : QUADS, first = part * n_quads;
    __m256i factors[HALVES], narrow[TILE_VECTORS][HALVES];
    UNROLLED
    for (size_t h = 0; h < n_halves; h++)
        factors[h] = has_factors(type) ? factor_of(w[h].factors, part) : _mm256_set1_epi16(1);
    UNROLLED
    for (size_t q = first; q < first + n_quads; q++) {
        EACH_SUM (v, h, n_halves) {
            __m256i x = broadcast_word(inputs[v][block].codes + 4 * q), codes = w[h].codes[q];
            /* The empty statements keep the compiler from regrouping the additions, for which it
             * has too few registers. */
            if (is_narrow(type)) {
                __m256i pairs = _mm256_maddubs_epi16(codes, x);
                narrow[v][h] = q > first ? _mm256_add_epi16(narrow[v][h], pairs) : pairs;
                __asm__("" : "+x"(narrow[v][h]));
            } else {
                __m256i quad = _mm256_madd_epi16(
                    _mm256_maddubs_epi16(_mm256_abs_epi8(codes), _mm256_sign_epi8(x, codes)),
                    factors[h]);
                dots[v][h] = q ? _mm256_add_epi32(dots[v][h], quad) : quad;
                __asm__("" : "+x"(dots[v][h]));
            }
        }
    }
    if (!is_narrow(type))
        return;
    __m256i offsets = _mm256_set1_epi16(code_offset(type));
    __asm__("" : "+x"(offsets)); /* one multiplication, not the shifts that a constant gets */
    EACH_SUM (v, h, n_halves) {
        /* The 16-bit sums may have wrapped, but are right once the offset's share is gone. */
        __m256i excess =
            _mm256_mullo_epi16(totals_of(is_split(type), &inputs[v][block], part), offsets);
        __m256i dot = _mm256_madd_epi16(
            code_offset(type) ? _mm256_sub_epi16(narrow[v][h], excess) : narrow[v][h], factors[h]);
        dots[v][h] = part ? _mm256_add_epi32(dots[v][h], dot) : dot;
    }
}

INLINE void find_dots(enum weight_type type, size_t n_halves, size_t n_vectors,
                      const struct unpacked *w, const struct input_block *const *inputs,
                      size_t block, __m256i dots[TILE_VECTORS][HALVES])
{
    add_part(type, n_halves, n_vectors, w, inputs, block, 0, dots);
    if (is_split(type))
        add_part(type, n_halves, n_vectors, w, inputs, block, 1, dots);
}

INLINE void multiply_panel(enum weight_type type, struct walk *walk, size_t first, size_t end)
{
    panel_by_tiles(type, walk, first, end);
}

DEFINE_BAND(mxfp4, WEIGHT_MXFP4)
DEFINE_BAND(gguf_mxfp4, WEIGHT_GGUF_MXFP4)
DEFINE_BAND(q8_0, WEIGHT_Q8_0)
DEFINE_BAND(q4_0, WEIGHT_Q4_0)
DEFINE_BAND(iq4_nl, WEIGHT_IQ4_NL)
DEFINE_BAND(iq4_xs, WEIGHT_IQ4_XS)
DEFINE_BAND(q4_k, WEIGHT_Q4_K)
DEFINE_BAND(q5_k, WEIGHT_Q5_K)
DEFINE_BAND(q6_k, WEIGHT_Q6_K)
DEFINE_BAND(q5_0, WEIGHT_Q5_0)
DEFINE_BAND(q5_1, WEIGHT_Q5_1)
DEFINE_BAND(q2_k, WEIGHT_Q2_K)
DEFINE_BAND(q3_k, WEIGHT_Q3_K)
DEFINE_BAND(iq1_s, WEIGHT_IQ1_S)
DEFINE_BAND(iq1_m, WEIGHT_IQ1_M)

void band_avx2(const struct band *band)
{
    static void (*const kernels[WEIGHT_TYPE_COUNT])(const struct band *) = {
        [WEIGHT_MXFP4] = band_mxfp4,   [WEIGHT_GGUF_MXFP4] = band_gguf_mxfp4,
        [WEIGHT_Q8_0] = band_q8_0,     [WEIGHT_Q4_0] = band_q4_0,
        [WEIGHT_IQ4_NL] = band_iq4_nl, [WEIGHT_IQ4_XS] = band_iq4_xs,
        [WEIGHT_Q4_K] = band_q4_k,     [WEIGHT_Q5_K] = band_q5_k,
        [WEIGHT_Q6_K] = band_q6_k,     [WEIGHT_Q5_0] = band_q5_0,
        [WEIGHT_Q5_1] = band_q5_1,     [WEIGHT_Q2_K] = band_q2_k,
        [WEIGHT_Q3_K] = band_q3_k,     [WEIGHT_IQ1_S] = band_iq1_s,
        [WEIGHT_IQ1_M] = band_iq1_m,
    };
    enum weight_type type = band->weights->type;
    (kernels[type] ? kernels[type] : band_signs_avx2)(band);
}
