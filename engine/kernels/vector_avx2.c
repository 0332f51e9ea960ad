/* The vector kernels for AVX2 with FMA. */
#include "engine/kernels/integer.h"
#include "engine/kernels/lanes_avx2.h"

#include <math.h>

#define WIDE_LANES 4 /* of 64 bits */
/* A double this large has a last bit of 2^-28. Adding a term to it rounds the term as the sums
 * want, and leaves the integer in the low bits. AVX2 has no conversion to or from int64. */
#define FIXED_ROUNDER (0x1.8p52 / FIXED_ONE)

static float dot_avx2(const float *a, const float *b, size_t count)
{
    __m256 lanes = _mm256_setzero_ps();
    for (size_t i = 0; i < count; i += LANES)
        lanes = _mm256_fmadd_ps(load_some(a + i, count - i), load_some(b + i, count - i), lanes);
    return lanes_sum(lanes);
}

static void add_scaled_avx2(float *y, const float *x, float scale, size_t count)
{
    for (size_t i = 0; i < count; i += LANES) {
        __m256 sum = _mm256_fmadd_ps(_mm256_set1_ps(scale), load_some(x + i, count - i),
                                     load_some(y + i, count - i));
        store_some(y + i, sum, count - i);
    }
}

static void scale_avx2(float *y, const float *x, float scale, const float *weight, size_t count)
{
    for (size_t i = 0; i < count; i += LANES) {
        __m256 scaled = _mm256_mul_ps(load_some(x + i, count - i), _mm256_set1_ps(scale));
        if (weight)
            scaled = _mm256_mul_ps(scaled, load_some(weight + i, count - i));
        store_some(y + i, scaled, count - i);
    }
}

static float max_avx2(const float *x, float floor, size_t count)
{
    __m256 lanes = _mm256_set1_ps(floor);
    size_t i = 0;
    for (; i + LANES <= count; i += LANES)
        lanes = _mm256_max_ps(_mm256_loadu_ps(x + i), lanes);
    __m128 four = _mm_max_ps(_mm256_castps256_ps128(lanes), _mm256_extractf128_ps(lanes, 1));
    __m128 two = _mm_max_ps(four, _mm_movehl_ps(four, four));
    float largest = _mm_cvtss_f32(_mm_max_ps(two, _mm_movehdup_ps(two)));
    for (; i < count; i++)
        largest = x[i] > largest ? x[i] : largest;
    return largest;
}

INLINE __m256 exp_lanes(__m256 x)
{
    __m256 rounded = _mm256_fmadd_ps(x, _mm256_set1_ps(EXP_LOG2E), _mm256_set1_ps(EXP_ROUNDER));
    __m256 n = _mm256_sub_ps(rounded, _mm256_set1_ps(EXP_ROUNDER));
    __m256 r = _mm256_fmadd_ps(n, _mm256_set1_ps(-EXP_LN2_HIGH), x);
    r = _mm256_fmadd_ps(n, _mm256_set1_ps(-EXP_LN2_LOW), r);
    __m256 sum = _mm256_set1_ps(exp_series[0]);
    UNROLLED
    for (size_t i = 1; i < EXP_TERMS; i++)
        sum = _mm256_fmadd_ps(sum, r, _mm256_set1_ps(exp_series[i]));
    __m256 power = _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_castps_si256(rounded), 23));
    __m256 y = _mm256_andnot_ps(_mm256_cmp_ps(x, _mm256_set1_ps(EXP_MIN), _CMP_LT_OQ),
                                _mm256_mul_ps(sum, power));
    return _mm256_blendv_ps(y, _mm256_set1_ps(INFINITY),
                            _mm256_cmp_ps(x, _mm256_set1_ps(EXP_MAX), _CMP_GT_OQ));
}

