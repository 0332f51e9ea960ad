/* The vector and recurrence kernels for NEON. Each step is the one in the scalar twin. */
#include "engine/kernels/lanes_neon.h"

/* y = expression, a register at a time. In it, AT(x) is the matching register of x. */
#define AT(x) load_some((x) + at, count - at)
#define ELEMENTWISE(y, expression)                                                                 \
    for (size_t at = 0; at < count; at += WIDTH)                                                   \
    store_some((y) + at, expression, count - at)

INLINE float group_total(float32x4x2_t group)
{
    float lanes[LANES];
    store_group(lanes, group);
    return lanes_sum(lanes);
}

static float dot_neon(const float *a, const float *b, size_t count)
{
    float32x4x2_t sums = {0};
    for (size_t i = 0; i < count; i += LANES)
        add_products(&sums, load_group(a + i, count - i), load_group(b + i, count - i));
    return group_total(sums);
}

static void add_scaled_neon(float *y, const float *x, float scale, size_t count)
{
    ELEMENTWISE(y, vfmaq_n_f32(AT(y), AT(x), scale));
}

static void scale_neon(float *y, const float *x, float scale, const float *weight, size_t count)
{
    ELEMENTWISE(y, weight ? AT(x) * scale * AT(weight) : AT(x) * scale);
}

/* Comparisons, since NEON's own min and max treat a NaN and a zero's sign in their own way. */
INLINE float32x4_t at_most(float32x4_t limit, float32x4_t x)
{
    return vbslq_f32(vcltq_f32(limit, x), limit, x);
}

INLINE float32x4_t at_least(float32x4_t limit, float32x4_t x)
{
    return vbslq_f32(vcgtq_f32(limit, x), limit, x);
}

static float max_neon(const float *x, float floor, size_t count)
{
    float32x4_t best = splat(floor);
    size_t i = 0;
    for (; i + WIDTH <= count; i += WIDTH)
        best = at_least(vld1q_f32(x + i), best);
    return vector_kernels_scalar.max(x + i, vmaxvq_f32(best), count - i);
}

INLINE float32x4_t polynomial(const float *series, size_t n_terms, float32x4_t x)
{
    float32x4_t sum = splat(series[0]);
    EACH (i, n_terms - 1)
        sum = vfmaq_f32(splat(series[i + 1]), sum, x);
    return sum;
}

INLINE float32x4_t exp_four(float32x4_t x)
{
    float32x4_t rounded = vfmaq_n_f32(splat(EXP_ROUNDER), x, EXP_LOG2E), n = rounded - EXP_ROUNDER;
    float32x4_t r = vfmaq_n_f32(vfmaq_n_f32(x, n, -EXP_LN2_HIGH), n, -EXP_LN2_LOW);
    float32x4_t y = polynomial(exp_series, EXP_TERMS, r) *
                    vreinterpretq_f32_u32(vreinterpretq_u32_f32(rounded) << FLOAT_FRACTION_BITS);
    y = vbslq_f32(vcltq_f32(x, splat(EXP_MIN)), splat(0), y);
    return vbslq_f32(vcgtq_f32(x, splat(EXP_MAX)), splat(INFINITY), y);
}

static float exp_sum_neon(float *y, const float *x, float shift, size_t count)
{
    ELEMENTWISE(y, exp_four(AT(x) - shift));
    float32x4x2_t sums = {0};
    for (size_t i = 0; i < count; i += LANES) {
        float32x4x2_t group = load_group(y + i, count - i);
        EACH (half, 2)
            sums.val[half] += group.val[half];
    }
    return group_total(sums);
}

INLINE float32x4_t gated(float32x4_t x, float32x4_t gate)
{
    return x / (1.0F + exp_four(-gate));
}

INLINE float32x4_t silu_four(float32x4_t x)
{
    return gated(x, x);
}

INLINE float32x4_t odd_series(const float *series, size_t n_terms, float32x4_t size)
{
    float32x4_t base = at_least(splat(SERIES_FLOOR), size);
    return polynomial(series, n_terms, base * base) * size;
}

static float32x4_t tanh_four(float32x4_t x)
{
    float32x4_t size = vabsq_f32(x), e = exp_four(-2.0F * size);
    float32x4_t y = vbslq_f32(vcltq_f32(size, splat(TANH_SERIES_END)),
                              odd_series(tanh_series, TANH_TERMS, size), (1.0F - e) / (1.0F + e));
    return vbslq_f32(vreinterpretq_u32_f32(splat(-0.0F)), x, y);
}

static void silu_neon(float *y, const float *gate, const float *up, size_t count)
{
    ELEMENTWISE(y, silu_four(AT(gate)) * AT(up));
}

static void silu_clamped_neon(float *y, const float *gate, const float *up, float gate_limit,
                              float up_limit, size_t count)
{
    ELEMENTWISE(y, silu_four(at_most(splat(gate_limit), AT(gate))) *
                       at_least(splat(-up_limit), at_most(splat(up_limit), AT(up))));
}

