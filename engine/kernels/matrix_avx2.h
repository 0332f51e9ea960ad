/* What the sets that extend AVX2 take from its matrix kernels. */
#pragma once

#include "engine/kernels/fp8.h"
#include "engine/kernels/integer.h"
#include "engine/kernels/lanes_avx2.h"

INLINE size_t code_bytes(enum weight_type type)
{
    return type == WEIGHT_F32 ? 4 : 2;
}

INLINE __m256 load(enum weight_type type, const uint8_t *codes, size_t index)
{
    const void *at = codes + index * code_bytes(type);
    if (type == WEIGHT_F32)
        return _mm256_loadu_ps(at);
    __m128i halves = _mm_loadu_si128(at);
    if (type == WEIGHT_F16)
        return _mm256_cvtph_ps(halves);
    /* The broadcast is part of the load, so this is one operation where widening and shifting
     * would be two. */
    const __m256i to_high_halves =
        _mm256_setr_epi8(-1, -1, 0, 1, -1, -1, 2, 3, -1, -1, 4, 5, -1, -1, 6, 7, -1, -1, 8, 9, -1,
                         -1, 10, 11, -1, -1, 12, 13, -1, -1, 14, 15);
    return _mm256_castsi256_ps(
        _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(halves), to_high_halves));
}

void decode_f32_avx2(const struct matrix *matrix, size_t row, size_t col, size_t n_cols,
                     float *out);
void decode_f16_avx2(const struct matrix *matrix, size_t row, size_t col, size_t n_cols,
                     float *out);
void decode_bf16_avx2(const struct matrix *matrix, size_t row, size_t col, size_t n_cols,
                      float *out);
void strip_f32_avx2(const struct strip *strip);
void strip_f16_avx2(const struct strip *strip);
void strip_bf16_avx2(const struct strip *strip);
void encode_f32_avx2(const float *values, size_t count, void *out);
void encode_f16_avx2(const float *values, size_t count, void *out);
void mix_f32_avx2(const struct mix *mix);
void mix_f16_avx2(const struct mix *mix);

/* A whole kernel table: these four, and AVX2's for the rest. */
#define AVX2_KERNELS(strip_f32, strip_f16, strip_bf16, band_kernel)                                \
    [WEIGHT_F32] = {decode_f32_avx2, strip_f32, encode_f32_avx2, mix_f32_avx2, PLAIN_STRIP},       \
    [WEIGHT_F16] = {decode_f16_avx2, strip_f16, encode_f16_avx2, mix_f16_avx2, PLAIN_STRIP},       \
    [WEIGHT_BF16] = {decode_bf16_avx2, strip_bf16, PLAIN_STRIP},                                   \
    FP8_KERNELS(decode_fp8_avx2, strip_fp8_avx2, .strip_vectors = FP8_STRIP_VECTORS,               \
                .strip_cols = FP8_BLOCK),                                                          \
    INTEGER_KERNELS(band_kernel)
