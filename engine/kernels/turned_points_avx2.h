/* The types that name points of a codebook, for turned_avx2.h. The numbers of eight blocks' points
 * are put together in registers and stored, to be read back by plain loads. Gathers are
 * slower than that on AMD's CPUs, and on many of Intel's. */
#pragma once

#include "engine/kernels/codebooks.h"
#include "engine/kernels/turning_avx2.h"

INLINE bool is_iq1(enum weight_type type)
{
    return type == WEIGHT_IQ1_S || type == WEIGHT_IQ1_M;
}

INLINE bool is_iq3(enum weight_type type)
{
    return type == WEIGHT_IQ3_XXS || type == WEIGHT_IQ3_S;
}

/* Codes are unpacked as sizes, with their signs apart. */
INLINE bool has_signs(enum weight_type type)
{
    return type == WEIGHT_IQ2_XXS || type == WEIGHT_IQ2_XS || type == WEIGHT_IQ2_S || is_iq3(type);
}

INLINE bool has_points(enum weight_type type)
{
    return is_iq1(type) || has_signs(type);
}

/* Gives each byte of seven signs the eighth, which makes the number of them even. */
INLINE __m256i with_parity(__m256i signs)
{
    const __m256i parities = _mm256_slli_epi32(
        _mm256_broadcastsi128_si256(_mm_setr_epi8(0, 1, 1, 0, 1, 0, 0, 1, 1, 0, 0, 1, 0, 1, 1, 0)),
        7);
    __m256i folded = bits_of(_mm256_xor_si256(signs, _mm256_srli_epi32(signs, 4)), 0, 0x0f0f0f0f);
    return _mm256_or_si256(signs, _mm256_shuffle_epi8(parities, folded));
}

/* The scale that starts a stored block, over the unit of its codebook. */
INLINE __m256 leading_scale(const struct rows *rows, size_t at, float unit)
{
    return _mm256_mul_ps(half_of(load_words(rows->codes, at), 0), _mm256_set1_ps(1 / unit));
}

/* The scale times 2f + 1, where f is a field of each word. */
INLINE __m256 times_odd(__m256 scale, __m256i words, int shift, int32_t mask)
{
    __m256i odd = _mm256_or_si256(bits_of(words, shift - 1, 2 * mask), _mm256_set1_epi32(1));
    return _mm256_mul_ps(scale, _mm256_cvtepi32_ps(odd));
}

/* 2f + 1 for two fields in a row, as two int16s. */
INLINE __m256i odd_factors(__m256i words, int shift, int width)
{
    int32_t mask = (2 << width) - 2;
    return _mm256_or_si256(_mm256_or_si256(bits_of(words, shift - 1, mask),
                                           bits_of(words, shift + width - 17, mask << 16)),
                           _mm256_set1_epi16(1));
}

/* A word of the XXS types: four times seven signs, and a factor. */
INLINE void take_word(__m256i words, __m256 scale, int b, struct scales *out)
{
    __m256i pairs =
        bits_of(_mm256_blend_epi16(words, _mm256_slli_epi32(words, 2), 0xaa), 0, 0x3fff3fff);
    /* Adding the upper seven of a pair to themselves moves them to a byte of their own. */
    out->signs[b] = with_parity(_mm256_add_epi32(pairs, bits_of(pairs, 0, 0x3f803f80)));
    out->scale[b] = times_odd(scale, words, 28, 15);
}

/* Stores the numbers of points `first` to `first + 3` of a block, from their low bytes. Both
 * halves of a word of `high` have the rest for all of the block's, `stride` bits apart. */
INLINE void take_points(__m256i low, __m256i high, int stride, int32_t mask, int first, int b,
                        struct scales *out)
{
    UNROLLED
    for (int pair = 0; pair < 2; pair++) {
        int shift = (first + 2 * pair) * stride, down = shift + stride > 8 ? shift : 0;
        int32_t up = 256 >> (shift - down);
        __m256i ups = _mm256_set1_epi32(up | up >> stride << 16);
        __m256i tops = _mm256_mullo_epi16(_mm256_srli_epi16(high, down), ups);
        _mm256_storeu_si256(
            (void *)out->points[b][first / 2 + pair],
            _mm256_or_si256(byte_pair(low, pair), bits_of(tops, 0, mask * 0x01000100)));
    }
}

