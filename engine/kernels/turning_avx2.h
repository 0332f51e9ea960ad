/* Eight rows of an integer type in AVX2 registers, turned so that each row has a 32-bit lane: the
 * forms that every type is brought to, and the loads and shuffles that do it. */
#pragma once

#include "engine/kernels/integer.h"
#include "engine/kernels/lanes_avx2.h"
#include "engine/kernels/minifloat.h"

#ifdef SANITIZED
/* Instrumenting every unrolled copy would make this the slowest file to compile, by far. */
#undef UNROLLED
#define UNROLLED
#undef INLINE
#define INLINE static inline
#endif

#define QUADS (BLOCK_COLS / 4)

/* One block of LANES rows. Factors are those of its two halves, as two int16s. */
struct unpacked {
    __m256i codes[QUADS];
    __m256 scale, min;
    __m256i factors;
    union {
        __m256i min_factors;
        __m256i signs; /* a bit for each column, in the types whose codes are only sizes */
    };
};

/* Where a band's rows are. A short band repeats its last row, and does not store those results. */
struct rows {
    const uint8_t *codes[LANES], *scales[LANES];
    const struct matrix *weights;
};

/* The scales of up to SUPER_BLOCKS blocks. */
struct scales {
    __m256 scale[SUPER_BLOCKS], min[SUPER_BLOCKS];
    __m256i factors[SUPER_BLOCKS], min_factors[SUPER_BLOCKS];
    /* For the types with a codebook. In IQ1, `signs` has a byte to add to each point. */
    __m256i signs[SUPER_BLOCKS];
    uint16_t points[SUPER_BLOCKS][QUADS / 2][LANES][2];
};

INLINE __m256i broadcast_word(const void *at)
{
    int32_t word;
    memcpy(&word, at, sizeof word);
    return _mm256_set1_epi32(word);
}

/* In each half of the registers, word r of out[i] is word i of in[r]. */
INLINE void turn_halves(const __m256i in[4], __m256i out[4])
{
    __m256i low01 = _mm256_unpacklo_epi32(in[0], in[1]);
    __m256i high01 = _mm256_unpackhi_epi32(in[0], in[1]);
    __m256i low23 = _mm256_unpacklo_epi32(in[2], in[3]);
    __m256i high23 = _mm256_unpackhi_epi32(in[2], in[3]);
    out[0] = _mm256_unpacklo_epi64(low01, low23);
    out[1] = _mm256_unpackhi_epi64(low01, low23);
    out[2] = _mm256_unpacklo_epi64(high01, high23);
    out[3] = _mm256_unpackhi_epi64(high01, high23);
}

/* Lane r of out[i] is word i of the 16 bytes at `at` in row r. */
INLINE void load_turned(const uint8_t *const rows[LANES], size_t at, __m256i out[4])
{
    __m256i pairs[4];
    UNROLLED
    for (size_t r = 0; r < 4; r++)
        pairs[r] =
            _mm256_loadu2_m128i((const void *)(rows[r + 4] + at), (const void *)(rows[r] + at));
    turn_halves(pairs, out);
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

/* A negative shift is to the left. */
INLINE __m256i bits_of(__m256i words, int shift, int32_t mask)
{
    words = shift < 0 ? _mm256_slli_epi32(words, -shift) : _mm256_srli_epi32(words, shift);
    return _mm256_and_si256(words, _mm256_set1_epi32(mask));
}

/* The f16 in the low or the high half of each word. */
INLINE __m256 half_of(__m256i words, int shift)
{
    __m256i halves = bits_of(words, shift, UINT16_MAX);
    return _mm256_cvtph_ps(
        _mm_packus_epi32(_mm256_castsi256_si128(halves), _mm256_extracti128_si256(halves, 1)));
}

/* Lane r of out[i] is word i of the 32 bytes at `at` in row r. */
INLINE void load_turned_wide(const uint8_t *const rows[LANES], size_t at, void *out)
{
    load_turned(rows, at, out);
    load_turned(rows, at + 16, (__m256i *)out + 4);
}

#define ZERO_BYTE (-128)

/* Each word, made of the bytes of its own that have these numbers, or of ZERO_BYTE. */
INLINE __m256i pick_bytes(__m256i words, int b0, int b1, int b2, int b3)
{
#define FROM(first)                                                                                \
    (char)((first) + b0), (char)((first) + b1), (char)((first) + b2), (char)((first) + b3)
    return _mm256_shuffle_epi8(words, _mm256_setr_epi8(FROM(0), FROM(4), FROM(8), FROM(12), FROM(0),
                                                       FROM(4), FROM(8), FROM(12)));
#undef FROM
}

/* The first or second pair of bytes in each word, as two uint16s. */
INLINE __m256i byte_pair(__m256i words, int pair)
{
    return pick_bytes(words, 2 * pair, ZERO_BYTE, 2 * pair + 1, ZERO_BYTE);
}

/* Words have a bit for each column. Those of a quad go each to its byte, at its place in the byte
 * that it came from. */
INLINE __m256i column_bits(__m256i words, int quad)
{
    int byte = quad / 2;
    return _mm256_and_si256(pick_bytes(words, byte, byte, byte, byte),
                            _mm256_set1_epi32((int32_t)(0x08040201U << quad % 2 * 4)));
}
