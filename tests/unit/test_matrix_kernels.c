/* Matrix products, decoding and encoding, for every weight type and instruction set. */
#include "engine/kernels/constants.h"
#include "engine/kernels/workspace.h"
#include "tests/support/numbers.h"

#include <float.h>

static void multiply_one(struct compute *compute, const struct matrix *weights, const float *x,
                         size_t n_vectors, float *out, bool precise)
{
    memset(out, 0xff, n_vectors * weights->rows * sizeof *out);
    compute_products(compute, &(struct product){weights, out}, 1, x, n_vectors, precise);
}

/* Scalar, a vector at a time, is held to doubles; everything else is held to its bits. */
static void check_product(struct compute **computes, enum weight_type type, size_t rows,
                          size_t cols, size_t n_vectors, size_t margin)
{
    margin *= column_unit(type);
    size_t stride = cols + margin;
    bool precise = random_below(4) == 0;
    struct test_matrix whole = test_matrix_new(type, rows, stride, random_below(2));
    struct matrix weights = matrix_window(&whole.matrix, 0, rows, margin, cols);
    float *x = floats_new(n_vectors * cols, 1), *rounded = floats_new(cols, 0);
    float *expected = floats_new(n_vectors * rows, 0), *out = floats_new(n_vectors * rows, 0);
    for (size_t v = 0; v < n_vectors; v++) {
        multiply_one(computes[0], &weights, x + v * cols, 1, expected + v * rows, precise);
        memcpy(rounded, x + v * cols, cols * sizeof *x);
        round_as_form(input_form_for(type, precise), rounded, cols);
        for (size_t r = 0; r < rows; r++)
            assert_near(expected[v * rows + r],
                        plain_dot(whole.values + r * stride + margin, rounded, cols),
                        FLT_EPSILON *
                            (double)(cols + (input_form_for(type, precise) == INPUT_F32 ? 0 : 4)) /
                            8);
    }
    for (; *computes; computes++) {
        struct error err;
        if (random_below(2))
            assert_true(compute_reserve(*computes, n_vectors, cols, &err));
        multiply_one(*computes, &weights, x, n_vectors, out, precise);
        assert_same_floats(out, expected, n_vectors * rows);
    }
    test_matrix_free(&whole);
    floats_free(x, n_vectors * cols);
    floats_free(rounded, cols);
    floats_free(expected, n_vectors * rows);
    floats_free(out, n_vectors * rows);
}

static void test_products_agree_for_every_tail_and_batch(void **state)
{
    for (int type = 0; type <= WEIGHT_BF16; type++)
        for (size_t cols = 1; cols <= 25; cols++)
            for (size_t n_vectors = 1; n_vectors <= 30; n_vectors++)
                check_product(*state, type, 1 + random_below(10), cols, n_vectors, random_below(2));
}

static void test_block_products_agree_for_every_tail_and_batch(void **state)
{
    for (int type = WEIGHT_BF16 + 1; type < WEIGHT_TYPE_COUNT; type++) {
        for (size_t n_blocks = 1; n_blocks <= 18; n_blocks++) {
            for (size_t n_vectors = 1; n_vectors <= 8; n_vectors++) {
                size_t cols = 32 * n_blocks - (random_below(3) ? 0 : random_below(32));
                check_product(*state, type, 1 + random_below(40), cols, n_vectors, random_below(2));
            }
        }
    }
}

static void test_a_batch_may_exceed_the_reserved_scratch(void **state)
{
    (void)state;
    enum {
        COLS = 4096,
        N_VECTORS = 120
    };
    struct error err;
    struct compute *compute = compute_new(NULL, 1, &err);
    struct test_matrix weights = test_matrix_new(WEIGHT_Q8_0, 1, COLS, 0);
    float *x = floats_new(N_VECTORS * COLS, 1), in_parts[N_VECTORS], at_once[N_VECTORS];
    assert_true(compute->inputs.size < N_VECTORS * input_bytes(INPUT_INT8, COLS));
    multiply_one(compute, &weights.matrix, x, N_VECTORS, in_parts, false);
    assert_true(compute_reserve(compute, N_VECTORS, COLS, &err));
    multiply_one(compute, &weights.matrix, x, N_VECTORS, at_once, false);
    assert_same_floats(in_parts, at_once, N_VECTORS);
    floats_free(x, N_VECTORS * COLS);
    test_matrix_free(&weights);
    compute_free(compute);
}

