/* A block's dot products by vpdpbusd, which multiplies four unsigned bytes by four signed ones and
 * adds all of that to an int32. AVX-VNNI and AVX-512 encode it differently, so a file defines
 * ADD_QUADS as its own intrinsic before it includes this. */
#pragma once

#include "engine/kernels/bands_avx2.h"

/* Q8_0's codes become unsigned when their top bit is flipped, which adds 128. */
INLINE short unsigned_offset(enum weight_type type)
{
    return (short)(type == WEIGHT_Q8_0 ? 128 : code_offset(type));
}

INLINE __m256i unsigned_codes(enum weight_type type, __m256i codes)
{
    return type == WEIGHT_Q8_0 ? _mm256_xor_si256(codes, _mm256_set1_epi8(INT8_MIN)) : codes;
}

/* Sums are 32 bits wide from the start, so only factors cut a block in two. */
INLINE size_t parts_of(enum weight_type type)
{
    return has_factors(type) ? 2 : 1;
}

INLINE __m256i wide_factor(__m256i factors, size_t part)
{
    return _mm256_srai_epi32(part ? factors : _mm256_slli_epi32(factors, 16), 16);
}

INLINE void find_dots(enum weight_type type, size_t n_halves, size_t n_vectors,
                      const struct unpacked *w, const struct input_block *const *inputs,
                      size_t block, __m256i dots[TILE_VECTORS][HALVES])
{
    size_t n_parts = parts_of(type), n_quads = QUADS / n_parts;
    const __m256i minus_offset = _mm256_set1_epi16((short)-unsigned_offset(type));
    UNROLLED
    for (size_t part = 0; part < n_parts; part++) {
        __m256i sums[TILE_VECTORS][HALVES];
        EACH_SUM (v, h, n_halves) {
            /* A sum starts as far below zero as the offset will raise it. */
            __m256i totals = totals_of(has_factors(type), &inputs[v][block], part);
            sums[v][h] = unsigned_offset(type) ? _mm256_madd_epi16(totals, minus_offset)
                                               : _mm256_setzero_si256();
        }
        UNROLLED
        for (size_t i = 0; i < n_quads; i++) {
            size_t q = part * n_quads + i;
            EACH_SUM (v, h, n_halves) {
                sums[v][h] = ADD_QUADS(sums[v][h], unsigned_codes(type, w[h].codes[q]),
                                       broadcast_word(inputs[v][block].codes + 4 * q));
            }
        }
        EACH_SUM (v, h, n_halves) {
            if (has_factors(type))
                sums[v][h] = _mm256_mullo_epi32(sums[v][h], wide_factor(w[h].factors, part));
            dots[v][h] = part ? _mm256_add_epi32(dots[v][h], sums[v][h]) : sums[v][h];
        }
    }
}

DEFINE_BAND(mxfp4, WEIGHT_MXFP4)
DEFINE_BAND(gguf_mxfp4, WEIGHT_GGUF_MXFP4)
DEFINE_BAND(q8_0, WEIGHT_Q8_0)
DEFINE_BAND(q4_k, WEIGHT_Q4_K)
DEFINE_BAND(q5_k, WEIGHT_Q5_K)
DEFINE_BAND(q6_k, WEIGHT_Q6_K)

INLINE void band_vnni(const struct band *band)
{
    static void (*const kernels[WEIGHT_TYPE_COUNT])(const struct band *) = {
        [WEIGHT_MXFP4] = band_mxfp4, [WEIGHT_GGUF_MXFP4] = band_gguf_mxfp4,
        [WEIGHT_Q8_0] = band_q8_0,   [WEIGHT_Q4_K] = band_q4_k,
        [WEIGHT_Q5_K] = band_q5_k,   [WEIGHT_Q6_K] = band_q6_k,
    };
    enum weight_type type = band->weights->type;
    (kernels[type] ? kernels[type] : band_avx2)(band);
}
