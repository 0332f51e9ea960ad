/* Stored formats against the values that other libraries give them (make_weight_formats.py), and
 * rounding to them. */
#include "engine/kernels/workspace.h"
#include "engine/models/layout.h"
#include "tests/support/numbers.h"

#include <stdio.h>

#define MAX_COLS 1024

static struct source *source;
static struct checkpoint *checkpoint;

static int setup(void **state)
{
    struct error err;
    source = source_open_folder("fixtures/weight-formats", &err);
    checkpoint = source ? checkpoint_open(source, &err) : NULL;
    return checkpoint ? computes_setup(state) : -1;
}

static int teardown(void **state)
{
    checkpoint_close(checkpoint);
    source_close(source);
    return computes_teardown(state);
}

static const struct tensor *tensor_of(const char *name, const char *ending)
{
    char whole[64];
    snprintf(whole, sizeof whole, "%s.%s", name, ending);
    const struct tensor *tensor = checkpoint_find(checkpoint, whole);
    assert_non_null(tensor);
    return tensor;
}

static void *load(const struct tensor *tensor)
{
    struct error err;
    void *bytes = fenced_new(tensor->size);
    assert_true(checkpoint_read(checkpoint, tensor, 0, bytes, tensor->size, &err));
    return bytes;
}

static void check_values(struct compute **computes, const char *name,
                         const struct stored_matrix *stored, size_t rows, size_t cols)
{
    const struct tensor *codes = stored->tensors[PLANE_CODES],
                        *scales = stored->tensors[PLANE_SCALES];
    struct matrix matrix =
        matrix_view(stored->type, rows, cols, load(codes), scales ? load(scales) : NULL);
    float *expected = load(tensor_of(name, "values")), out[2 * MAX_COLS];
    for (; *computes; computes++) {
        compute_decode_row(*computes, &matrix, 0, out);
        compute_decode_row(*computes, &matrix, rows - 1, out + cols);
        assert_same_floats(out, expected, 2 * cols);
    }
    floats_free(expected, 2 * cols);
    fenced_free(matrix.planes[PLANE_CODES], codes->size);
    if (scales)
        fenced_free(matrix.planes[PLANE_SCALES], scales->size);
}

static void test_each_layout_is_recognised_and_decodes_exactly(void **state)
{
    static const struct {
        const char *name;
        enum weight_type type;
        size_t rows, cols;
    } cases[] = {
        {"mxfp4", WEIGHT_MXFP4, 2, 128},
        {"packed", WEIGHT_MXFP4, 2, 128},
        {"tile32", WEIGHT_FP8_TILE32, 34, 70},
        {"row32", WEIGHT_FP8_ROW32, 3, 256},
        {"tile128", WEIGHT_FP8_TILE128, 129, 130},
        {"tile128_bf16", WEIGHT_FP8_TILE128_BF16, 2, 260},
        {"tile128_e8m0", WEIGHT_FP8_TILE128_E8M0, 130, 40},
        {"tensor", WEIGHT_FP8_TENSOR, 3, 40},
        {"tensor_bf16", WEIGHT_FP8_TENSOR_BF16, 3, 40},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        char name[64];
        struct stored_matrix stored;
        struct error err;
        snprintf(name, sizeof name, "%s.weight", cases[i].name);
        assert_true(layout_exists(checkpoint, name));
        assert_true(layout_find(checkpoint, name, 1, cases[i].rows, cases[i].cols, &stored, &err));
        assert_int_equal(stored.type, cases[i].type);
        check_values(*state, cases[i].name, &stored, cases[i].rows, cases[i].cols);
    }
}

/* The types that --trunk makes. tests/reference/test_block_types.py covers all of GGUF's. */
static void test_gguf_blocks_decode_exactly(void **state)
{
    for (int type = WEIGHT_Q8_0; type <= WEIGHT_Q4_K; type++) {
        const char *name = weight_format(type)->name;
        check_values(*state, name, &(struct stored_matrix){type, {tensor_of(name, "blocks")}}, 2,
                     256);
    }
}

static void test_layouts_that_do_not_fit_are_refused_by_name(void **state)
{
    (void)state;
    static const struct {
        const char *name;
        size_t rows, cols;
        const char *message;
    } cases[] = {
        {"absent.weight", 2, 4, "lack the tensor absent.weight"},
        {"unscaled.weight", 2, 4, "unscaled.weight has the type F8_E4M3 without scales"},
        {"tile64.weight", 2, 256, "tile64.weight_scale_inv has the shape [1, 4]"},
        {"packed.weight", 2, 64, "packed.weight_packed has the shape [2, 64]"},
    };
    struct stored_matrix stored;
    struct error err;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_false(
            layout_find(checkpoint, cases[i].name, 1, cases[i].rows, cases[i].cols, &stored, &err));
        assert_non_null(strstr(err.message, cases[i].message));
    }
    assert_true(layout_find(checkpoint, "fused", 2, 256, 4, &stored, &err));
    assert_string_equal(stored.tensors[PLANE_SCALES]->name, "fused_scale_inv");
    assert_true(layout_check_halves(&stored, 128, &err));
    assert_false(layout_check_halves(&stored, 64, &err));
    assert_non_null(strstr(err.message, "fused (fp8-tile128), gate and up share a scale"));
}

