/* The integer types' blocks for AVX2, turned so that each 32-bit lane holds four columns of one of
 * eight rows. The common types go there straight from their stored bytes, and the others by way of
 * unpack.c. `type` is always a constant, so each choice below is made by the compiler. */
#pragma once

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

/* These two stand for all the types that go by way of unpack.c, without and with a min. */
#define WEIGHT_OTHER WEIGHT_Q3_K
#define WEIGHT_OTHER_WITH_MIN WEIGHT_Q2_K

/* One block of LANES rows. Factors are those of its two halves, as two int16s. */
struct unpacked {
    __m256i codes[QUADS];
    __m256 scale, min;
    __m256i factors, min_factors;
};

/* Where a band's rows are. A short band repeats its last row, and does not store those results. */
struct rows {
    const uint8_t *codes[LANES], *scales[LANES];
    const struct matrix *weights;
    size_t numbers[LANES];
    struct unpacked_row *others; /* [LANES] of scratch, which `codes` then points to */
};

/* The scales of up to SUPER_BLOCKS blocks. */
struct scales {
    __m256 scale[SUPER_BLOCKS], min[SUPER_BLOCKS];
    __m256i factors[SUPER_BLOCKS], min_factors[SUPER_BLOCKS];
};

INLINE bool is_other(enum weight_type type)
{
    return type == WEIGHT_OTHER || type == WEIGHT_OTHER_WITH_MIN;
}

INLINE bool is_iq4(enum weight_type type)
{
    return type == WEIGHT_IQ4_NL || type == WEIGHT_IQ4_XS;
}

INLINE bool is_e2m1(enum weight_type type)
{
    return type == WEIGHT_MXFP4 || type == WEIGHT_GGUF_MXFP4;
}

/* Narrow codes are made unsigned by adding an offset, and the sums of a block fit 16 bits; or, if
 * it is `split`, those of each half. Wide codes are signed bytes. */
INLINE bool is_narrow(enum weight_type type)
{
    return type != WEIGHT_Q8_0 && !is_iq4(type) && !is_other(type);
}

INLINE bool has_factors(enum weight_type type)
{
    return type == WEIGHT_Q6_K || is_other(type);
}

INLINE bool is_split(enum weight_type type)
{
    return type == WEIGHT_Q5_K || has_factors(type);
}

INLINE short code_offset(enum weight_type type)
{
    return (short)(is_e2m1(type) ? 12 : type == WEIGHT_Q4_0 ? 8 : type == WEIGHT_Q6_K ? 32 : 0);
}

