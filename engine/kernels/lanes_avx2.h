/* What the AVX2 kernels share. */
#pragma once

#include "engine/kernels/constants.h"
#include "engine/kernels/isa.h"

#include <immintrin.h>
#include <string.h>

/* Kernels are written once, over a type and a tile size. Inlining with those constant, and
 * unrolling, turns each array of accumulators into registers. */
#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 8")

INLINE __m256i first_lanes(size_t count)
{
    return _mm256_cmpgt_epi32(_mm256_set1_epi32((int)count),
                              _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

/* The next values of the n_left that remain, padded with zeros. */
INLINE __m256 load_some(const float *x, size_t n_left)
{
    return n_left >= LANES ? _mm256_loadu_ps(x) : _mm256_maskload_ps(x, first_lanes(n_left));
}

INLINE void store_some(float *y, __m256 values, size_t n_left)
{
    if (n_left >= LANES)
        _mm256_storeu_ps(y, values);
    else
        _mm256_maskstore_ps(y, first_lanes(n_left), values);
}

/* _mm256_hadd_ps, which is microcoded on AMD's CPUs. */
INLINE __m256 add_pairs(__m256 a, __m256 b)
{
    return _mm256_add_ps(_mm256_shuffle_ps(a, b, _MM_SHUFFLE(2, 0, 2, 0)),
                         _mm256_shuffle_ps(a, b, _MM_SHUFFLE(3, 1, 3, 1)));
}

/* The sum of the lanes of each of four vectors. */
INLINE __m128 lanes_sum4(__m256 a, __m256 b, __m256 c, __m256 d)
{
    __m256 halves = add_pairs(add_pairs(a, b), add_pairs(c, d));
    return _mm_add_ps(_mm256_castps256_ps128(halves), _mm256_extractf128_ps(halves, 1));
}

INLINE float lanes_sum(__m256 lanes)
{
    return _mm_cvtss_f32(lanes_sum4(lanes, lanes, lanes, lanes));
}

INLINE void prefetch(uintptr_t address)
{
    /* An integer, because it may point outside any object. */
    _mm_prefetch((const char *)address, _MM_HINT_T1); // NOLINT(performance-no-int-to-ptr)
}

INLINE void store_sums(float *out, __m128 sums, size_t n_rows)
{
    if (n_rows == STRIP_ROWS)
        _mm_storeu_ps(out, sums);
    else
        _mm_maskstore_ps(out, _mm256_castsi256_si128(first_lanes(n_rows)), sums);
}