static float exp_sum_avx2(float *y, const float *x, float shift, size_t count)
{
    __m256 lanes = _mm256_setzero_ps();
    for (size_t i = 0; i < count; i += LANES) {
        __m256 e = exp_lanes(_mm256_sub_ps(load_some(x + i, count - i), _mm256_set1_ps(shift)));
        if (count - i < LANES)
            e = _mm256_and_ps(e, _mm256_castsi256_ps(first_lanes(count - i)));
        store_some(y + i, e, count - i);
        lanes = _mm256_add_ps(lanes, e);
    }
    return lanes_sum(lanes);
}

/* x / (1 + exp(-gate)) */
INLINE __m256 gated(__m256 x, __m256 gate)
{
    __m256 e = exp_lanes(_mm256_xor_ps(gate, _mm256_set1_ps(-0.0F)));
    return _mm256_div_ps(x, _mm256_add_ps(_mm256_set1_ps(1), e));
}

INLINE __m256 odd_series(const float *series, size_t n_terms, __m256 size)
{
    __m256 base = _mm256_max_ps(_mm256_set1_ps(SERIES_FLOOR), size);
    __m256 square = _mm256_mul_ps(base, base), sum = _mm256_set1_ps(series[0]);
    UNROLLED
    for (size_t i = 1; i < n_terms; i++)
        sum = _mm256_fmadd_ps(sum, square, _mm256_set1_ps(series[i]));
    return _mm256_mul_ps(sum, size);
}

INLINE __m256 tanh_lanes(__m256 x)
{
    __m256 sign = _mm256_and_ps(x, _mm256_set1_ps(-0.0F)), size = _mm256_xor_ps(x, sign);
    __m256 e = exp_lanes(_mm256_mul_ps(_mm256_set1_ps(-2), size)), one = _mm256_set1_ps(1);
    __m256 large = _mm256_div_ps(_mm256_sub_ps(one, e), _mm256_add_ps(one, e));
    __m256 is_small = _mm256_cmp_ps(size, _mm256_set1_ps(TANH_SERIES_END), _CMP_LT_OQ);
    return _mm256_or_ps(
        _mm256_blendv_ps(large, odd_series(tanh_series, TANH_TERMS, size), is_small), sign);
}

INLINE __m256 softplus_lanes(__m256 x)
{
    __m256 e = exp_lanes(_mm256_or_ps(x, _mm256_set1_ps(-0.0F)));
    __m256 ratio = _mm256_div_ps(e, _mm256_add_ps(_mm256_set1_ps(2), e));
    return _mm256_add_ps(_mm256_max_ps(_mm256_setzero_ps(), x),
                         odd_series(log1p_series, LOG1P_TERMS, ratio));
}

static void silu_avx2(float *y, const float *gate, const float *up, size_t count)
{
    for (size_t i = 0; i < count; i += LANES) {
        __m256 g = load_some(gate + i, count - i);
        store_some(y + i, _mm256_mul_ps(gated(g, g), load_some(up + i, count - i)), count - i);
    }
}

static void silu_clamped_avx2(float *y, const float *gate, const float *up, float gate_limit,
                              float up_limit, size_t count)
{
    for (size_t i = 0; i < count; i += LANES) {
        __m256 g = _mm256_min_ps(_mm256_set1_ps(gate_limit), load_some(gate + i, count - i));
        __m256 u = _mm256_min_ps(_mm256_set1_ps(up_limit), load_some(up + i, count - i));
        u = _mm256_max_ps(_mm256_set1_ps(-up_limit), u);
        store_some(y + i, _mm256_mul_ps(gated(g, g), u), count - i);
    }
}

INLINE __m256 soft_cap(__m256 x, float limit)
{
    __m256 limits = _mm256_set1_ps(limit);
    return _mm256_mul_ps(limits, tanh_lanes(_mm256_div_ps(x, limits)));
}

static void situ_avx2(float *y, const float *gate, const float *up, float gate_limit,
                      float up_limit, size_t count)
{
    for (size_t i = 0; i < count; i += LANES) {
        __m256 g = load_some(gate + i, count - i);
        __m256 u = soft_cap(load_some(up + i, count - i), up_limit);
        store_some(y + i, _mm256_mul_ps(gated(soft_cap(g, gate_limit), g), u), count - i);
    }
}

