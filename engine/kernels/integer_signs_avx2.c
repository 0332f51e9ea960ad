/* Products with IQ2 and IQ3, for AVX2. Their codes come as sizes and signs, which suits vpmaddubsw:
 * it multiplies the sizes by inputs that have taken the signs. */
#include "engine/kernels/bands_avx2.h"

/* Bytes that are negative for the negative codes of a quad, and positive for the others. */
INLINE __m256i signs_of(const struct unpacked *w, size_t quad)
{
    return _mm256_add_epi8(column_bits(w->signs, (int)quad), _mm256_set1_epi8(INT8_MAX));
}

INLINE void find_dots(enum weight_type type, size_t n_halves, size_t n_vectors,
                      const struct unpacked *w, const struct input_block *const *inputs,
                      size_t block, __m256i dots[TILE_VECTORS][HALVES])
{
    /* The quads whose sums fit 16 bits: sizes reach 15 in IQ3_S, and 62 in the others. */
    size_t run = type == WEIGHT_IQ3_S ? QUADS : 2;
    bool in_panel = n_halves == HALVES;
    __m256i narrow[TILE_VECTORS][HALVES];
    UNROLLED
    for (size_t q = 0; q < QUADS; q++) {
        EACH_SUM (v, h, n_halves) {
            __m256i x = broadcast_word(inputs[v][block].codes + 4 * q), codes = w[h].codes[q];
            __m256i pairs =
                in_panel ? _mm256_maddubs_epi16(_mm256_abs_epi8(codes), _mm256_sign_epi8(x, codes))
                         : _mm256_maddubs_epi16(codes, _mm256_sign_epi8(x, signs_of(w, q)));
            narrow[v][h] = q % run ? _mm256_add_epi16(narrow[v][h], pairs) : pairs;
            /* The empty statements keep the compiler from regrouping the additions, for which it
             * has too few registers. */
            __asm__("" : "+x"(narrow[v][h]));
            if ((q + 1) % run)
                continue;
            __m256i dot = _mm256_madd_epi16(
                narrow[v][h], has_factors(type) ? factor_of(w[h].factors, q / (QUADS / 2))
                                                : _mm256_set1_epi16(1));
            dots[v][h] = q < run ? dot : _mm256_add_epi32(dots[v][h], dot);
            __asm__("" : "+x"(dots[v][h]));
        }
    }
}

/* A panel's codes take their signs once, for all of its tiles. */
INLINE void multiply_panel(enum weight_type type, struct walk *walk, size_t first, size_t end)
{
    struct unpacked *w = walk->band->panel;
    for (size_t i = 0; i < (end - first) * HALVES; i++) {
        UNROLLED
        for (size_t q = 0; q < QUADS; q++)
            w[i].codes[q] = _mm256_sign_epi8(w[i].codes[q], signs_of(&w[i], q));
    }
    panel_by_tiles(type, walk, first, end);
}

DEFINE_BAND(iq2_xxs, WEIGHT_IQ2_XXS)
DEFINE_BAND(iq2_xs, WEIGHT_IQ2_XS)
DEFINE_BAND(iq2_s, WEIGHT_IQ2_S)
DEFINE_BAND(iq3_xxs, WEIGHT_IQ3_XXS)
DEFINE_BAND(iq3_s, WEIGHT_IQ3_S)

void band_signs_avx2(const struct band *band)
{
    static void (*const kernels[WEIGHT_TYPE_COUNT])(const struct band *) = {
        [WEIGHT_IQ2_XXS] = band_iq2_xxs, [WEIGHT_IQ2_XS] = band_iq2_xs, [WEIGHT_IQ2_S] = band_iq2_s,
        [WEIGHT_IQ3_XXS] = band_iq3_xxs, [WEIGHT_IQ3_S] = band_iq3_s,
    };
    enum weight_type type = band->weights->type;
    (kernels[type] ? kernels[type] : band_scalar)(band);
}
