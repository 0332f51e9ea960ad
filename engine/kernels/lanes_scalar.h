/* What the scalar kernels share. */
#pragma once

#include "engine/kernels/constants.h"
#include "engine/kernels/isa.h"
#include "engine/kernels/minifloat.h"

#include <math.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))

static inline float lanes_sum(const float lanes[LANES])
{
    return ((lanes[0] + lanes[1]) + (lanes[2] + lanes[3])) +
           ((lanes[4] + lanes[5]) + (lanes[6] + lanes[7]));
}

/* Continues a dot product in lane order. `a` is floats at any alignment. */
INLINE void lanes_dot(float *restrict lanes, const uint8_t *a, const float *b, size_t count)
{
    size_t k = 0;
    for (; k + LANES <= count; k += LANES) {
#pragma GCC unroll 8
        for (size_t lane = 0; lane < LANES; lane++) {
            float value;
            memcpy(&value, a + (k + lane) * sizeof value, sizeof value);
            lanes[lane] = fmaf(value, b[k + lane], lanes[lane]);
        }
    }
    if (k == count)
        return;
    float a_rest[LANES] = {0}, b_rest[LANES] = {0};
    memcpy(a_rest, a + k * sizeof(float), (count - k) * sizeof(float));
    memcpy(b_rest, b + k, (count - k) * sizeof(float));
    for (size_t lane = 0; lane < LANES; lane++)
        lanes[lane] = fmaf(a_rest[lane], b_rest[lane], lanes[lane]);
}