/* One byte or two of each word, in both of its halves. */
INLINE __m256i byte_twice(__m256i words, int byte)
{
    return pick_bytes(words, byte, ZERO_BYTE, byte, ZERO_BYTE);
}

INLINE __m256i pair_twice(__m256i words, int pair)
{
    return pick_bytes(words, 2 * pair, 2 * pair + 1, 2 * pair, 2 * pair + 1);
}

INLINE void points_iq2_xxs(const struct rows *rows, size_t at, struct scales *out)
{
    __m256 scale = leading_scale(rows, at, 8);
    for (int b = 0; b < SUPER_BLOCKS; b += 2) {
        __m256i words[4];
        load_turned(rows->codes, at + offsetof(struct block_iq2_xxs, blocks) + 8 * (size_t)b,
                    words);
        take_word(words[1], scale, b, out);
        take_word(words[3], scale, b + 1, out);
    }
}

INLINE void points_iq2_xs(const struct rows *rows, size_t at, struct scales *out)
{
    __m256 scale = leading_scale(rows, at, 8);
    __m256i words[4], factors[4]; /* the factors are the last two words */
    load_turned(rows->codes, at + sizeof(struct block_iq2_xs) - sizeof(__m128i), factors);
    UNROLLED
    for (int b = 0; b < SUPER_BLOCKS; b++) {
        if (b % 2 == 0)
            load_turned(rows->codes, at + offsetof(struct block_iq2_xs, points) + 8 * (size_t)b,
                        words);
        __m256i first = words[b % 2 * 2], second = words[b % 2 * 2 + 1];
        _mm256_storeu_si256((void *)out->points[b][0], bits_of(first, 0, 0x01ff01ff));
        _mm256_storeu_si256((void *)out->points[b][1], bits_of(second, 0, 0x01ff01ff));
        __m256i signs =
            _mm256_or_si256(_mm256_srli_epi16(first, 9), bits_of(second, 1, 0x7f007f00));
        out->signs[b] = with_parity(pick_bytes(signs, 0, 2, 1, 3));
        out->factors[b] = odd_factors(factors[2 + b / 4], b % 4 * 8, 4);
        out->scale[b] = scale;
    }
}

INLINE void points_iq2_s(const struct rows *rows, size_t at, struct scales *out)
{
    __m256 scale = leading_scale(rows, at, 8);
    __m256i low[SUPER_BLOCKS], tail[4]; /* two words of high bits, and two of factors */
    load_turned_wide(rows->codes, at + offsetof(struct block_iq2_s, signs), out->signs);
    load_turned_wide(rows->codes, at + offsetof(struct block_iq2_s, points), low);
    load_turned(rows->codes, at + offsetof(struct block_iq2_s, high_points), tail);
    UNROLLED
    for (int b = 0; b < SUPER_BLOCKS; b++) {
        take_points(low[b], byte_twice(tail[b / 4], b % 4), 2, 3, 0, b, out);
        out->factors[b] = odd_factors(tail[2 + b / 4], b % 4 * 8, 4);
        out->scale[b] = scale;
    }
}

INLINE void points_iq3_xxs(const struct rows *rows, size_t at, struct scales *out)
{
    __m256 scale = leading_scale(rows, at, 4);
    __m256i words[SUPER_BLOCKS];
    load_turned_wide(rows->codes, at + offsetof(struct block_iq3_xxs, words), words);
    for (int b = 0; b < SUPER_BLOCKS; b++)
        take_word(words[b], scale, b, out);
}