INLINE float32x4_t cap(float32x4_t x, float limit)
{
    return limit * tanh_four(x / limit);
}

static void situ_neon(float *y, const float *gate, const float *up, float gate_limit,
                      float up_limit, size_t count)
{
    ELEMENTWISE(y, gated(cap(AT(gate), gate_limit), AT(gate)) * cap(AT(up), up_limit));
}

INLINE float32x4_t unary_four(enum unary function, float32x4_t x)
{
    if (function == UNARY_SOFTPLUS) {
        float32x4_t e = exp_four(-vabsq_f32(x));
        return at_least(splat(0), x) + odd_series(log1p_series, LOG1P_TERMS, e / (2.0F + e));
    }
    if (function == UNARY_SIGMOID || function == UNARY_SILU)
        return gated(function == UNARY_SILU ? x : splat(1), x);
    return function == UNARY_TANH ? tanh_four(x) : exp_four(x);
}

static void map_neon(enum unary function, float *y, const float *x, size_t count)
{
    ELEMENTWISE(y, unary_four(function, AT(x)));
}

static bool add_fixed_neon(int64_t *sums, const float *terms, size_t n_terms, size_t stride,
                           float weight, size_t count)
{
    uint32x4_t in_range = vdupq_n_u32(UINT32_MAX);
    size_t i = 0;
    for (; i + WIDTH <= count; i += WIDTH) {
        uint64_t *wrapping = (uint64_t *)sums + i;
        uint64x2_t low = vld1q_u64(wrapping), high = vld1q_u64(wrapping + 2);
        for (size_t t = 0; t < n_terms; t++) {
            float32x4_t term = vld1q_f32(terms + t * stride + i) * weight;
            in_range &= vcaleq_f32(term, splat(FIXED_LIMIT));
            term *= FIXED_ONE;
            low += vreinterpretq_u64_s64(vcvtnq_s64_f64(vcvt_f64_f32(vget_low_f32(term))));
            high += vreinterpretq_u64_s64(vcvtnq_s64_f64(vcvt_high_f64_f32(term)));
        }
        vst1q_u64(wrapping, low);
        vst1q_u64(wrapping + 2, high);
    }
    return vminvq_u32(in_range) &&
           vector_kernels_scalar.add_fixed(sums + i, terms + i, n_terms, stride, weight, count - i);
}

/* NEON could only go by way of a double, and would round twice. */
static void from_fixed_neon(const int64_t *sums, size_t count, float *out)
{
    vector_kernels_scalar.from_fixed(sums, count, out);
}

const struct vector_kernels vector_kernels_neon = {
    .dot = dot_neon,
    .add_scaled = add_scaled_neon,
    .scale = scale_neon,
    .max = max_neon,
    .exp_sum = exp_sum_neon,
    .silu = silu_neon,
    .silu_clamped = silu_clamped_neon,
    .situ = situ_neon,
    .map = map_neon,
    .round_inputs = round_inputs_neon,
    .add_fixed = add_fixed_neon,
    .from_fixed = from_fixed_neon,
};

static void multiply_add_neon(float *y, const float *a, const float *b, size_t count)
{
    ELEMENTWISE(y, vfmaq_f32(AT(y), AT(a), AT(b)));
}

static void delta_neon(const struct delta_strip *strip)
{
    float values[DELTA_STRIP_VALUES] = {0};
    float32x4_t recalled[DELTA_STRIP_VALUES / WIDTH] = {0}, errors[COUNT_OF(recalled)];
    float32x4_t out[COUNT_OF(recalled)] = {0};
    memcpy(values, strip->v, strip->n_values * sizeof *values);
    for (size_t i = 0; i < strip->n_keys; i++) {
        const float *row = strip->state + i * DELTA_STRIP_VALUES;
        EACH (j, COUNT_OF(recalled))
            recalled[j] =
                vfmaq_n_f32(recalled[j], vld1q_f32(row + j * WIDTH) * strip->decay[i], strip->k[i]);
    }
    EACH (j, COUNT_OF(errors))
        errors[j] = strip->beta * (vld1q_f32(values + j * WIDTH) - recalled[j]);
    for (size_t i = 0; i < strip->n_keys; i++) {
        float *row = strip->state + i * DELTA_STRIP_VALUES;
        float decay = strip->decay[i], key = strip->k[i], query = strip->q[i];
        EACH (j, COUNT_OF(out)) {
            float32x4_t cells = vfmaq_n_f32(vld1q_f32(row + j * WIDTH) * decay, errors[j], key);
            vst1q_f32(row + j * WIDTH, cells);
            out[j] = vfmaq_n_f32(out[j], cells, query);
        }
    }
    EACH (j, COUNT_OF(out))
        vst1q_f32(values + j * WIDTH, out[j]);
    memcpy(strip->out, values, strip->n_values * sizeof *values);
}

const struct recurrence_kernels recurrence_kernels_neon = {
    .multiply_add = multiply_add_neon,
    .delta = delta_neon,
};
