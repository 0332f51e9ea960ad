/* Vector operations against their scalar twins, and elementary functions against the C library. */
#include "engine/blocks/expert.h"
#include "engine/kernels/exact_math.h"
#include "engine/kernels/vector.h"
#include "engine/kernels/workspace.h"
#include "tests/support/numbers.h"

#include <float.h>

enum operation {
    DOT,
    ADD_SCALED,
    SCALE,
    RMS_NORM,
    PLAIN_RMS_NORM,
    SOFTMAX,
    SILU,
    SILU_CLAMPED,
    SITU,
    MULTIPLY,
    EXP,
    SIGMOID,
    PLAIN_SILU,
    TANH,
    SOFTPLUS,
    OPERATION_COUNT
};

/* In place on y, with b as the other operand. */
static void apply(struct compute *compute, enum operation operation, float *y, const float *b,
                  size_t count)
{
    static void (*const unary[OPERATION_COUNT])(const struct compute *, float *, const float *,
                                                size_t) = {
        [EXP] = vector_exp,   [SIGMOID] = vector_sigmoid,   [PLAIN_SILU] = vector_silu,
        [TANH] = vector_tanh, [SOFTPLUS] = vector_softplus,
    };
    static const enum activation_kind kinds[] = {[SILU] = ACTIVATION_SILU,
                                                 [SILU_CLAMPED] = ACTIVATION_SILU_CLAMPED,
                                                 [SITU] = ACTIVATION_SITU};
    if (unary[operation])
        unary[operation](compute, y, y, count);
    else if (operation == MULTIPLY)
        vector_multiply(compute, y, y, b, count);
    else if (operation == DOT)
        y[0] = vector_dot(compute, y, b, count);
    else if (operation == ADD_SCALED)
        vector_add_scaled(compute, y, b, 0.3F, count);
    else if (operation == SCALE)
        vector_scale(compute, y, y, 0.3F, count);
    else if (operation == RMS_NORM || operation == PLAIN_RMS_NORM)
        vector_rms_norm(compute, y, y, operation == RMS_NORM ? b : NULL, 0.25F, count);
    else if (operation == SOFTMAX)
        vector_softmax(compute, y, y, count);
    else
        activation_apply(compute, &(struct activation){kinds[operation], 4, 0.75F}, y, b, count);
}

static void check_against_doubles(enum operation operation, const float *y, const float *a,
                                  const float *b, size_t count)
{
    double total = 0, rms = sqrt(plain_dot(a, a, count) / (double)count + 0.25);
    for (size_t i = 0; i < count; i++)
        total += exp((double)a[i]);
    if (operation == DOT) {
        assert_near(y[0], plain_dot(a, b, count), 4 * FLT_EPSILON * (double)count);
        return;
    }
    for (size_t i = 0; i < count; i++) {
        double x = a[i];
        const double expected[OPERATION_COUNT] = {
            [ADD_SCALED] = x + (double)0.3F * b[i],
            [SCALE] = x * 0.3F,
            [RMS_NORM] = x / rms * b[i],
            [PLAIN_RMS_NORM] = x / rms,
            [SOFTMAX] = exp(x) / total,
            [SILU] = x / (1 + exp(-x)) * b[i],
            [SILU_CLAMPED] = fmin(x, 4) / (1 + exp(-fmin(x, 4))) * fmax(fmin(b[i], 0.75), -0.75),
            [SITU] = 4 * tanh(x / 4) / (1 + exp(-x)) * 0.75 * tanh(b[i] / 0.75),
            [MULTIPLY] = x * b[i],
            [EXP] = exp(x),
            [SIGMOID] = 1 / (1 + exp(-x)),
            [PLAIN_SILU] = x / (1 + exp(-x)),
            [TANH] = tanh(x),
            [SOFTPLUS] = log1p(exp(x)),
        };
        assert_near(y[i], expected[operation], 2e-6 * fabs(expected[operation]));
    }
}

static void check_operations(struct compute **computes, size_t count, bool extremes)
{
    static const float extreme[] = {0,  -0.0F,  1e-42F, -87,      -88,       88,
                                    89, -1e30F, 1e30F,  INFINITY, -INFINITY, NAN};
    float *a = floats_new(count, 6), *b = floats_new(count, 1);
    float *expected = floats_new(count, 0), *y = floats_new(count, 0);
    for (int i = 0; extremes && i < 2; i++)
        a[random_below(count)] = extreme[random_below(COUNT_OF(extreme))];
    for (int operation = 0; operation < OPERATION_COUNT; operation++) {
        memcpy(expected, a, count * sizeof *a);
        apply(computes[0], operation, expected, b, count);
        if (!extremes)
            check_against_doubles(operation, expected, a, b, count);
        for (struct compute **compute = computes + 1; *compute; compute++) {
            memcpy(y, a, count * sizeof *a);
            apply(*compute, operation, y, b, count);
            assert_same_floats(y, expected, count);
        }
    }
    floats_free(a, count);
    floats_free(b, count);
    floats_free(expected, count);
    floats_free(y, count);
}

static void test_operations_agree_for_every_length(void **state)
{
    for (size_t count = 1; count <= 70; count++)
        check_operations(*state, count, false);
    check_operations(*state, 20001, false);
}

