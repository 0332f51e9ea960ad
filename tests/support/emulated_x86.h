/* Goes before a kernel file for AVX-VNNI or AVX-512, so that it compiles to AVX2: SIMDe supplies
 * the intrinsics, but for the three below. */
#pragma once

#include "engine/kernels/lanes_avx2.h"

#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512/setzero.h> /* insert.h needs it, and does not include it */

#include <simde/x86/avx512/add.h>
#include <simde/x86/avx512/broadcast.h>
#include <simde/x86/avx512/cast.h>
#include <simde/x86/avx512/dpbusd.h>
#include <simde/x86/avx512/extract.h>
#include <simde/x86/avx512/fmadd.h>
#include <simde/x86/avx512/fnmadd.h>
#include <simde/x86/avx512/insert.h>
#include <simde/x86/avx512/loadu.h>
#include <simde/x86/avx512/madd.h>
#include <simde/x86/avx512/mul.h>
#include <simde/x86/avx512/mullo.h>
#include <simde/x86/avx512/set1.h>
#include <simde/x86/avx512/storeu.h>
#include <simde/x86/avx512/sub.h>

/* Every unrolled copy of an emulated instruction would take long to compile. */
#undef UNROLLED
#define UNROLLED
#undef INLINE
#define INLINE static inline

static inline simde__m512 emulated_cvtepi32_ps(simde__m512i words)
{
    int32_t in[16];
    float out[16];
    memcpy(in, &words, sizeof in);
    for (size_t i = 0; i < 16; i++)
        out[i] = (float)in[i];
    return simde_mm512_loadu_ps(out);
}

static inline simde__m512 emulated_maskz_loadu_ps(unsigned mask, const float *from)
{
    float lanes[16];
    for (size_t i = 0; i < 16; i++)
        lanes[i] = mask >> i & 1 ? from[i] : 0;
    return simde_mm512_loadu_ps(lanes);
}

static inline void emulated_mask_storeu_ps(float *to, unsigned mask, simde__m512 values)
{
    float lanes[16];
    memcpy(lanes, &values, sizeof lanes);
    for (size_t i = 0; i < 16; i++)
        if (mask >> i & 1)
            to[i] = lanes[i];
}

#undef _mm512_cvtepi32_ps
#define _mm512_cvtepi32_ps emulated_cvtepi32_ps
#undef _mm512_maskz_loadu_ps
#define _mm512_maskz_loadu_ps emulated_maskz_loadu_ps
#undef _mm512_mask_storeu_ps
#define _mm512_mask_storeu_ps emulated_mask_storeu_ps
/* The same operation in another encoding. */
#undef _mm256_dpbusd_avx_epi32
#define _mm256_dpbusd_avx_epi32 simde_mm256_dpbusd_epi32
/* SIMDe 0.7.4 gives this alias the wrong arguments. */
#undef _mm512_madd_epi16
#define _mm512_madd_epi16 simde_mm512_madd_epi16