INLINE size_t stored_size(enum weight_type type)
{
    switch (type) {
    case WEIGHT_MXFP4:
        return sizeof(nibbles);
    case WEIGHT_GGUF_MXFP4:
        return sizeof(struct block_mxfp4);
    case WEIGHT_Q8_0:
        return sizeof(struct block_q8_0);
    case WEIGHT_Q4_K:
        return sizeof(struct block_q4_k);
    case WEIGHT_Q5_K:
        return sizeof(struct block_q5_k);
    case WEIGHT_Q6_K:
        return sizeof(struct block_q6_k);
    case WEIGHT_IQ4_XS:
        return sizeof(struct block_iq4_xs);
    default:
        return sizeof(struct block_q4_0);
    }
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

INLINE void scales_k(const struct rows *rows, size_t at, struct scales *out)
{
    __m256i head[4];
    load_turned(rows->codes, at, head);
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

INLINE void scales_q6_k(const struct rows *rows, size_t at, struct scales *out)
{
    __m256i bytes[4];
    load_turned(rows->codes, at + offsetof(struct block_q6_k, factors), bytes);
    /* The word that ends with the scale, since the block does. */
    __m256 scale = half_of(load_words(rows->codes, at + sizeof(struct block_q6_k) - 4), 16);
    const __m256i to_high_bytes = _mm256_broadcastsi128_si256(
        _mm_setr_epi8(0, 0, 1, 1, 4, 4, 5, 5, 8, 8, 9, 9, 12, 12, 13, 13));
    UNROLLED
    for (int b = 0; b < SUPER_BLOCKS; b++) {
        __m256i pair = _mm256_srli_epi32(bytes[b / 2], b % 2 * 16);
        out->factors[b] = _mm256_srai_epi16(_mm256_shuffle_epi8(pair, to_high_bytes), 8);
        out->scale[b] = scale;
    }
}

INLINE void scales_iq4_xs(const struct rows *rows, size_t at, struct scales *out)
{
    __m256i head = load_words(rows->codes, at);
    __m256i low = load_words(rows->codes, at + offsetof(struct block_iq4_xs, low_factors));
    __m256 scale = half_of(head, 0);
    UNROLLED
    for (int b = 0; b < SUPER_BLOCKS; b++) {
        __m256i factor = _mm256_or_si256(bits_of(low, 4 * b, 15), bits_of(head, 12 + 2 * b, 48));
        out->scale[b] = _mm256_mul_ps(
            scale, _mm256_cvtepi32_ps(_mm256_sub_epi32(factor, _mm256_set1_epi32(32))));
    }
}

/* Lane r of out[i] is word i of the 32 bytes at `at` in row r. */
INLINE void load_turned_wide(const uint8_t *const rows[LANES], size_t at, void *out)
{
    load_turned(rows, at, out);
    load_turned(rows, at + 16, (__m256i *)out + 4);
}

INLINE void scales_other(enum weight_type type, const struct rows *rows, size_t first, size_t count,
                         struct scales *out)
{
    for (size_t r = 0; r < LANES; r++)
        unpack_row(&rows->others[r], rows->weights, rows->numbers[r], first, count);
    load_turned_wide(rows->codes, offsetof(struct unpacked_row, scales), out->scale);
    load_turned_wide(rows->codes, offsetof(struct unpacked_row, factors), out->factors);
    if (weight_has_min(type)) {
        load_turned_wide(rows->codes, offsetof(struct unpacked_row, mins), out->min);
        load_turned_wide(rows->codes, offsetof(struct unpacked_row, min_factors), out->min_factors);
    }
}

INLINE void load_scales(enum weight_type type, const struct rows *rows, size_t first, size_t count,
                        struct scales *out)
{
    size_t size = stored_size(type), at = first / SUPER_BLOCKS * size;
    if (is_other(type))
        scales_other(type, rows, first, count, out);
    else if (type == WEIGHT_MXFP4)
        scales_mxfp4(rows, first, count, out);
    else if (type == WEIGHT_Q4_K || type == WEIGHT_Q5_K)
        scales_k(rows, at, out);
    else if (type == WEIGHT_Q6_K)
        scales_q6_k(rows, at, out);
    else if (type == WEIGHT_IQ4_XS)
        scales_iq4_xs(rows, at, out);
    else
        for (size_t b = 0; b < count; b++) {
            __m256i words = load_words(rows->codes, (first + b) * size);
            out->scale[b] =
                type == WEIGHT_GGUF_MXFP4 ? as_exponent(halved_e8m0(words), 0) : half_of(words, 0);
        }
}

/* Bytes, already turned, that a block shares with later ones. */
struct kept {
    __m256i low[2][QUADS], high[QUADS];
};

/* Each byte's field at `shift`, which is not a constant, moved to bit 4. */
INLINE __m256i high_bits(__m256i bytes, size_t shift, int32_t mask)
{
    __m256i fields = _mm256_srlv_epi32(bytes, _mm256_set1_epi32((int)shift));
    return _mm256_slli_epi32(_mm256_and_si256(fields, _mm256_set1_epi32(mask)), 4);
}

INLINE void codes_q4_k_q5_k(enum weight_type type, const struct rows *rows, size_t at, size_t b,
                            bool odd, struct kept *kept, __m256i codes[QUADS])
{
    bool five = type == WEIGHT_Q5_K;
    if (five && !odd && b == 0)
        load_turned_wide(rows->codes, at + offsetof(struct block_q5_k, fifth_bits), kept->high);
    at += five ? offsetof(struct block_q5_k, codes) : offsetof(struct block_q4_k, codes);
    if (!odd)
        load_turned_wide(rows->codes, at + b / 2 * BLOCK_COLS, kept->low[0]);
    UNROLLED
    for (size_t q = 0; q < QUADS; q++) {
        codes[q] = bits_of(kept->low[0][q], odd ? 4 : 0, 0x0f0f0f0f);
        if (five)
            codes[q] = _mm256_or_si256(codes[q], high_bits(kept->high[q], b, 0x01010101));
    }
}

INLINE void codes_q6_k(const struct rows *rows, size_t at, size_t b, bool odd, struct kept *kept,
                       __m256i codes[QUADS])
{
    if (!odd && b % 4 == 0)
        load_turned_wide(rows->codes,
                         at + offsetof(struct block_q6_k, high_bits) + b / 4 * BLOCK_COLS,
                         kept->high);
    if (b % 4 < 2)
        load_turned_wide(rows->codes, at + (b / 4 * 2 + odd) * BLOCK_COLS, kept->low[odd]);
    const __m256i low_shift = _mm256_set1_epi32((int)(b & 2) * 2);
    UNROLLED
    for (size_t q = 0; q < QUADS; q++)
        codes[q] =
            _mm256_or_si256(bits_of(_mm256_srlv_epi32(kept->low[odd][q], low_shift), 0, 0x0f0f0f0f),
                            high_bits(kept->high[q], b % 4 * 2, 0x03030303));
}

INLINE void codes_nibbles(enum weight_type type, const struct rows *rows, size_t at,
                          __m256i codes[QUADS])
{
    __m256i packed[4];
    load_turned(rows->codes, at, packed);
    const __m256i values = is_iq4(type)
                               ? _mm256_setr_epi8(IQ4_VALUES, IQ4_VALUES)
                               : _mm256_add_epi8(_mm256_setr_epi8(E2M1_DOUBLED, E2M1_DOUBLED),
                                                 _mm256_set1_epi8((char)code_offset(type)));
    UNROLLED
    for (size_t q = 0; q < QUADS; q++) {
        codes[q] = bits_of(packed[q % 4], q < 4 ? 0 : 4, 0x0f0f0f0f);
        if (type != WEIGHT_Q4_0)
            codes[q] = _mm256_shuffle_epi8(values, codes[q]);
    }
}

/* Blocks are taken in order, from a multiple of SUPER_BLOCKS. */
INLINE void load_codes(enum weight_type type, const struct rows *rows, size_t block, bool odd,
                       struct kept *kept, __m256i codes[QUADS])
{
    size_t size = stored_size(type), at = block / SUPER_BLOCKS * size, b = block % SUPER_BLOCKS;
    if (is_other(type))
        load_turned_wide(rows->codes, b * BLOCK_COLS, codes);
    else if (type == WEIGHT_Q8_0)
        load_turned_wide(rows->codes, (block + 1) * size - BLOCK_COLS, codes);
    else if (type == WEIGHT_Q4_K || type == WEIGHT_Q5_K)
        codes_q4_k_q5_k(type, rows, at, b, odd, kept, codes);
    else if (type == WEIGHT_Q6_K)
        codes_q6_k(rows, at, b, odd, kept, codes);
    else if (type == WEIGHT_IQ4_XS)
        codes_nibbles(type, rows, at + offsetof(struct block_iq4_xs, codes) + b * sizeof(nibbles),
                      codes);
    else
        codes_nibbles(type, rows, (block + 1) * size - sizeof(nibbles), codes);
}

INLINE void unpack(enum weight_type type, const struct rows *rows, const struct scales *scales,
                   size_t block, bool odd, struct kept *kept, struct unpacked *out)
{
    size_t b = block % SUPER_BLOCKS;
    load_codes(type, rows, block, odd, kept, out->codes);
    out->scale = scales->scale[b];
    if (weight_has_min(type))
        out->min = scales->min[b];
    if (has_factors(type))
        out->factors = scales->factors[b];
    if (type == WEIGHT_OTHER_WITH_MIN)
        out->min_factors = scales->min_factors[b];
}