static void test_minifloats_round_to_even_and_saturate(void **state)
{
    (void)state;
    size_t count = tensor_of("e4m3", "codes")->size;
    float *values = load(tensor_of("e4m3", "values"));
    uint8_t *codes = load(tensor_of("e4m3", "codes"));
    for (size_t i = 0; i < count; i++)
        assert_int_equal(e4m3_from_float(values[i]), codes[i]);
    for (uint8_t code = 0; code < 127; code++)
        assert_true(e4m3_to_float(code) == values[code] &&
                    e4m3_to_float(code | 128) == -values[code]);
    assert_int_equal(e4m3_from_float(-1e9F), 0xfe);
    assert_true(isnan(e4m3_to_float(e4m3_from_float(NAN))));
    floats_free(values, count);
    fenced_free(codes, count);

    static const float e2m1[] = {0, 0.5F, 1, 1.5F, 2, 3, 4, 6, 8};
    for (uint8_t code = 0; code < 8; code++) {
        float tie = (e2m1[code] + e2m1[code + 1]) / 2;
        assert_true(e2m1_to_float(code | 8) == -e2m1[code]);
        assert_int_equal(e2m1_from_float(-nextafterf(tie, 0)), code | 8);
        assert_int_equal(e2m1_from_float(tie), min_size(code + code % 2, 7));
    }
    for (int code = 0; code < 255; code++) {
        float power = ldexpf(1, code - 127);
        assert_true(e8m0_to_float((uint8_t)code) == power);
        assert_int_equal(e8m0_at_least(power), code);
        assert_int_equal(e8m0_at_least(nextafterf(power, INFINITY)), min_size(code + 1, 254));
    }
}

static void check_same_products(struct compute **computes, const struct matrix *matrix,
                                const float *x, size_t n_vectors, float *expected)
{
    float out[8];
    compute_products(computes[0], &(struct product){matrix, expected}, 1, x, n_vectors, false);
    for (; *computes; computes++) {
        compute_products(*computes, &(struct product){matrix, out}, 1, x, n_vectors, false);
        assert_same_floats(out, expected, n_vectors);
    }
}

/* Zeros are what a sparse file holds. Constant bytes and inputs give the largest integer sums. */
static void test_extreme_bytes_agree_and_zeros_stay_zeros(void **state)
{
    static const uint8_t bytes[] = {0, 1, 63, 64, 0x77, 0x7f, 0x80, 0xfe, 0xff};
    uint8_t codes[MAX_COLS], scales[MAX_COLS];
    float x[7 * 256], out[7];
    for (size_t i = 0; i < COUNT_OF(x); i++)
        x[i] = i / 256 % 2 ? -1e4F : 1e4F;
    for (int type = WEIGHT_MXFP4; type < WEIGHT_TYPE_COUNT; type++) {
        struct matrix matrix = matrix_view(type, 1, 256, codes, scales);
        for (size_t i = 0; i < COUNT_OF(bytes) * COUNT_OF(bytes); i++) {
            memset(codes, bytes[i / COUNT_OF(bytes)], sizeof codes);
            memset(scales, bytes[i % COUNT_OF(bytes)], sizeof scales);
            for (size_t n_vectors = 1; n_vectors <= 7; n_vectors += 6) {
                check_same_products(*state, &matrix, x, n_vectors, out);
                if (codes[0] == 0 && (scales[0] == 0 || weight_format(type)->scale == SCALE_E8M0))
                    assert_true(out[0] == 0);
            }
        }
    }
}