INLINE void points_iq3_s(const struct rows *rows, size_t at, struct scales *out)
{
    __m256 scale = leading_scale(rows, at, 1);
    __m256i factors = load_words(rows->codes, at + offsetof(struct block_iq3_s, factors));
    __m256i low[4], high[4];
    load_turned_wide(rows->codes, at + offsetof(struct block_iq3_s, signs), out->signs);
    load_turned(rows->codes, at + offsetof(struct block_iq3_s, high_points), high);
    UNROLLED
    for (int b = 0; b < SUPER_BLOCKS; b++) {
        if (b % 2 == 0)
            load_turned(rows->codes, at + offsetof(struct block_iq3_s, points) + 8 * (size_t)b,
                        low);
        __m256i ninth_bits = byte_twice(high[b / 4], b % 4);
        take_points(low[b % 2 * 2], ninth_bits, 1, 1, 0, b, out);
        take_points(low[b % 2 * 2 + 1], ninth_bits, 1, 1, 4, b, out);
        out->scale[b] = times_odd(scale, factors, 4 * b, 15);
    }
}

/* With IQ1's offset of 9, a point that is shifted down is as the codebook has it. Any other is 2
 * more: this gives that for the bytes whose top bit is clear. */
INLINE __m256i iq1_addends(__m256i shift_bits)
{
    return _mm256_shuffle_epi8(_mm256_set1_epi8(2), shift_bits);
}

INLINE void points_iq1_s(const struct rows *rows, size_t at, struct scales *out)
{
    __m256 scale = leading_scale(rows, at, 8);
    __m256i low[SUPER_BLOCKS], extras[4];
    load_turned_wide(rows->codes, at + offsetof(struct block_iq1_s, points), low);
    load_turned(rows->codes, at + offsetof(struct block_iq1_s, extras), extras);
    UNROLLED
    for (int b = 0; b < SUPER_BLOCKS; b++) {
        __m256i own = pair_twice(extras[b / 2], b % 2);
        take_points(low[b], own, 3, 7, 0, b, out);
        out->signs[b] = iq1_addends(_mm256_srai_epi32(own, 31));
        out->scale[b] = times_odd(scale, own, 12, 7);
    }
}

INLINE void points_iq1_m(const struct rows *rows, size_t at, struct scales *out)
{
    __m256i low[SUPER_BLOCKS], extras[4], tail[4]; /* the factors are the last two words */
    load_turned_wide(rows->codes, at, low);
    load_turned(rows->codes, at + offsetof(struct block_iq1_m, extras), extras);
    load_turned(rows->codes, at + sizeof(struct block_iq1_m) - sizeof(__m128i), tail);
    __m256i quarters =
        _mm256_or_si256(bits_of(tail[2], 12, 0x000f000f), bits_of(tail[3], 4, 0x0f000f00));
    __m256 scale =
        _mm256_mul_ps(half_of(_mm256_or_si256(quarters, _mm256_srli_epi32(quarters, 12)), 0),
                      _mm256_set1_ps(0.125F));
    UNROLLED
    for (int b = 0; b < SUPER_BLOCKS; b++) {
        __m256i own = pair_twice(extras[b / 2], b % 2);
        take_points(low[b], own, 4, 7, 0, b, out);
        __m256i shift_bits = _mm256_blend_epi16(_mm256_slli_epi32(own, 4), own, 0xaa);
        out->signs[b] = iq1_addends(pick_bytes(shift_bits, 0, 2, 1, 3));
        out->factors[b] = odd_factors(tail[2 + b / 4], b % 4 / 2 * 16 + b % 2 * 6, 3);
        out->scale[b] = scale;
    }
}

INLINE void scales_and_points(enum weight_type type, const struct rows *rows, size_t at,
                              struct scales *out)
{
    if (type == WEIGHT_IQ2_XXS)
        points_iq2_xxs(rows, at, out);
    else if (type == WEIGHT_IQ2_XS)
        points_iq2_xs(rows, at, out);
    else if (type == WEIGHT_IQ2_S)
        points_iq2_s(rows, at, out);
    else if (type == WEIGHT_IQ3_XXS)
        points_iq3_xxs(rows, at, out);
    else if (type == WEIGHT_IQ3_S)
        points_iq3_s(rows, at, out);
    else if (type == WEIGHT_IQ1_S)
        points_iq1_s(rows, at, out);
    else
        points_iq1_m(rows, at, out);
}

INLINE bool is_xxs(enum weight_type type)
{
    return type == WEIGHT_IQ2_XXS || type == WEIGHT_IQ3_XXS;
}