static void test_products_agree_across_cache_blocks(void **state)
{
    for (int type = 0; type < WEIGHT_TYPE_COUNT; type++) {
        check_product(*state, type, 7, PANEL_COLS, BLOCK_VECTORS + 1, 0);
        check_product(*state, type, 19, PANEL_COLS + 1, BLOCK_VECTORS, 3);
        check_product(*state, type, 9, 2 * PANEL_COLS + 13, 2 * BLOCK_VECTORS + 5, 0);
        check_product(*state, type, (type > WEIGHT_BF16 ? 2 : 9) * BLOCK_ROWS + 3, PANEL_COLS + 9,
                      26, 0);
    }
}

static void test_lane_order_is_the_documented_one(void **state)
{
    /* 2^24 + 1 rounds back to 2^24, so a sum shows which ones met it alone. Lane 0 loses column 8,
     * lane 1 is lost to lane 0, and lanes 2 and 3, and 4 to 7, arrive already added. */
    const float row[9] = {0x1p24F, 1, 1, 1, 1, 1, 1, 1, 1}, ones[9] = {1, 1, 1, 1, 1, 1, 1, 1, 1};
    struct matrix weights = matrix_view(WEIGHT_F32, 1, 9, row, NULL);
    for (struct compute **compute = *state; *compute; compute++) {
        float out;
        multiply_one(*compute, &weights, ones, 1, &out, false);
        assert_true(out == 0x1p24F + 6);
    }
}

static void test_denormals_survive_in_every_thread(void **state)
{
    float column[4096], out[COUNT_OF(column)];
    const float x = 0x1p-5F;
    for (size_t i = 0; i < COUNT_OF(column); i++)
        column[i] = 0x1p-140F;
    struct matrix weights = matrix_view(WEIGHT_F32, COUNT_OF(column), 1, column, NULL);
    for (struct compute **compute = *state; *compute; compute++) {
        multiply_one(*compute, &weights, &x, 1, out, false);
        for (size_t i = 0; i < COUNT_OF(column); i++)
            assert_memory_equal(&out[i], &(uint32_t){1 << 4}, sizeof(float));
    }
}

static void test_products_in_one_pass_equal_separate_ones(void **state)
{
    enum {
        COLS = 40,
        N_VECTORS = 5,
        ROWS = 150
    };
    struct test_matrix matrices[WEIGHT_TYPE_COUNT];
    struct product products[WEIGHT_TYPE_COUNT];
    float together[WEIGHT_TYPE_COUNT][N_VECTORS * ROWS], alone[N_VECTORS * ROWS];
    float *x = floats_new(N_VECTORS * COLS, 1);
    for (int type = 0; type < WEIGHT_TYPE_COUNT; type++) {
        matrices[type] = test_matrix_new(type, ROWS / (1 + type), COLS, 0);
        products[type] = (struct product){&matrices[type].matrix, together[type]};
    }
    for (struct compute **compute = *state; *compute; compute++) {
        memset(together, 0, sizeof together);
        compute_products(*compute, products, WEIGHT_TYPE_COUNT, x, N_VECTORS, false);
        for (int type = 0; type < WEIGHT_TYPE_COUNT; type++) {
            multiply_one(*compute, products[type].weights, x, N_VECTORS, alone, false);
            assert_same_floats(together[type], alone, N_VECTORS * products[type].weights->rows);
        }
    }
    for (int type = 0; type < WEIGHT_TYPE_COUNT; type++)
        test_matrix_free(&matrices[type]);
    floats_free(x, N_VECTORS * COLS);
}

static void test_every_16_bit_code_decodes_exactly(void **state)
{
    static uint16_t codes[1 << 16];
    static float expected[COUNT_OF(codes)], out[COUNT_OF(codes)];
    for (int type = WEIGHT_F16; type <= WEIGHT_BF16; type++) {
        for (unsigned code = 0; code < COUNT_OF(codes); code++) {
            codes[code] = (uint16_t)code;
            expected[code] = (float)code_value(code, type == WEIGHT_F16 ? 10 : 7);
        }
        struct matrix matrix = matrix_view(type, 2, COUNT_OF(codes) / 2, codes, NULL);
        for (struct compute **compute = *state; *compute; compute++) {
            memset(out, 0, sizeof out);
            compute_decode_row(*compute, &matrix, 0, out);
            compute_decode_row(*compute, &matrix, 1, out + matrix.cols);
            assert_same_floats(out, expected, COUNT_OF(codes));
        }
    }
}