/* Some bytes make a scale a NaN, which would hide a sum that overflowed 16 bits. */
static void test_largest_sums_agree_under_finite_scales(void **state)
{
    uint8_t codes[MAX_COLS];
    float x[3 * 256], out[3];
    for (size_t i = 0; i < COUNT_OF(x); i++)
        x[i] = i / 256 % 2 ? -1 : 1;
    for (int type = WEIGHT_MXFP4; type < WEIGHT_TYPE_COUNT; type++) {
        if (matrix_bytes(type, 1, 256) > plane_row_bytes(type, PLANE_CODES, 256))
            continue; /* its scales lie apart */
        struct matrix matrix = matrix_view(type, 1, 256, codes, NULL);
        size_t block_bytes = weight_format(type)->planes[PLANE_CODES].block_bytes;
        for (int byte = 0; byte <= UINT8_MAX; byte++) {
            memset(codes, byte, sizeof codes);
            for (size_t at = 0; at < matrix.strides[PLANE_CODES]; at += block_bytes)
                random_gguf_scales(type, codes + at);
            for (size_t n_vectors = 2; n_vectors <= 3; n_vectors++) {
                check_same_products(*state, &matrix, x, n_vectors, out);
                assert_true(isfinite(out[0]));
            }
        }
    }
}

static void test_inputs_round_alike_and_keep_a_nan(void **state)
{
    static const float extremes[] = {0, 1e-42F, 1e-20F, 3e38F, 0.5F, INFINITY, NAN};
    struct compute **computes = *state;
    for (size_t count = 1; count <= 700; count++) {
        size_t cols = 1 + count % 100, size = input_bytes(INPUT_INT8, cols);
        enum input_form form = count % 2 ? INPUT_INT8 : INPUT_INT8_EVENS_FIRST;
        float *x = floats_new(cols, extremes[random_below(5)]), scale;
        uint8_t *expected = fenced_new(size), *out = fenced_new(size);
        x[0] = extremes[random_below(COUNT_OF(extremes))];
        input_encode(computes[0], form, x, cols, expected);
        memcpy(&scale, ((struct input_block *)expected)->scale, sizeof scale);
        assert_true(!isnan(scale) == !!isfinite(x[0]));
        for (struct compute **compute = computes; *compute; compute++) {
            input_encode(*compute, form, x, cols, out);
            assert_memory_equal(out, expected, size);
        }
        floats_free(x, cols);
        fenced_free(expected, size);
        fenced_free(out, size);
    }
}

static double squared_error(struct compute *compute, enum weight_type type, const float *values,
                            size_t cols)
{
    float back[MAX_COLS];
    size_t size = matrix_bytes(type, 1, cols);
    void *bytes = fenced_new(size);
    weight_encode_row(type, values, cols, bytes);
    struct matrix matrix = matrix_view(type, 1, cols, bytes, NULL);
    compute_decode_row(compute, &matrix, 0, back);
    fenced_free(bytes, size);
    double sum = 0;
    for (size_t i = 0; i < cols; i++)
        sum += pow(back[i] - (isfinite(values[i]) ? values[i] : 0), 2);
    return sum;
}

static void test_rounded_rows_are_near_their_values(void **state)
{
    /* On normal values, rounding by each block's range alone leaves relative errors of 0.0054,
     * 0.086 and 0.078. */
    static const struct {
        enum weight_type type;
        size_t cols;
        double error;
    } cases[] = {{WEIGHT_Q8_0, 992, 0.0056}, {WEIGHT_Q4_0, 992, 0.084}, {WEIGHT_Q4_K, 1024, 0.073}};
    struct compute **computes = *state;
    for (size_t c = 0; c < COUNT_OF(cases); c++) {
        float values[MAX_COLS];
        double error = 0, size = 0;
        for (int row = 0; row < 50; row++) {
            for (size_t i = 0; i < cases[c].cols; i++)
                values[i] =
                    (float)(0.02 * sqrt(-2 * log(1 - drand48())) * cos(2 * M_PI * drand48()));
            error += squared_error(computes[0], cases[c].type, values, cases[c].cols);
            size += plain_dot(values, values, cases[c].cols);
        }
        assert_near(sqrt(error / size), 0, cases[c].error);
        assert_true(squared_error(computes[0], cases[c].type, (float[256]){NAN, INFINITY}, 256) ==
                    0);
        assert_false(weight_can_encode(cases[c].type, 48));
    }
    assert_false(weight_can_encode(WEIGHT_Q4_K, 992));
    assert_false(weight_can_encode(WEIGHT_MXFP4, 256));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_each_layout_is_recognised_and_decodes_exactly),
        cmocka_unit_test(test_gguf_blocks_decode_exactly),
        cmocka_unit_test(test_layouts_that_do_not_fit_are_refused_by_name),
        cmocka_unit_test(test_minifloats_round_to_even_and_saturate),
        cmocka_unit_test(test_extreme_bytes_agree_and_zeros_stay_zeros),
        cmocka_unit_test(test_largest_sums_agree_under_finite_scales),
        cmocka_unit_test(test_inputs_round_alike_and_keep_a_nan),
        cmocka_unit_test(test_rounded_rows_are_near_their_values),
    };
    return cmocka_run_group_tests(tests, setup, teardown);
}
