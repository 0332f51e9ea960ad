/* The integer types' blocks for AVX2, straight from their stored bytes to registers in which each
 * 32-bit lane holds four columns of one of eight rows. `type` is always a constant, so each choice
 * below is made by the compiler. */
#pragma once

#include "engine/kernels/turned_points_avx2.h"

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
    return type != WEIGHT_Q8_0 && !is_iq4(type) && !has_signs(type);
}

INLINE bool has_factors(enum weight_type type)
{
    return type == WEIGHT_Q2_K || type == WEIGHT_Q3_K || type == WEIGHT_Q6_K ||
           type == WEIGHT_IQ2_XS || type == WEIGHT_IQ2_S || type == WEIGHT_IQ1_M;
}

INLINE bool is_split(enum weight_type type)
{
    return type == WEIGHT_Q5_K || type == WEIGHT_Q5_1 || has_factors(type);
}

INLINE short code_offset(enum weight_type type)
{
    static const short offsets[WEIGHT_TYPE_COUNT] = {
        [WEIGHT_MXFP4] = 12, [WEIGHT_GGUF_MXFP4] = 12, [WEIGHT_Q4_0] = 8,  [WEIGHT_Q5_0] = 16,
        [WEIGHT_Q3_K] = 4,   [WEIGHT_Q6_K] = 32,       [WEIGHT_IQ1_S] = 9, [WEIGHT_IQ1_M] = 9,
    };
    return offsets[type];
}

INLINE size_t stored_size(enum weight_type type)
{
    static const size_t sizes[WEIGHT_TYPE_COUNT] = {
        [WEIGHT_MXFP4] = sizeof(nibbles),
        [WEIGHT_GGUF_MXFP4] = sizeof(struct block_mxfp4),
        [WEIGHT_IQ4_NL] = sizeof(struct block_q4_0),
        [WEIGHT_Q8_0] = sizeof(struct block_q8_0),
        [WEIGHT_Q4_0] = sizeof(struct block_q4_0),
        [WEIGHT_Q5_0] = sizeof(struct block_q5_0),
        [WEIGHT_Q5_1] = sizeof(struct block_q5_1),
        [WEIGHT_Q2_K] = sizeof(struct block_q2_k),
        [WEIGHT_Q3_K] = sizeof(struct block_q3_k),
        [WEIGHT_Q4_K] = sizeof(struct block_q4_k),
        [WEIGHT_Q5_K] = sizeof(struct block_q5_k),
        [WEIGHT_Q6_K] = sizeof(struct block_q6_k),
        [WEIGHT_IQ4_XS] = sizeof(struct block_iq4_xs),
        [WEIGHT_IQ3_S] = sizeof(struct block_iq3_s),
        [WEIGHT_IQ3_XXS] = sizeof(struct block_iq3_xxs),
        [WEIGHT_IQ2_S] = sizeof(struct block_iq2_s),
        [WEIGHT_IQ2_XS] = sizeof(struct block_iq2_xs),
        [WEIGHT_IQ2_XXS] = sizeof(struct block_iq2_xxs),
        [WEIGHT_IQ1_M] = sizeof(struct block_iq1_m),
        [WEIGHT_IQ1_S] = sizeof(struct block_iq1_s),
    };
    return sizes[type];
}

/* For each E8M0 byte, the exponent field of half its value; or zero, if it counts as that. */
INLINE __m256i halved_e8m0(__m256i codes)
{
    __m256i counts = _mm256_cmpeq_epi8(_mm256_max_epu8(codes, _mm256_set1_epi8(E8M0_LEAST)), codes);
    return _mm256_and_si256(_mm256_sub_epi8(codes, _mm256_set1_epi8(1)), counts);
}

