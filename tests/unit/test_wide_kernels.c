/* The AVX-VNNI and AVX-512 kernels against the scalar ones. With EMULATED, this program links their
 * sources as compiled through SIMDe, so that any CPU with AVX2 checks them. */
#include "engine/kernels/multiply.h"
#include "tests/support/numbers.h"

static struct isa isa_or_skip(const char *name)
{
    struct error err;
#ifdef EMULATED
    const struct isa *found = isa_find("avx2", &err);
#else
    const struct isa *found = isa_find(name, &err);
#endif
    if (!found) {
        print_message("SKIPPED: this CPU cannot run the %s kernels\n", name);
        skip();
        return *isa_at(0);
    }
    struct isa isa = *found;
#ifdef EMULATED
    isa.weights = strcmp(name, "avx512") == 0 ? weight_kernels_avx512 : weight_kernels_avxvnni;
#endif
    srand48(1);
    return isa;
}

/* Inputs are random if `fill` is 0, and else all that value. Outputs have gaps, which must stay. */
static void compare(const struct isa *isa, const struct matrix *weights, size_t segment,
                    size_t n_vectors, float fill)
{
    static struct multiply_scratch scratch;
    enum input_form form = weight_format(weights->type)->input;
    size_t cols = weights->cols, size = input_bytes(form, cols);
    const void *inputs[BLOCK_VECTORS];
    uint8_t *bytes = fenced_new(n_vectors * size);
    float *x = floats_new(cols, 0);
    for (size_t v = 0; v < n_vectors; v++) {
        for (size_t i = 0; i < cols; i++)
            x[i] = fill != 0 ? fill : random_float();
        if (form == INPUT_F32)
            memcpy(bytes + v * size, x, size);
        else
            round_inputs_scalar(x, cols, form == INPUT_INT8_EVENS_FIRST, bytes + v * size);
        inputs[v] = bytes + v * size;
    }
    size_t row = random_below(min_size(3, weights->rows)), gap = random_below(2);
    size_t n_rows = weights->rows - row, stride = n_rows + gap;
    size_t count = divide_up(cols, segment) * n_vectors * stride - gap;
    float *expected = floats_new(count, 1), *actual = floats_new(count, 0);
    memcpy(actual, expected, count * sizeof *actual);
    struct multiplication job = {
        weights, row, n_rows, segment, form, inputs, n_vectors, actual, n_vectors * stride, stride,
    };
    multiply(isa, &job, &scratch);
    job.out = expected;
    multiply(isa_at(0), &job, &scratch);
    assert_same_floats(actual, expected, count);
    floats_free(expected, count);
    floats_free(actual, count);
    floats_free(x, cols);
    fenced_free(bytes, n_vectors * size);
}

static void compare_random(const struct isa *isa, enum weight_type type, size_t rows, size_t cols,
                           size_t segment, size_t n_vectors)
{
    struct test_matrix test = test_matrix_new(type, rows, cols, random_below(2));
    compare(isa, &test.matrix, segment, n_vectors, 0);
    test_matrix_free(&test);
}

static void test_every_height_and_batch(void **state)
{
    const struct isa isa = isa_or_skip(*state);
    for (int type = 0; type < WEIGHT_TYPE_COUNT; type++) {
        for (size_t i = 0; i < 34; i++) {
            size_t cols = 8 * (1 + random_below(40)) - (random_below(4) ? 0 : random_below(8));
            compare_random(&isa, type, 1 + i, cols, cols, 1 + i * 5 % 17);
        }
    }
}

static void test_segments_and_rows_that_outlast_a_panel(void **state)
{
    const struct isa isa = isa_or_skip(*state);
    static const size_t batches[] = {1, 2, 10, 29};
    for (int type = 0; type < WEIGHT_TYPE_COUNT; type++) {
        size_t unit = type > WEIGHT_BF16 ? max_size(column_unit(type), 32) : 4;
        for (size_t i = 0; i < COUNT_OF(batches); i++) {
            size_t long_cols = 2 * PANEL_COLS + 40, rows = i == 2 ? 19 : 5;
            compare_random(&isa, type, rows, long_cols, long_cols, batches[i]);
            for (size_t n_units = 2; n_units <= 3; n_units++)
                compare_random(&isa, type, rows, PANEL_COLS + 264, n_units * unit, batches[i]);
        }
    }
}

/* Each byte as every code and factor of a row, against inputs that are all 127 or all -127. */
static void test_extreme_codes(void **state)
{
    const struct isa isa = isa_or_skip(*state);
    static const enum weight_type types[] = {WEIGHT_MXFP4, WEIGHT_GGUF_MXFP4, WEIGHT_Q8_0,
                                             WEIGHT_Q4_K,  WEIGHT_Q5_K,       WEIGHT_Q6_K};
    static const size_t batches[] = {1, 2, 10};
    for (size_t t = 0; t < COUNT_OF(types); t++) {
        struct test_matrix test = test_matrix_new(types[t], 2 + 256, 256, 0);
        size_t stride = test.matrix.strides[PLANE_CODES];
        size_t block_bytes = weight_format(types[t])->planes[PLANE_CODES].block_bytes;
        for (size_t row = 0; row < test.matrix.rows; row++) {
            uint8_t *codes = (uint8_t *)matrix_row(&test.matrix, row);
            memset(codes, (uint8_t)row, stride);
            for (size_t at = 0; types[t] != WEIGHT_MXFP4 && at < stride; at += block_bytes)
                random_gguf_scales(types[t], codes + at);
        }
        for (size_t i = 0; i < COUNT_OF(batches); i++) {
            compare(&isa, &test.matrix, 256, batches[i], 1);
            compare(&isa, &test.matrix, 256, batches[i], -1);
        }
        test_matrix_free(&test);
    }
}

int main(void)
{
    static char *const names[] = {"avxvnni", "avx512"};
    int n_failed = 0;
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        const struct CMUnitTest tests[] = {
            cmocka_unit_test_prestate(test_every_height_and_batch, names[i]),
            cmocka_unit_test_prestate(test_segments_and_rows_that_outlast_a_panel, names[i]),
            cmocka_unit_test_prestate(test_extreme_codes, names[i]),
        };
        print_message("%s\n", names[i]);
        n_failed += cmocka_run_group_tests_name(names[i], tests, NULL, NULL);
    }
    return n_failed;
}
