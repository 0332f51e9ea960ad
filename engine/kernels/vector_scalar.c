/* The vector kernels in plain C: the definition that the other instruction sets reproduce. */
#include "engine/kernels/integer.h"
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

/* x / (1 + exp(-gate)) */
static float gated(float x, float gate)
{
    return x / (1 + exp_one(-gate));
}

/* As x86 does it: a NaN in `x` comes through. */
static float at_most(float limit, float x)
{
    return limit < x ? limit : x;
}

static float at_least(float limit, float x)
{
    return limit > x ? limit : x;
}

static float odd_series(const float *series, size_t n_terms, float size)
{
    float base = at_least(SERIES_FLOOR, size), sum = series[0];
    for (size_t i = 1; i < n_terms; i++)
        sum = fmaf(sum, base * base, series[i]);
    return sum * size;
}

static float tanh_one(float x)
{
    float size = fabsf(x);
    if (size < TANH_SERIES_END)
        return copysignf(odd_series(tanh_series, TANH_TERMS, size), x);
    float e = exp_one(-2 * size);
    return copysignf((1 - e) / (1 + e), x);
}

static float softplus_one(float x)
{
    float e = exp_one(-fabsf(x));
    return at_least(0, x) + odd_series(log1p_series, LOG1P_TERMS, e / (2 + e));
}

static void silu_scalar(float *y, const float *gate, const float *up, size_t count)
{
    for (size_t i = 0; i < count; i++)
        y[i] = gated(gate[i], gate[i]) * up[i];
}

static void silu_clamped_scalar(float *y, const float *gate, const float *up, float gate_limit,
                                float up_limit, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        float g = at_most(gate_limit, gate[i]);
        y[i] = gated(g, g) * at_least(-up_limit, at_most(up_limit, up[i]));
    }
}

static void situ_scalar(float *y, const float *gate, const float *up, float gate_limit,
                        float up_limit, size_t count)
{
    for (size_t i = 0; i < count; i++)
        y[i] = gated(gate_limit * tanh_one(gate[i] / gate_limit), gate[i]) *
               (up_limit * tanh_one(up[i] / up_limit));
}

static float unary_one(enum unary function, float x)
{
    switch (function) {
    case UNARY_SIGMOID:
        return gated(1, x);
    case UNARY_SILU:
        return gated(x, x);
    case UNARY_TANH:
        return tanh_one(x);
    case UNARY_SOFTPLUS:
        return softplus_one(x);
    case UNARY_EXP:
        break;
    }
    return exp_one(x);
}

static void map_scalar(enum unary function, float *y, const float *x, size_t count)
{
    for (size_t i = 0; i < count; i++)
        y[i] = unary_one(function, x[i]);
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
    .silu_clamped = silu_clamped_scalar,
    .situ = situ_scalar,
    .map = map_scalar,
    .round_inputs = round_inputs_scalar,
    .add_fixed = add_fixed_scalar,
    .from_fixed = from_fixed_scalar,
};
