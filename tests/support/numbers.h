/* Seeded numbers, fenced memory and plain references for the tests of the arithmetic. */
#pragma once

#include "engine/kernels/compute.h"
#include "engine/kernels/integer.h"

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cmocka.h>

/* Uniform from -1 to 1. */
static inline float random_float(void)
{
    return (float)(2 * drand48() - 1);
}

static inline size_t random_below(size_t limit)
{
    return (size_t)(drand48() * (double)limit);
}

static inline size_t whole_pages(size_t size)
{
    return round_up(size, (size_t)sysconf(_SC_PAGESIZE));
}

/* Zeroed bytes that end at a page which faults. Unlike a sanitizer, that also catches masked loads
 * and stores; and odd sizes give odd alignments. */
static inline void *fenced_new(size_t size)
{
    uint8_t *pages = mmap(NULL, whole_pages(size) + whole_pages(1), PROT_READ | PROT_WRITE,
                          MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_true(pages != MAP_FAILED);
    assert_int_equal(mprotect(pages + whole_pages(size), whole_pages(1), PROT_NONE), 0);
    return pages + whole_pages(size) - size;
}

static inline void fenced_free(const void *bytes, size_t size)
{
    uint8_t *pages = (uint8_t *)bytes + size - whole_pages(size);
    assert_int_equal(munmap(pages, whole_pages(size) + whole_pages(1)), 0);
}

/* Fenced floats, uniform from -scale to scale. */
static inline float *floats_new(size_t count, float scale)
{
    float *values = fenced_new(count * sizeof *values);
    for (size_t i = 0; i < count; i++)
        values[i] = random_float() * scale;
    return values;
}

static inline void floats_free(const float *values, size_t count)
{
    fenced_free(values, count * sizeof *values);
}

/* The value of a 16-bit float's code, from IEEE 754's definition. */
static inline double code_value(unsigned code, int fraction_bits)
{
    int all_ones = (1 << (15 - fraction_bits)) - 1, bias = all_ones / 2;
    int exponent = (int)(code & 0x7fff) >> fraction_bits;
    double fraction = ldexp(code & ((1U << fraction_bits) - 1), -fraction_bits);
    double size = exponent ? ldexp(1 + fraction, exponent - bias) : ldexp(fraction, 1 - bias);
    if (exponent == all_ones)
        size = fraction > 0 ? NAN : INFINITY;
    return code & 0x8000 ? -size : size;
}

/* Writes one random weight below 1/4 in size, and returns its value. */
static inline float random_weight(enum weight_type type, uint8_t *at)
{
    if (type == WEIGHT_F32) {
        float value = random_float() / 4;
        memcpy(at, &value, sizeof value);
        return value;
    }
    size_t size = type == WEIGHT_F16 ? random_below(0x3400) : 0x3a00 + random_below(0x480);
    uint16_t code = (uint16_t)(size | random_below(2) << 15);
    memcpy(at, &code, sizeof code);
    return (float)code_value(code, type == WEIGHT_F16 ? 10 : 7);
}

struct test_matrix {
    struct matrix matrix;
    float *values; /* [rows][cols] */
    size_t slack;  /* bytes between the codes and their fence */
};

/* Writes a random scale, from half of `most` up to it, with any sign that the type allows. */
static inline void random_scale(enum scale_type type, float most, uint8_t *at)
{
    float scale = most * (0.75F + random_float() / 4) * (random_below(2) ? 1.0F : -1.0F);
    uint16_t half =
        type == SCALE_BF16 ? (uint16_t)(float_bits(scale) >> 16) : f16_from_float(scale);
    if (type == SCALE_E8M0)
        *at = (uint8_t)(e8m0_at_least(most) - random_below(3));
    else if (type == SCALE_F32)
        memcpy(at, &scale, sizeof scale);
    else
        memcpy(at, &half, sizeof half);
}

/* Random bytes, under scales that keep the weights below 1/4 in size. */
static inline void random_gguf_scales(enum weight_type type, uint8_t *block)
{
    /* Where a block's f16s are, and sizes for them that keep the weights below 1/4. */
    static const struct {
        size_t at;
        float scale, min;
    } types[WEIGHT_TYPE_COUNT] = {
        [WEIGHT_Q8_0] = {0, 0x1p-9F},
        [WEIGHT_Q4_0] = {0, 0x1p-5F},
        [WEIGHT_Q5_0] = {0, 0x1p-6F},
        [WEIGHT_Q5_1] = {0, 0x1p-8F, 0x1p-4F},
        [WEIGHT_IQ4_NL] = {0, 0x1p-9F},
        [WEIGHT_Q2_K] = {80, 0x1p-9F, 0x1p-8F},
        [WEIGHT_Q3_K] = {108, 0x1p-9F},
        [WEIGHT_Q4_K] = {0, 0x1p-13F, 0x1p-10F},
        [WEIGHT_Q5_K] = {0, 0x1p-14F, 0x1p-10F},
        [WEIGHT_Q6_K] = {208, 0x1p-14F},
        [WEIGHT_IQ4_XS] = {0, 0x1p-14F},
        [WEIGHT_IQ3_S] = {0, 0x1p-11F},
        [WEIGHT_IQ3_XXS] = {0, 0x1p-11F},
        [WEIGHT_IQ2_S] = {0, 0x1p-10F},
        [WEIGHT_IQ2_XS] = {0, 0x1p-10F},
        [WEIGHT_IQ2_XXS] = {0, 0x1p-10F},
        [WEIGHT_IQ1_S] = {0, 0x1p-7F},
    };
    if (type == WEIGHT_GGUF_MXFP4)
        random_scale(SCALE_E8M0, 0x1p-5F, block);
    else if (type == WEIGHT_IQ1_M) /* The top of the last byte is the top of its scale. */
        block[55] = (uint8_t)((block[55] & 0x8f) | 0x10);
    else
        random_scale(SCALE_NONE, types[type].scale, block + types[type].at);
    if (types[type].min != 0)
        random_scale(SCALE_NONE, types[type].min, block + types[type].at + 2);
}

static inline void random_blocks(const struct matrix *matrix, uint8_t *codes, uint8_t *scales)
{
    const struct weight_format *format = weight_format(matrix->type);
    size_t n_codes = matrix->rows * matrix->strides[PLANE_CODES];
    size_t n_scales = matrix_bytes(matrix->type, matrix->rows, matrix->cols) - n_codes;
    for (size_t i = 0; i < n_codes; i++)
        codes[i] = (uint8_t)lrand48();
    for (size_t i = 0; scales && i < n_scales; i += format->planes[PLANE_SCALES].block_bytes)
        random_scale(format->scale, matrix->type == WEIGHT_MXFP4 ? 0x1p-5F : 0x1p-11F, scales + i);
    for (size_t i = 0; !n_scales && i < n_codes; i += format->planes[PLANE_CODES].block_bytes)
        random_gguf_scales(matrix->type, codes + i);
}

/* The values of types above bf16 are the scalar kernel's, which a suite of their own checks. */
static inline struct test_matrix test_matrix_new(enum weight_type type, size_t rows, size_t cols,
                                                 size_t slack)
{
    size_t code_bytes = rows * plane_row_bytes(type, PLANE_CODES, cols);
    size_t scale_bytes = matrix_bytes(type, rows, cols) - code_bytes;
    uint8_t *codes = fenced_new(code_bytes + slack);
    uint8_t *scales = scale_bytes ? fenced_new(scale_bytes) : NULL;
    float *values = fenced_new(rows * cols * sizeof *values);
    struct matrix matrix = matrix_view(type, rows, cols, codes, scales);
    if (type > WEIGHT_BF16) {
        random_blocks(&matrix, codes, scales);
        for (size_t row = 0; row < rows; row++)
            weight_kernels_scalar[type].decode(&matrix, row, 0, cols, values + row * cols);
    } else {
        for (size_t i = 0; i < rows * cols; i++)
            values[i] = random_weight(type, codes + i * matrix_bytes(type, 1, 1));
    }
    return (struct test_matrix){matrix, values, slack};
}

/* The columns at whose multiples a matrix of this type can be cut. */
static inline size_t column_unit(enum weight_type type)
{
    const struct plane_format *planes = weight_format(type)->planes;
    return max_size(planes[PLANE_CODES].block_cols, planes[PLANE_SCALES].block_cols);
}

/* Replaces values by the ones that a form keeps of them. */
static inline void round_as_form(enum input_form form, float *values, size_t count)
{
    for (size_t first = 0; form != INPUT_F32 && first < count; first += 32) {
        size_t end = min_size(first + 32, count);
        float largest = 0;
        for (size_t i = first; i < end; i++)
            largest = fmaxf(largest, fabsf(values[i]));
        for (size_t i = first; largest > 0 && i < end; i++)
            values[i] = rintf(values[i] * (127 / largest)) * (largest / 127);
    }
}

static inline void test_matrix_free(const struct test_matrix *test)
{
    const struct matrix *m = &test->matrix;
    size_t code_bytes = m->rows * m->strides[PLANE_CODES];
    fenced_free(m->planes[PLANE_CODES], code_bytes + test->slack);
    if (m->planes[PLANE_SCALES])
        fenced_free(m->planes[PLANE_SCALES], matrix_bytes(m->type, m->rows, m->cols) - code_bytes);
    floats_free(test->values, m->rows * m->cols);
}

static inline double plain_dot(const float *a, const float *b, size_t count)
{
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += (double)a[i] * b[i];
    return sum;
}

static inline void assert_near(double actual, double expected, double tolerance)
{
    if (!(fabs(actual - expected) <= tolerance))
        fail_msg("%.17g is not within %g of %.17g", actual, tolerance, expected);
}

/* The same bits, except that any NaN equals any other. */
static inline void assert_same_floats(const float *actual, const float *expected, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        bool same = actual[i] == expected[i] && !signbit(actual[i]) == !signbit(expected[i]);
        if (!same && !(isnan(actual[i]) && isnan(expected[i])))
            fail_msg("value %zu of %zu is %a, not %a", i, count, actual[i], expected[i]);
    }
}

/* Each instruction set that this CPU has, with one thread and with three. The first is scalar with
 * one thread, and a NULL follows the last. A suite's `*state`, between these two fixtures. */
static inline int computes_setup(void **state)
{
    static struct compute *computes[16];
    struct error err;
    size_t count = 0;
    for (size_t i = 0; isa_at(i); i++) {
        if (!isa_at(i)->supported()) {
            print_message("SKIPPED: this CPU cannot run the %s kernels\n", isa_at(i)->name);
            continue;
        }
        for (size_t n_threads = 1; n_threads <= 3; n_threads += 2) {
            computes[count] = compute_new(isa_at(i)->name, n_threads, &err);
            if (!computes[count++])
                return -1;
        }
    }
    *state = computes;
    srand48(1);
    return 0;
}

static inline int computes_teardown(void **state)
{
    for (struct compute **compute = *state; *compute; compute++)
        compute_free(*compute);
    return 0;
}