/* Word `i` of the numbers of block `b` of a row. Those of the XXS types are whole bytes, which are
 * read where they lie. */
INLINE uint32_t numbers_of(enum weight_type type, const uint8_t *stored,
                           const struct scales *scales, size_t b, size_t row, size_t i)
{
    size_t at = type == WEIGHT_IQ2_XXS ? offsetof(struct block_iq2_xxs, blocks)
                                       : offsetof(struct block_iq3_xxs, points);
    uint32_t word;
    memcpy(&word,
           is_xxs(type) ? (const void *)(stored + at + 8 * b + 4 * i) : scales->points[b][i][row],
           sizeof word);
    __asm__("" : "+r"(word)); /* loads are scarce: one, not one for each number */
    return word;
}

/* A point, repeated. IQ3 is a few percent faster on Zen 3 with the broadcast for floats. */
INLINE __m256i load_point(enum weight_type type, size_t number)
{
    if (is_iq3(type))
        return _mm256_castps_si256(_mm256_broadcast_ss(
            (const void *)((is_xxs(type) ? codebooks.iq3_xxs : codebooks.iq3_s) + number)));
    const uint64_t *points = is_iq1(type)            ? codebooks.iq1
                             : is_xxs(type)          ? codebooks.iq2_xxs
                             : type == WEIGHT_IQ2_XS ? codebooks.iq2_xs
                                                     : codebooks.iq2_s;
    return _mm256_castpd_si256(_mm256_broadcast_sd((const void *)(points + number)));
}

/* Puts a row's point among those of the rows before it. Points of eight bytes take two registers:
 * one for rows 0, 1, 4 and 5, and one for the others. */
INLINE void place_point(enum weight_type type, __m256i point, size_t row, __m256i *to)
{
#define INTO(mask) _mm256_blend_epi32(*to, point, mask)
    if (is_iq3(type)) {
        *to = row == 0   ? point
              : row == 1 ? INTO(0x02)
              : row == 2 ? INTO(0x04)
              : row == 3 ? INTO(0x08)
              : row == 4 ? INTO(0x10)
              : row == 5 ? INTO(0x20)
              : row == 6 ? INTO(0x40)
                         : INTO(0x80);
        return;
    }
    to += row / 2 % 2;
    *to = row < 4 ? (row % 2 ? INTO(0x0c) : point) : row % 2 ? INTO(0xc0) : INTO(0x30);
#undef INTO
}

INLINE void look_up_points(enum weight_type type, const struct rows *rows, size_t at, size_t b,
                           const struct scales *scales, __m256i out[QUADS])
{
    size_t point_quads = is_iq3(type) ? 1 : 2, per_word = is_xxs(type) ? 4 : 2,
           bits = 32 / per_word;
    __m256i codes[QUADS];
    UNROLLED
    for (size_t i = 0; i < QUADS / point_quads / per_word; i++) {
        UNROLLED
        for (size_t r = 0; r < LANES; r++) {
            uint32_t numbers = numbers_of(type, rows->codes[r] + at, scales, b, r, i);
            UNROLLED
            for (size_t j = 0; j < per_word; j++)
                place_point(type, load_point(type, numbers >> j * bits & ((1U << bits) - 1)), r,
                            &codes[(i * per_word + j) * point_quads]);
        }
    }
    UNROLLED
    for (int q = 0; q < QUADS; q++) {
        __m256 first = _mm256_castsi256_ps(codes[q & ~1]),
               second = _mm256_castsi256_ps(codes[q | 1]);
        out[q] = is_iq3(type)
                     ? codes[q]
                     : _mm256_castps_si256(
                           q % 2 ? _mm256_shuffle_ps(first, second, _MM_SHUFFLE(3, 1, 3, 1))
                                 : _mm256_shuffle_ps(first, second, _MM_SHUFFLE(2, 0, 2, 0)));
        if (type == WEIGHT_IQ1_S)
            out[q] = _mm256_add_epi8(out[q], scales->signs[b]);
        if (type == WEIGHT_IQ1_M)
            out[q] =
                _mm256_add_epi8(out[q], pick_bytes(scales->signs[b], q / 2, q / 2, q / 2, q / 2));
    }
}
