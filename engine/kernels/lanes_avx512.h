/* What the AVX-512 kernels share. A register is two of AVX2's, side by side. */
#pragma once

#include "engine/kernels/lanes_avx2.h"

#define WIDE_VECTORS (2 * TILE_VECTORS) /* in a full tile */

INLINE __m512 join(__m256 low, __m256 high)
{
    return _mm512_castpd_ps(_mm512_insertf64x4(_mm512_castpd256_pd512(_mm256_castps_pd(low)),
                                               _mm256_castps_pd(high), 1));
}

INLINE __m512i join_words(__m256i low, __m256i high)
{
    return _mm512_inserti64x4(_mm512_castsi256_si512(low), high, 1);
}

INLINE __m256 low_half(__m512 both)
{
    return _mm512_castps512_ps256(both);
}

INLINE __m256 high_half(__m512 both)
{
    return _mm256_castpd_ps(_mm512_extractf64x4_pd(_mm512_castps_pd(both), 1));
}
