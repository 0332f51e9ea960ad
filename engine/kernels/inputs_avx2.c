/* Rounds inputs to int8, for AVX2. */
#include "engine/kernels/integer.h"
#include "engine/kernels/lanes_avx2.h"

#define PARTS (BLOCK_COLS / LANES)

INLINE void round_block(const float *values, size_t count, bool evens_first,
                        struct input_block *out)
{
    __m256 x[PARTS];
    __m256i largest = _mm256_setzero_si256();
    UNROLLED
    for (size_t i = 0; i < PARTS; i++) {
        x[i] = i * LANES < count ? load_some(values + i * LANES, count - i * LANES)
                                 : _mm256_setzero_ps();
        __m256i size = _mm256_and_si256(_mm256_castps_si256(x[i]), _mm256_set1_epi32(INT32_MAX));
        largest = _mm256_max_epi32(largest, size);
    }
    __m128i four =
        _mm_max_epi32(_mm256_castsi256_si128(largest), _mm256_extracti128_si256(largest, 1));
    __m128i two = _mm_max_epi32(four, _mm_unpackhi_epi64(four, four));
    float inverse;
    if (!input_block_start(out,
                           (uint32_t)_mm_cvtsi128_si32(_mm_max_epi32(two, _mm_srli_epi64(two, 32))),
                           &inverse))
        return;

    __m256i words[PARTS];
    UNROLLED
    for (size_t i = 0; i < PARTS; i++)
        words[i] = _mm256_cvtps_epi32(_mm256_mul_ps(x[i], _mm256_set1_ps(inverse)));
    __m256i codes = _mm256_packs_epi16(_mm256_packs_epi32(words[0], words[1]),
                                       _mm256_packs_epi32(words[2], words[3]));
    codes = _mm256_permutevar8x32_epi32(codes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
    if (evens_first) {
        __m128i order = _mm_setr_epi8(0, 2, 4, 6, 8, 10, 12, 14, 1, 3, 5, 7, 9, 11, 13, 15);
        codes = _mm256_shuffle_epi8(codes, _mm256_broadcastsi128_si256(order));
        codes = _mm256_permute4x64_epi64(codes, _MM_SHUFFLE(3, 1, 2, 0));
    }
    _mm256_storeu_si256((void *)out->codes, codes);

    __m256i pairs = _mm256_maddubs_epi16(_mm256_set1_epi8(1), codes);
    pairs = _mm256_add_epi16(pairs, _mm256_unpackhi_epi64(pairs, pairs));
    pairs = _mm256_add_epi16(pairs, _mm256_srli_epi64(pairs, 32));
    __m128i first = _mm256_castsi256_si128(pairs);
    _mm_storeu_si32(out->totals, _mm_add_epi16(first, _mm256_extracti128_si256(pairs, 1)));
    _mm_storeu_si32(out->first_totals, first);
}

void round_inputs_avx2(const float *values, size_t count, bool evens_first, void *out)
{
    struct input_block *block = out;
    for (; count >= BLOCK_COLS; count -= BLOCK_COLS, values += BLOCK_COLS)
        round_block(values, BLOCK_COLS, evens_first, block++);
    if (count)
        round_block(values, count, evens_first, block);
}
