/* The matrix kernels in plain C: the definition that the other instruction sets reproduce. */
#include "engine/kernels/fp8.h"
#include "engine/kernels/integer.h"
#include "engine/kernels/lanes_scalar.h"

INLINE float load(enum weight_type type, const void *codes, size_t index)
{
    if (type == WEIGHT_F32) {
        float value;
        memcpy(&value, (const uint8_t *)codes + index * sizeof value, sizeof value);
        return value;
    }
    uint16_t half;
    memcpy(&half, (const uint8_t *)codes + index * sizeof half, sizeof half);
    return type == WEIGHT_F16 ? f16_to_float(half) : bf16_to_float(half);
}

INLINE void decode(enum weight_type type, const uint8_t *codes, size_t col, size_t n_cols,
                   float *out)
{
    for (size_t i = 0; i < n_cols; i++)
        out[i] = load(type, codes, col + i);
}

static void decode_f32_scalar(const struct matrix *matrix, size_t row, size_t col, size_t n_cols,
                              float *out)
{
    decode(WEIGHT_F32, matrix_row(matrix, row), col, n_cols, out);
}

static void decode_f16_scalar(const struct matrix *matrix, size_t row, size_t col, size_t n_cols,
                              float *out)
{
    decode(WEIGHT_F16, matrix_row(matrix, row), col, n_cols, out);
}

static void decode_bf16_scalar(const struct matrix *matrix, size_t row, size_t col, size_t n_cols,
                               float *out)
{
    decode(WEIGHT_BF16, matrix_row(matrix, row), col, n_cols, out);
}

INLINE void strip_f32(const struct strip *s)
{
    for (size_t v = 0; v < s->n_vectors; v++) {
        const float *x = (const float *)s->inputs[v] + s->input_col;
        for (size_t r = 0; r < s->n_rows; r++) {
            const uint8_t *codes = matrix_row(s->weights, s->row + r);
            size_t kept = (v * STRIP_ROWS + r) * LANES;
            for (size_t col = 0, part = 0; col < s->n_cols; col += s->segment, part++) {
                float lanes[LANES] = {0};
                if (s->resume)
                    memcpy(lanes, s->resume + kept, sizeof lanes);
                lanes_dot(lanes, codes + col * sizeof(float), x + col,
                          min_size(s->segment, s->n_cols - col));
                if (s->suspend)
                    memcpy(s->suspend + kept, lanes, sizeof lanes);
                else
                    s->out[part * s->segment_stride + v * s->vector_stride + r] = lanes_sum(lanes);
            }
        }
    }
}

#if defined(__x86_64__)
/* On baseline x86-64 each fmaf is a library call. The same source, compiled to use the
 * instruction, keeps --isa scalar quick enough to check a real model with. */
__attribute__((target("fma"))) static void strip_f32_inline_fma(const struct strip *strip)
{
    strip_f32(strip);
}
#endif

static void strip_f32_scalar(const struct strip *strip)
{
#if defined(__x86_64__)
    if (__builtin_cpu_supports("fma")) {
        strip_f32_inline_fma(strip);
        return;
    }
#endif
    strip_f32(strip);
}

static void encode_f32_scalar(const float *values, size_t count, void *out)
{
    memcpy(out, values, count * sizeof *values);
}

static void encode_f16_scalar(const float *values, size_t count, void *out)
{
    for (size_t i = 0; i < count; i++) {
        uint16_t half = f16_from_float(values[i]);
        memcpy((uint8_t *)out + i * sizeof half, &half, sizeof half);
    }
}

INLINE void mix_rows(enum weight_type type, const struct mix *mix)
{
    for (size_t m = 0; m < mix->m; m++) {
        float *c = mix->c + m * mix->c_stride;
        if (!mix->add)
            memset(c, 0, mix->n * sizeof *c);
        for (size_t k = 0; k < mix->k; k++) {
            float a = mix->a[m * mix->a_stride + k];
            for (size_t n = 0; n < mix->n; n++)
                c[n] = fmaf(a, load(type, mix->b, k * mix->b_stride + n), c[n]);
        }
    }
}

static void mix_f32_scalar(const struct mix *mix)
{
    mix_rows(WEIGHT_F32, mix);
}

static void mix_f16_scalar(const struct mix *mix)
{
    mix_rows(WEIGHT_F16, mix);
}

const struct weight_kernels weight_kernels_scalar[WEIGHT_TYPE_COUNT] = {
    [WEIGHT_F32] = {decode_f32_scalar, strip_f32_scalar, encode_f32_scalar, mix_f32_scalar,
                    PLAIN_STRIP},
    [WEIGHT_F16] = {decode_f16_scalar, .encode = encode_f16_scalar, .mix = mix_f16_scalar},
    [WEIGHT_BF16] = {.decode = decode_bf16_scalar},
    FP8_KERNELS(.decode = decode_fp8_scalar),
    INTEGER_KERNELS(band_scalar),
};