static void test_operations_agree_on_extreme_values(void **state)
{
    for (int i = 0; i < 500; i++)
        check_operations(*state, 1 + random_below(20), true);
}

static void test_float_exp_is_within_an_ulp(void **state)
{
    enum {
        COUNT = 100001
    };
    static float x[COUNT], y[COUNT], expected[COUNT];
    struct compute **computes = *state;
    for (size_t i = 0; i < COUNT; i++)
        x[i] = (float)(EXP_MIN + (EXP_MAX - EXP_MIN) * (double)i / (COUNT - 1));
    computes[0]->isa->vectors->exp_sum(expected, x, 0, COUNT);
    for (size_t i = 0; i < COUNT; i++)
        assert_near(expected[i], exp((double)x[i]), FLT_EPSILON * expected[i]);
    for (; *computes; computes++) {
        (*computes)->isa->vectors->exp_sum(y, x, 0, COUNT);
        assert_same_floats(y, expected, COUNT);
    }
}

static void test_terms_round_to_even_and_are_bounded(void **state)
{
    enum {
        COUNT = 11
    };
    const float unit = 0x1p-28F;
    const float good[] = {unit / 2,     1.5F * unit, 2.5F * unit, -1.5F * unit,
                          0.75F * unit, 1e-42F,      0x1p22F,     -0x1p22F};
    const int64_t fixed[] = {0, 2, 2, -2, 1, 0, 1LL << 50, -(1LL << 50)};
    const float bad[] = {0x1.000002p22F, -0x1.000002p22F, INFINITY, NAN};
    for (struct compute **compute = *state; *compute; compute++) {
        const struct vector_kernels *kernels = (*compute)->isa->vectors;
        for (size_t at = 0; at < COUNT; at++) {
            float terms[2 * COUNT] = {0};
            for (size_t i = 0; i < COUNT_OF(good); i++) {
                int64_t sums[COUNT] = {0};
                sums[at] = 7;
                terms[at] = terms[COUNT + at] = good[i] * 2;
                assert_true(kernels->add_fixed(sums, terms, 2, COUNT, 0.5F, COUNT));
                assert_int_equal(sums[at], 7 + 2 * fixed[i]);
            }
            for (size_t i = 0; i < COUNT_OF(bad); i++) {
                terms[COUNT + at] = bad[i];
                terms[at] = 0;
                assert_false(kernels->add_fixed((int64_t[COUNT]){0}, terms, 2, COUNT, 1, COUNT));
            }
        }
    }
}

static void test_sums_of_any_size_are_rounded_once(void **state)
{
    enum {
        COUNT = 9
    };
    for (int bits = 0; bits < 63; bits++) {
        /* The fourth is just above a tie, which rounding through a double would lose. */
        int64_t top = 1LL << bits;
        int64_t sums[COUNT] = {top, -top,      top - 1,  top + (top >> 24) + 1, -top - 1, top / 3,
                               0,   INT64_MIN, INT64_MAX};
        float expected[COUNT], out[COUNT];
        for (size_t i = 0; i < COUNT; i++)
            expected[i] = (float)ldexpl((long double)sums[i], -FIXED_FRACTION_BITS);
        for (struct compute **compute = *state; *compute; compute++) {
            fixed_to_float(*compute, sums, COUNT, out);
            assert_same_floats(out, expected, COUNT);
        }
    }
}

static void test_exact_functions_match_the_c_library(void **state)
{
    (void)state;
    for (int i = 0; i < 20000; i++) {
        double x = 1400 * drand48() - 700, y = exp(i % 2 ? x : x / 700), power = 2 * drand48() - 1;
        assert_near(exact_exp(x), exp(x), 2 * DBL_EPSILON * exp(x));
        assert_near(exact_log(y), log(y), 2 * DBL_EPSILON * fabs(log(y)));
        assert_near(exact_pow(5e6, power), pow(5e6, power), 32 * DBL_EPSILON * pow(5e6, power));
        assert_near(exact_erf(x / 100), erf(x / 100), 32 * DBL_EPSILON * fabs(erf(x / 100)));
        double angle = ldexp(power, i % 32), sine, cosine;
        exact_sincos(angle, &sine, &cosine);
        assert_near(sine, sin(angle), 2 * DBL_EPSILON);
        assert_near(cosine, cos(angle), 2 * DBL_EPSILON);
    }
    assert_true(exact_exp(0) == 1 && exact_exp(-INFINITY) == 0 && isinf(exact_exp(710)));
    assert_true(exact_log(1) == 0 && exact_log(0) == -INFINITY && isnan(exact_log(-1)));
    assert_true(exact_pow(10000, 0) == 1 && isnan(exact_exp(NAN)));
    assert_true(exact_erf(0) == 0 && exact_erf(-INFINITY) == -1 && isnan(exact_erf(NAN)));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_operations_agree_for_every_length),
        cmocka_unit_test(test_operations_agree_on_extreme_values),
        cmocka_unit_test(test_float_exp_is_within_an_ulp),
        cmocka_unit_test(test_terms_round_to_even_and_are_bounded),
        cmocka_unit_test(test_sums_of_any_size_are_rounded_once),
        cmocka_unit_test(test_exact_functions_match_the_c_library),
    };
    return cmocka_run_group_tests(tests, computes_setup, computes_teardown);
}