INLINE __m256 as_exponent(__m256i words, int byte)
{
    return _mm256_castsi256_ps(
        bits_of(words, 8 * byte - FLOAT_FRACTION_BITS, UINT8_MAX << FLOAT_FRACTION_BITS));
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

/* Of eight blocks that have 16 bytes of codes after a scale, block b's scale is the b-th of its
 * size in the b-th 16 bytes. So blends of a row's first 128 bytes collect them: those of the even
 * blocks in a register's low half, and those of the odd ones in its high half. */
INLINE __m256i collect_scales(enum weight_type type, const uint8_t *row)
{
    __m256i parts[4];
    UNROLLED
    for (size_t i = 0; i < 4; i++)
        parts[i] = _mm256_loadu_si256((const void *)(row + i * sizeof *parts));
    if (type == WEIGHT_GGUF_MXFP4)
        return _mm256_blend_epi32(_mm256_blend_epi16(parts[0], parts[1], 0x02),
                                  _mm256_blend_epi16(parts[2], parts[3], 0x08), 0x22);
    return _mm256_blend_epi32(_mm256_blend_epi32(parts[0], parts[1], 0x22),
                              _mm256_blend_epi32(parts[2], parts[3], 0x88), 0xcc);
}

/* Eight blocks' exponents. */
INLINE void scales_gguf_mxfp4(const struct rows *rows, size_t at, struct scales *out)
{
    __m256i pairs[4];
    UNROLLED
    for (size_t i = 0; i < 4; i++)
        pairs[i] =
            _mm256_unpacklo_epi32(collect_scales(WEIGHT_GGUF_MXFP4, rows->codes[2 * i] + at),
                                  collect_scales(WEIGHT_GGUF_MXFP4, rows->codes[2 * i + 1] + at));
    UNROLLED
    for (int half = 0; half < 2; half++) {
        __m256i first = half ? _mm256_unpackhi_epi64(pairs[0], pairs[1])
                             : _mm256_unpacklo_epi64(pairs[0], pairs[1]);
        __m256i second = half ? _mm256_unpackhi_epi64(pairs[2], pairs[3])
                              : _mm256_unpacklo_epi64(pairs[2], pairs[3]);
        __m256i words = halved_e8m0(_mm256_blendv_epi8(
            _mm256_permute2x128_si256(first, second, 0x20),
            _mm256_permute2x128_si256(first, second, 0x31), _mm256_set1_epi16(INT16_MIN)));
        UNROLLED
        for (int i = 0; i < 4; i++)
            out->scale[4 * half + i] = as_exponent(words, i);
    }
}

/* Eight blocks' f16s, for Q4_0 and IQ4_NL. */
INLINE void scales_q4_0(const struct rows *rows, size_t at, struct scales *out)
{
    /* Word j of a half has the scale of block 2j or 2j + 1, of two rows. */
    const __m256i lower = _mm256_setr_epi32(0, 0, 0, 0, 16, 16, 16, 16);
    __m256i pairs[4], blocks[4];
    UNROLLED
    for (size_t i = 0; i < 4; i++) {
        __m256i first =
            _mm256_srlv_epi32(collect_scales(WEIGHT_Q4_0, rows->codes[2 * i] + at), lower);
        __m256i second =
            _mm256_srlv_epi32(collect_scales(WEIGHT_Q4_0, rows->codes[2 * i + 1] + at), lower);
        pairs[i] = _mm256_blend_epi16(first, _mm256_slli_epi32(second, 16), 0xaa);
    }
    turn_halves(pairs, blocks);
    UNROLLED
    for (size_t j = 0; j < 4; j++) {
        out->scale[2 * j] = _mm256_cvtph_ps(_mm256_castsi256_si128(blocks[j]));
        out->scale[2 * j + 1] = _mm256_cvtph_ps(_mm256_extracti128_si256(blocks[j], 1));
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

INLINE void scales_q2_k(const struct rows *rows, size_t at, struct scales *out)
{
    __m256i bytes[4], units = load_words(rows->codes, at + offsetof(struct block_q2_k, scale));
    load_turned(rows->codes, at, bytes);
    __m256 scale = half_of(units, 0), min = half_of(units, 16);
    UNROLLED
    for (int b = 0; b < SUPER_BLOCKS; b++) {
        __m256i pair = byte_pair(bytes[b / 2], b % 2);
        out->factors[b] = bits_of(pair, 0, 0x000f000f);
        out->min_factors[b] = _mm256_srli_epi16(pair, 4);
        out->scale[b] = scale;
        out->min[b] = min;
    }
}

/* A signed byte for each half of a block, and an f16 scale that ends at `end`. */
INLINE void signed_factors(const struct rows *rows, const __m256i bytes[4], size_t end,
                           struct scales *out)
{
    __m256 scale = half_of(load_words(rows->codes, end - 4), 16);
    UNROLLED
    for (int b = 0; b < SUPER_BLOCKS; b++) {
        int byte = b % 2 * 2;
        out->factors[b] =
            _mm256_srai_epi16(pick_bytes(bytes[b / 2], byte, byte, byte + 1, byte + 1), 8);
        out->scale[b] = scale;
    }
}

INLINE void scales_q3_k(const struct rows *rows, size_t at, struct scales *out)
{
    __m256i words[4], bytes[4]; /* the factors are the last three words */
    load_turned(rows->codes, at + offsetof(struct block_q3_k, scale) - sizeof(__m128i), words);
    UNROLLED
    for (int i = 0; i < 4; i++)
        bytes[i] = _mm256_sub_epi8(_mm256_or_si256(bits_of(words[1 + i % 2], i / 2 * 4, 0x0f0f0f0f),
                                                   bits_of(words[3], 2 * i - 4, 0x30303030)),
                                   _mm256_set1_epi8(32));
    signed_factors(rows, bytes, at + sizeof(struct block_q3_k), out);
}

INLINE void scales_q6_k(const struct rows *rows, size_t at, struct scales *out)
{
    __m256i bytes[4];
    load_turned(rows->codes, at + offsetof(struct block_q6_k, factors), bytes);
    signed_factors(rows, bytes, at + sizeof(struct block_q6_k), out);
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

INLINE void load_scales(enum weight_type type, const struct rows *rows, size_t first, size_t count,
                        struct scales *out)
{
    size_t size = stored_size(type), at = first / SUPER_BLOCKS * size;
    if (has_points(type))
        scales_and_points(type, rows, at, out);
    else if (type == WEIGHT_Q2_K)
        scales_q2_k(rows, at, out);
    else if (type == WEIGHT_Q3_K)
        scales_q3_k(rows, at, out);
    else if (type == WEIGHT_MXFP4)
        scales_mxfp4(rows, first, count, out);
    else if (type == WEIGHT_Q4_K || type == WEIGHT_Q5_K)
        scales_k(rows, at, out);
    else if (type == WEIGHT_Q6_K)
        scales_q6_k(rows, at, out);
    else if (type == WEIGHT_IQ4_XS)
        scales_iq4_xs(rows, at, out);
    else if (type == WEIGHT_GGUF_MXFP4 && count == SUPER_BLOCKS)
        scales_gguf_mxfp4(rows, first * size, out);
    else if ((type == WEIGHT_Q4_0 || type == WEIGHT_IQ4_NL) && count == SUPER_BLOCKS)
        scales_q4_0(rows, first * size, out);
    else
        for (size_t b = 0; b < count; b++) {
            __m256i words = load_words(rows->codes, (first + b) * size);
            out->scale[b] =
                type == WEIGHT_GGUF_MXFP4 ? as_exponent(halved_e8m0(words), 0) : half_of(words, 0);
            if (type == WEIGHT_Q5_1)
                out->min[b] = _mm256_xor_ps(half_of(words, 16), _mm256_set1_ps(-0.0F));
        }
}

/* Bytes, already turned, that a block shares with later ones. */
struct kept {
    __m256i low[2][QUADS], high[2][QUADS];
};

/* bits_of, for a shift that is not a constant. */
INLINE __m256i bits_at(__m256i words, size_t shift, int32_t mask)
{
    return bits_of(_mm256_srlv_epi32(words, _mm256_set1_epi32((int)shift)), 0, mask);
}

/* Keeps 32 bytes that have a bit for each block. For the first blocks they are moved up, so that
 * one shift down brings any block's bit to bit `place`. Returns that shift. */
INLINE size_t keep_top_bits(const struct rows *rows, size_t at, size_t b, bool odd, int place,
                            struct kept *kept)
{
    if (!odd && b == 0) {
        load_turned_wide(rows->codes, at, kept->high[1]);
        UNROLLED
        for (size_t q = 0; q < QUADS; q++)
            kept->high[0][q] = _mm256_slli_epi32(kept->high[1][q], place);
    }
    return b < 4 ? b : b - (size_t)place;
}

INLINE void codes_q2_k_q3_k(enum weight_type type, const struct rows *rows, size_t at, size_t b,
                            bool odd, struct kept *kept, __m256i codes[QUADS])
{
    bool three = type == WEIGHT_Q3_K;
    size_t shift = three ? keep_top_bits(rows, at, b, odd, 2, kept) : 0;
    at += three ? offsetof(struct block_q3_k, codes) : offsetof(struct block_q2_k, codes);
    if (!odd && b % 4 == 0)
        load_turned_wide(rows->codes, at + b / 4 * BLOCK_COLS, kept->low[0]);
    UNROLLED
    for (size_t q = 0; q < QUADS; q++) {
        codes[q] = bits_at(kept->low[0][q], b % 4 * 2, 0x03030303);
        if (three)
            codes[q] = _mm256_or_si256(codes[q], bits_at(kept->high[b / 4][q], shift, 0x04040404));
    }
}

INLINE void codes_q4_k_q5_k(enum weight_type type, const struct rows *rows, size_t at, size_t b,
                            bool odd, struct kept *kept, __m256i codes[QUADS])
{
    bool five = type == WEIGHT_Q5_K;
    size_t shift =
        five ? keep_top_bits(rows, at + offsetof(struct block_q5_k, fifth_bits), b, odd, 4, kept)
             : 0;
    at += five ? offsetof(struct block_q5_k, codes) : offsetof(struct block_q4_k, codes);
    if (!odd)
        load_turned_wide(rows->codes, at + b / 2 * BLOCK_COLS, kept->low[0]);
    UNROLLED
    for (size_t q = 0; q < QUADS; q++) {
        codes[q] = bits_of(kept->low[0][q], odd ? 4 : 0, 0x0f0f0f0f);
        if (five)
            codes[q] = _mm256_or_si256(codes[q], bits_at(kept->high[b / 4][q], shift, 0x10101010));
    }
}

/* Block `b` of four. */
INLINE void join_q6_k(const struct kept *kept, int b, __m256i codes[QUADS])
{
    UNROLLED
    for (size_t q = 0; q < QUADS; q++)
        codes[q] = _mm256_or_si256(bits_of(kept->low[b % 2][q], b / 2 * 4, 0x0f0f0f0f),
                                   bits_of(kept->high[0][q], 2 * b - 4, 0x30303030));
}

INLINE void codes_q6_k(const struct rows *rows, size_t at, size_t b, bool odd, struct kept *kept,
                       __m256i codes[QUADS])
{
    if (b & 2) {
        join_q6_k(kept, 2 + odd, codes);
        return;
    }
    if (!odd)
        load_turned_wide(rows->codes,
                         at + offsetof(struct block_q6_k, high_bits) + b / 4 * BLOCK_COLS,
                         kept->high[0]);
    load_turned_wide(rows->codes, at + (b / 4 * 2 + odd) * BLOCK_COLS, kept->low[odd]);
    join_q6_k(kept, odd, codes);
}

INLINE void split_nibbles(enum weight_type type, const __m256i packed[4], __m256i codes[QUADS])
{
    const __m256i values = is_iq4(type)
                               ? _mm256_setr_epi8(IQ4_VALUES, IQ4_VALUES)
                               : _mm256_add_epi8(_mm256_setr_epi8(E2M1_DOUBLED, E2M1_DOUBLED),
                                                 _mm256_set1_epi8((char)code_offset(type)));
    UNROLLED
    for (size_t q = 0; q < QUADS; q++) {
        codes[q] = bits_of(packed[q % 4], q < 4 ? 0 : 4, 0x0f0f0f0f);
        if (is_iq4(type) || is_e2m1(type))
            codes[q] = _mm256_shuffle_epi8(values, codes[q]);
    }
}

INLINE void codes_nibbles(enum weight_type type, const struct rows *rows, size_t at,
                          __m256i codes[QUADS])
{
    __m256i packed[4];
    load_turned(rows->codes, at, packed);
    split_nibbles(type, packed, codes);
}

/* An even block also turns the nibbles of the next, `step` bytes on, so that they are ready early.
 * On Zen 3 that saves a tenth of IQ4's time, and none of the other types'. */
INLINE void codes_iq4(enum weight_type type, const struct rows *rows, size_t at, size_t step,
                      bool odd, struct kept *kept, __m256i codes[QUADS])
{
    if (!odd) {
        load_turned(rows->codes, at, kept->low[0]);
        load_turned(rows->codes, at + step, kept->low[1]);
    }
    split_nibbles(type, kept->low[odd], codes);
}

/* The fifth bits lie just before the nibbles. */
INLINE void codes_q5_0_q5_1(enum weight_type type, const struct rows *rows, size_t at,
                            __m256i codes[QUADS])
{
    __m256i fifth_bits = load_words(rows->codes, at - 4);
    codes_nibbles(type, rows, at, codes);
    UNROLLED
    for (int q = 0; q < QUADS; q++) {
        /* A byte's top bit counts as negative, so it is given -16 to negate. */
        __m256i sixteens = _mm256_set1_epi32((int32_t)(q % 2 ? 0xf0101010 : 0x10101010));
        codes[q] =
            _mm256_or_si256(codes[q], _mm256_sign_epi8(sixteens, column_bits(fifth_bits, q)));
    }
}

/* Blocks are taken in order, from a multiple of SUPER_BLOCKS. */
INLINE void load_codes(enum weight_type type, const struct rows *rows, size_t block, bool odd,
                       struct kept *kept, __m256i codes[QUADS])
{
    size_t size = stored_size(type), at = block / SUPER_BLOCKS * size, b = block % SUPER_BLOCKS;
    bool is_last = (block + 1) * BLOCK_COLS >= rows->weights->cols;
    if (type == WEIGHT_Q2_K || type == WEIGHT_Q3_K)
        codes_q2_k_q3_k(type, rows, at, b, odd, kept, codes);
    else if (type == WEIGHT_Q5_0 || type == WEIGHT_Q5_1)
        codes_q5_0_q5_1(type, rows, (block + 1) * size - sizeof(nibbles), codes);
    else if (type == WEIGHT_Q8_0)
        load_turned_wide(rows->codes, (block + 1) * size - BLOCK_COLS, codes);
    else if (type == WEIGHT_Q4_K || type == WEIGHT_Q5_K)
        codes_q4_k_q5_k(type, rows, at, b, odd, kept, codes);
    else if (type == WEIGHT_Q6_K)
        codes_q6_k(rows, at, b, odd, kept, codes);
    else if (type == WEIGHT_IQ4_XS)
        codes_iq4(type, rows, at + offsetof(struct block_iq4_xs, codes) + b * sizeof(nibbles),
                  sizeof(nibbles), odd, kept, codes);
    else if (type == WEIGHT_IQ4_NL)
        codes_iq4(type, rows, (block + 1) * size - sizeof(nibbles), is_last ? 0 : size, odd, kept,
                  codes);
    else
        codes_nibbles(type, rows, (block + 1) * size - sizeof(nibbles), codes);
}

INLINE void unpack(enum weight_type type, const struct rows *rows, const struct scales *scales,
                   size_t block, bool odd, struct kept *kept, struct unpacked *out)
{
    size_t b = block % SUPER_BLOCKS;
    if (has_points(type))
        look_up_points(type, rows, block / SUPER_BLOCKS * stored_size(type), b, scales, out->codes);
    else
        load_codes(type, rows, block, odd, kept, out->codes);
    if (has_signs(type))
        out->signs = scales->signs[b];
    out->scale = scales->scale[b];
    if (weight_has_min(type))
        out->min = scales->min[b];
    if (has_factors(type))
        out->factors = scales->factors[b];
    if (type == WEIGHT_Q2_K)
        out->min_factors = scales->min_factors[b];
}
