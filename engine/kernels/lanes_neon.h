/* What the NEON kernels share. The eight lanes of a sum are two registers, low lanes first. */
#pragma once

#include "engine/kernels/isa.h"
#include "engine/kernels/lanes_scalar.h"

#include <arm_neon.h>

#define WIDTH ((size_t)4) /* floats in a register */
#define EACH(i, count) _Pragma("GCC unroll 8") for (size_t i = 0; (i) < (count); (i)++)

INLINE float32x4_t splat(float value)
{
    return vdupq_n_f32(value);
}

/* Up to a register of the `count` floats that are left, and zeros after them. */
INLINE float32x4_t load_some(const float *values, size_t count)
{
    if (count >= WIDTH)
        return vld1q_f32(values);
    float padded[WIDTH] = {0};
    memcpy(padded, values, count * sizeof *values);
    return vld1q_f32(padded);
}

INLINE void store_some(float *out, float32x4_t values, size_t count)
{
    if (count >= WIDTH) {
        vst1q_f32(out, values);
        return;
    }
    float all[WIDTH];
    vst1q_f32(all, values);
    memcpy(out, all, count * sizeof *out);
}

/* A group of lanes, likewise. */
INLINE float32x4x2_t load_group(const float *values, size_t count)
{
    if (count >= LANES)
        return (float32x4x2_t){{vld1q_f32(values), vld1q_f32(values + WIDTH)}};
    float padded[LANES] = {0};
    memcpy(padded, values, count * sizeof *values);
    return (float32x4x2_t){{vld1q_f32(padded), vld1q_f32(padded + WIDTH)}};
}

INLINE void store_group(float *out, float32x4x2_t group)
{
    vst1q_f32(out, group.val[0]);
    vst1q_f32(out + WIDTH, group.val[1]);
}

INLINE void add_products(float32x4x2_t *sums, float32x4x2_t a, float32x4x2_t b)
{
    EACH (half, 2)
        sums->val[half] = vfmaq_f32(sums->val[half], a.val[half], b.val[half]);
}

/* The totals of four groups. Three rounds of adding neighbours are the lane order. */
INLINE float32x4_t group_totals(const float32x4x2_t groups[WIDTH])
{
    float32x4_t pairs[WIDTH];
    EACH (i, WIDTH)
        pairs[i] = vpaddq_f32(groups[i].val[0], groups[i].val[1]);
    return vpaddq_f32(vpaddq_f32(pairs[0], pairs[1]), vpaddq_f32(pairs[2], pairs[3]));
}

INLINE float32x4_t widen_f16(uint16x4_t codes)
{
    return vcvt_f32_f16(vreinterpret_f16_u16(codes));
}

INLINE void prefetch(uintptr_t address)
{
    __builtin_prefetch((const void *)address, 0, 2); // NOLINT(performance-no-int-to-ptr)
}

void band_neon(const struct band *band);
void round_inputs_neon(const float *values, size_t count, bool evens_first, void *out);
