/* The vector kernels in plain C: the definition that the other instruction sets reproduce. */
#include "engine/kernels/lanes_scalar.h"

static float dot_scalar(const float *a, const float *b, size_t count)
{
    float lanes[LANES] = {0};
    lanes_dot(lanes, (const uint8_t *)a, b, count);
    return lanes_sum(lanes);
}

static void add_scaled_scalar(float *y, const float *x, float scale, size_t count)
{
    for (size_t i = 0; i < count; i++)
        y[i] = fmaf(scale, x[i], y[i]);
}

static void scale_scalar(float *y, const float *x, float scale, const float *weight, size_t count)
{
    for (size_t i = 0; i < count; i++)
        y[i] = weight ? x[i] * scale * weight[i] : x[i] * scale;
}

static float max_scalar(const float *x, float floor, size_t count)
{
    for (size_t i = 0; i < count; i++)
        floor = x[i] > floor ? x[i] : floor;
    return floor;
}

static float exp_one(float x)
{
    if (x < EXP_MIN)
        return 0;
    if (x > EXP_MAX)
        return INFINITY;
    float rounded = fmaf(x, EXP_LOG2E, EXP_ROUNDER);
    float n = rounded - EXP_ROUNDER;
    float r = fmaf(n, -EXP_LN2_LOW, fmaf(n, -EXP_LN2_HIGH, x));
    float sum = exp_series[0];
    for (size_t i = 1; i < EXP_TERMS; i++)
        sum = fmaf(sum, r, exp_series[i]);
    return sum * float_from_bits(float_bits(rounded) << 23);
}

static float exp_sum_scalar(float *y, const float *x, float shift, size_t count)
{
    float lanes[LANES] = {0};
    for (size_t i = 0; i < count; i++) {
        y[i] = exp_one(x[i] - shift);
        lanes[i % LANES] += y[i];
    }
    return lanes_sum(lanes);
}

static void silu_scalar(float *y, const float *gate, const float *up, size_t count)
{
    for (size_t i = 0; i < count; i++)
        y[i] = gate[i] / (1 + exp_one(-gate[i])) * up[i];
}

static bool add_fixed_scalar(int64_t *sums, const float *terms, size_t n_terms, size_t stride,
                             float weight, size_t count)
{
    for (size_t t = 0; t < n_terms; t++) {
        for (size_t i = 0; i < count; i++) {
            float term = terms[t * stride + i] * weight;
            if (!(fabsf(term) <= FIXED_LIMIT))
                return false;
            /* Unsigned, so that even an absurd number of terms wraps as the SIMD kernels do. */
            sums[i] = (int64_t)((uint64_t)sums[i] + (uint64_t)llrintf(term * FIXED_ONE));
        }
    }
    return true;
}

static void from_fixed_scalar(const int64_t *sums, size_t count, float *out)
{
    for (size_t i = 0; i < count; i++)
        out[i] = (float)sums[i] * (1 / FIXED_ONE);
}

const struct vector_kernels vector_kernels_scalar = {
    .dot = dot_scalar,
    .add_scaled = add_scaled_scalar,
    .scale = scale_scalar,
    .max = max_scalar,
    .exp_sum = exp_sum_scalar,
    .silu = silu_scalar,
    .add_fixed = add_fixed_scalar,
    .from_fixed = from_fixed_scalar,
};