INLINE __m256 unary_lanes(enum unary function, __m256 x)
{
    switch (function) {
    case UNARY_SIGMOID:
        return gated(_mm256_set1_ps(1), x);
    case UNARY_SILU:
        return gated(x, x);
    case UNARY_TANH:
        return tanh_lanes(x);
    case UNARY_SOFTPLUS:
        return softplus_lanes(x);
    case UNARY_EXP:
        break;
    }
    return exp_lanes(x);
}

static void map_avx2(enum unary function, float *y, const float *x, size_t count)
{
    for (size_t i = 0; i < count; i += LANES)
        store_some(y + i, unary_lanes(function, load_some(x + i, count - i)), count - i);
}

INLINE __m256i to_fixed(__m128 terms)
{
    __m256d rounder = _mm256_set1_pd(FIXED_ROUNDER);
    __m256d rounded = _mm256_add_pd(_mm256_cvtps_pd(terms), rounder);
    return _mm256_sub_epi64(_mm256_castpd_si256(rounded), _mm256_castpd_si256(rounder));
}

static bool add_fixed_avx2(int64_t *sums, const float *terms, size_t n_terms, size_t stride,
                           float weight, size_t count)
{
    __m256 refused = _mm256_setzero_ps();
    size_t i = 0;
    for (; i + LANES <= count; i += LANES) {
        __m256i *at = (__m256i *)(sums + i);
        __m256i low = _mm256_loadu_si256(at), high = _mm256_loadu_si256(at + 1);
        for (size_t t = 0; t < n_terms; t++) {
            __m256 term =
                _mm256_mul_ps(_mm256_loadu_ps(terms + t * stride + i), _mm256_set1_ps(weight));
            __m256 size = _mm256_andnot_ps(_mm256_set1_ps(-0.0F), term);
            refused = _mm256_or_ps(refused,
                                   _mm256_cmp_ps(size, _mm256_set1_ps(FIXED_LIMIT), _CMP_NLE_UQ));
            low = _mm256_add_epi64(low, to_fixed(_mm256_castps256_ps128(term)));
            high = _mm256_add_epi64(high, to_fixed(_mm256_extractf128_ps(term, 1)));
        }
        _mm256_storeu_si256(at, low);
        _mm256_storeu_si256(at + 1, high);
    }
    if (_mm256_movemask_ps(refused))
        return false;
    return i == count ||
           vector_kernels_scalar.add_fixed(sums + i, terms + i, n_terms, stride, weight, count - i);
}

static void from_fixed_avx2(const int64_t *sums, size_t count, float *out)
{
    __m256d rounder = _mm256_set1_pd(FIXED_ROUNDER);
    __m256i exponents = _mm256_castpd_si256(_mm256_set1_pd(-INFINITY));
    size_t i = 0;
    for (; i + WIDE_LANES <= count; i += WIDE_LANES) {
        __m256i bits = _mm256_add_epi64(_mm256_loadu_si256((const __m256i *)(sums + i)),
                                        _mm256_castpd_si256(rounder));
        /* A sum of 2^51 or more in size would carry into the exponent. */
        if (!_mm256_testz_si256(_mm256_xor_si256(bits, _mm256_castpd_si256(rounder)), exponents))
            break;
        _mm_storeu_ps(out + i, _mm256_cvtpd_ps(_mm256_sub_pd(_mm256_castsi256_pd(bits), rounder)));
    }
    vector_kernels_scalar.from_fixed(sums + i, count - i, out + i);
}

const struct vector_kernels vector_kernels_avx2 = {
    .dot = dot_avx2,
    .add_scaled = add_scaled_avx2,
    .scale = scale_avx2,
    .max = max_avx2,
    .exp_sum = exp_sum_avx2,
    .silu = silu_avx2,
    .silu_clamped = silu_clamped_avx2,
    .situ = situ_avx2,
    .map = map_avx2,
    .round_inputs = round_inputs_avx2,
    .add_fixed = add_fixed_avx2,
    .from_fixed = from_fixed_avx2,
};