static void test_f16_rounds_to_even_and_saturates(void **state)
{
    for (struct compute **compute = *state; *compute; compute++) {
        const struct weight_kernels *f16 = &(*compute)->isa->weights[WEIGHT_F16];
        for (uint16_t code = 0; code_value(code, 10) < F16_MAX; code++) {
            float value = (float)code_value(code, 10);
            float tie = (value + (float)code_value(code + 1U, 10)) / 2;
            float values[] = {value, -value, nextafterf(tie, 0), tie, nextafterf(tie, INFINITY)};
            uint16_t expected[] = {code, code | 0x8000, code, code + code % 2, code + 1}, out[5];
            f16->encode(values, 5, out);
            assert_memory_equal(out, expected, sizeof out);
        }
        uint16_t out[5];
        f16->encode((const float[]){65520, -1e30F, INFINITY, 1e-45F, NAN}, 5, out);
        assert_memory_equal(out, ((uint16_t[]){0x7bff, 0xfbff, 0x7bff, 0}), 4 * sizeof *out);
        assert_true(isnan(code_value(out[4], 10)));
    }
}

static void check_mix(struct compute **computes, enum weight_type type, size_t m, size_t n)
{
    size_t k = 1 + random_below(20);
    struct test_matrix b = test_matrix_new(type, k, n, 0);
    float *a = floats_new(m * k, 1), *before = floats_new(m * n, 1);
    float *expected = floats_new(m * n, 0), *c = floats_new(m * n, 0);
    struct mix mix = {a, b.matrix.planes[PLANE_CODES], c, m, n, k, k, n, n, random_below(2), 4096};
    for (size_t i = 0; i < m * n; i++) {
        expected[i] = mix.add ? before[i] : 0;
        for (size_t j = 0; j < k; j++)
            expected[i] = fmaf(a[i / n * k + j], b.values[j * n + i % n], expected[i]);
    }
    for (; *computes; computes++) {
        memcpy(c, before, m * n * sizeof *c);
        (*computes)->isa->weights[type].mix(&mix);
        assert_same_floats(c, expected, m * n);
    }
    test_matrix_free(&b);
    floats_free(a, m * k);
    floats_free(before, m * n);
    floats_free(expected, m * n);
    floats_free(c, m * n);
}

static void test_mixes_agree_for_every_tile(void **state)
{
    for (int type = WEIGHT_F32; type <= WEIGHT_F16; type++)
        for (size_t m = 1; m <= 13; m++)
            for (size_t n = LANES; n <= 10 * LANES; n += LANES)
                check_mix(*state, type, m, n);
}

static void test_bad_settings_are_refused_with_the_choices(void **state)
{
    struct compute **computes = *state;
    struct error err;
    assert_null(compute_new("mmx", 1, &err));
    assert_int_equal(err.kind, ERROR_USAGE);
    assert_non_null(strstr(err.message, "'mmx'; use one of: auto, scalar"));
    assert_null(compute_new(NULL, POOL_MAX_THREADS + 1, &err));
    assert_int_equal(err.kind, ERROR_USAGE);
    assert_false(compute_reserve(computes[0], SIZE_MAX / 2, 1024, &err));
    assert_int_equal(err.kind, ERROR_NO_MEMORY);
    while (computes[1])
        computes++;
    assert_string_equal(isa_find("auto", &err)->name, compute_isa(*computes));
}

/* An argument is a pattern for the tests to leave out. */
int main(int argc, char **argv)
{
    if (argc > 1)
        cmocka_set_skip_filter(argv[1]);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_products_agree_for_every_tail_and_batch),
        cmocka_unit_test(test_block_products_agree_for_every_tail_and_batch),
        cmocka_unit_test(test_a_batch_may_exceed_the_reserved_scratch),
        cmocka_unit_test(test_products_agree_across_cache_blocks),
        cmocka_unit_test(test_lane_order_is_the_documented_one),
        cmocka_unit_test(test_denormals_survive_in_every_thread),
        cmocka_unit_test(test_products_in_one_pass_equal_separate_ones),
        cmocka_unit_test(test_every_16_bit_code_decodes_exactly),
        cmocka_unit_test(test_f16_rounds_to_even_and_saturates),
        cmocka_unit_test(test_mixes_agree_for_every_tile),
        cmocka_unit_test(test_bad_settings_are_refused_with_the_choices),
    };
    return cmocka_run_group_tests(tests, computes_setup, computes_teardown);
}
