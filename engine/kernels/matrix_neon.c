/* The matrix kernels for NEON with f32 inputs: the plain floats, and the fp8 types. */
#include "engine/kernels/fp8.h"
#include "engine/kernels/integer.h"
#include "engine/kernels/lanes_neon.h"

/* Stands for all the fp8 types, whose codes are alike. */
#define ANY_FP8 WEIGHT_FP8_TILE32
#define MIX_ROWS 4
#define MIX_GROUPS 2

INLINE size_t code_bytes(enum weight_type type)
{
    return type == WEIGHT_F32 ? 4 : type == ANY_FP8 ? 1 : 2;
}

/* Up to a group of the `count` weights from `index`, and zeros after them. Only fp8 has a factor.
 */
INLINE float32x4x2_t load_weights(enum weight_type type, const uint8_t *codes, size_t index,
                                  size_t count, float factor)
{
    uint8_t padded[LANES * sizeof(float)];
    codes += index * code_bytes(type);
    if (count < LANES) {
        memset(padded, 0, sizeof padded);
        codes = memcpy(padded, codes, count * code_bytes(type));
    }
    if (type == WEIGHT_F32)
        return (float32x4x2_t){
            {vreinterpretq_f32_u8(vld1q_u8(codes)), vreinterpretq_f32_u8(vld1q_u8(codes + 16))}};
    /* Widening copies an fp8's sign into the top bit of the exponent, which is then cleared. */
    uint16x8_t halves =
        type == ANY_FP8
            ? vreinterpretq_u16_s16(vshll_n_s8(vreinterpret_s8_u8(vld1_u8(codes)), 7)) & 0xbfff
            : vreinterpretq_u16_u8(vld1q_u8(codes));
    if (type == WEIGHT_BF16)
        return (float32x4x2_t){{vreinterpretq_f32_u32(vshll_n_u16(vget_low_u16(halves), 16)),
                                vreinterpretq_f32_u32(vshll_high_n_u16(halves, 16))}};
    float32x4_t low = widen_f16(vget_low_u16(halves));
    float32x4_t high = vcvt_high_f32_f16(vreinterpretq_f16_u16(halves));
    return type == ANY_FP8 ? (float32x4x2_t){{low * factor, high * factor}}
                           : (float32x4x2_t){{low, high}};
}

INLINE void decode(enum weight_type type, const uint8_t *codes, size_t col, size_t n_cols,
                   float factor, float *out)
{
    size_t i = 0;
    for (; i + LANES <= n_cols; i += LANES)
        store_group(out + i, load_weights(type, codes, col + i, LANES, factor));
    if (i < n_cols) {
        float rest[LANES];
        store_group(rest, load_weights(type, codes, col + i, n_cols - i, factor));
        memcpy(out + i, rest, (n_cols - i) * sizeof *out);
    }
}

static void decode_plain(const struct matrix *matrix, size_t row, size_t col, size_t n_cols,
                         float *out)
{
    const uint8_t *codes = matrix_row(matrix, row);
    if (matrix->type == WEIGHT_F32)
        decode(WEIGHT_F32, codes, col, n_cols, 1, out);
    else if (matrix->type == WEIGHT_F16)
        decode(WEIGHT_F16, codes, col, n_cols, 1, out);
    else
        decode(WEIGHT_BF16, codes, col, n_cols, 1, out);
}

static void decode_fp8(const struct matrix *matrix, size_t row, size_t col, size_t n_cols,
                       float *out)
{
    struct fp8_scales scales = fp8_scales_of(matrix);
    for (size_t i = 0; i < n_cols; i += FP8_BLOCK)
        decode(ANY_FP8, matrix_row(matrix, row), col + i, min_size(FP8_BLOCK, n_cols - i),
               fp8_factor(scales.type, fp8_scale_at(&scales, row, col + i)), out + i);
}

/* A strip's rows times up to TILE_VECTORS vectors. A short strip repeats its last row. */
struct tile {
    const uint8_t *codes[STRIP_ROWS];
    const float *inputs[TILE_VECTORS];
    float factors[STRIP_ROWS];
    float32x4x2_t sums[TILE_VECTORS][STRIP_ROWS];
};

INLINE void add_group(enum weight_type type, size_t n_vectors, struct tile *t, size_t col,
                      size_t count)
{
    float32x4x2_t inputs[TILE_VECTORS];
    EACH (v, n_vectors)
        inputs[v] = load_group(t->inputs[v] + col, count);
    EACH (r, STRIP_ROWS) {
        float32x4x2_t weights = load_weights(type, t->codes[r], col, count, t->factors[r]);
        EACH (v, n_vectors)
            add_products(&t->sums[v][r], weights, inputs[v]);
    }
}

INLINE void add_segment(enum weight_type type, size_t n_vectors, struct tile *t,
                        const struct strip *s, const struct fp8_scales *scales, uintptr_t ahead,
                        size_t col)
{
    size_t end = min_size(col + s->segment, s->n_cols);
    for (; col + LANES <= end; col += LANES) {
        uintptr_t next = ahead + col / LANES * s->ahead.step;
        prefetch(next);
        if (type == WEIGHT_F32)
            prefetch(next + CACHE_LINE);
        if (type == ANY_FP8 && col % FP8_BLOCK == 0) {
            EACH (r, STRIP_ROWS)
                t->factors[r] = fp8_factor(
                    scales->type, fp8_scale_at(scales, s->row + min_size(r, s->n_rows - 1), col));
        }
        add_group(type, n_vectors, t, col, LANES);
    }
    if (type != ANY_FP8 && col < end)
        add_group(type, n_vectors, t, col, end - col);
}

INLINE void multiply_tile(enum weight_type type, size_t n_vectors, const struct strip *s,
                          const struct fp8_scales *scales, size_t first)
{
    struct tile t = {0};
    EACH (r, STRIP_ROWS)
        t.codes[r] = matrix_row(s->weights, s->row + min_size(r, s->n_rows - 1));
    EACH (v, n_vectors)
        t.inputs[v] = (const float *)s->inputs[first + v] + s->input_col;
    size_t index = first / TILE_VECTORS;
    uintptr_t ahead = s->ahead.start + (index < s->ahead.n_tiles ? index * s->ahead.hop : 0);
    /* Only panels, which are f32, are done in parts. */
    bool resumes = type == WEIGHT_F32 && s->resume, suspends = type == WEIGHT_F32 && s->suspend;
    for (size_t col = 0, part = 0; col < s->n_cols; col += s->segment, part++) {
        EACH (v, n_vectors)
            EACH (r, STRIP_ROWS)
                t.sums[v][r] =
                    resumes ? load_group(s->resume + ((first + v) * STRIP_ROWS + r) * LANES, LANES)
                            : (float32x4x2_t){0};
        add_segment(type, n_vectors, &t, s, scales, ahead, col);
        EACH (v, n_vectors) {
            if (suspends) {
                EACH (r, STRIP_ROWS)
                    store_group(s->suspend + ((first + v) * STRIP_ROWS + r) * LANES, t.sums[v][r]);
            } else {
                store_some(s->out + part * s->segment_stride + (first + v) * s->vector_stride,
                           group_totals(t.sums[v]), s->n_rows);
            }
        }
    }
}

INLINE void multiply_strip(enum weight_type type, const struct strip *s,
                           const struct fp8_scales *scales)
{
    size_t first = 0;
    for (; first + TILE_VECTORS <= s->n_vectors; first += TILE_VECTORS)
        multiply_tile(type, TILE_VECTORS, s, scales, first);
    for (; first < s->n_vectors; first++)
        multiply_tile(type, 1, s, scales, first);
}

static void strip_f32(const struct strip *strip)
{
    multiply_strip(WEIGHT_F32, strip, NULL);
}

static void strip_f16(const struct strip *strip)
{
    multiply_strip(WEIGHT_F16, strip, NULL);
}

static void strip_bf16(const struct strip *strip)
{
    multiply_strip(WEIGHT_BF16, strip, NULL);
}

static void strip_fp8(const struct strip *strip)
{
    const struct fp8_scales scales = fp8_scales_of(strip->weights);
    multiply_strip(ANY_FP8, strip, &scales);
}

static void encode_f32(const float *values, size_t count, void *out)
{
    memcpy(out, values, count * sizeof *values);
}

static void encode_f16(const float *values, size_t count, void *out)
{
    uint8_t *codes = out;
    size_t i = 0;
    for (; i + WIDTH <= count; i += WIDTH, codes += sizeof(float16x4_t)) {
        float32x4_t x =
            vmaxq_f32(vminq_f32(vld1q_f32(values + i), splat(F16_MAX)), splat(-F16_MAX));
        vst1_u8(codes, vreinterpret_u8_f16(vcvt_f16_f32(x)));
    }
    weight_kernels_scalar[WEIGHT_F16].encode(values + i, count - i, codes);
}

INLINE void mix_tile(enum weight_type type, size_t n_rows, size_t n_groups, const struct mix *mix,
                     size_t m, size_t n)
{
    float32x4x2_t sums[MIX_ROWS][MIX_GROUPS];
    float *c = mix->c + m * mix->c_stride + n;
    EACH (r, n_rows)
        EACH (g, n_groups)
            sums[r][g] = mix->add ? load_group(c + r * mix->c_stride + g * LANES, LANES)
                                  : (float32x4x2_t){0};
    for (size_t k = 0; k < mix->k; k++) {
        size_t at = k * mix->b_stride + n;
        prefetch((uintptr_t)mix->b + at * code_bytes(type) + mix->ahead_bytes);
        EACH (g, n_groups) {
            float32x4x2_t b = load_weights(type, mix->b, at + g * LANES, LANES, 1);
            EACH (r, n_rows) {
                float32x4_t a = splat(mix->a[(m + r) * mix->a_stride + k]);
                add_products(&sums[r][g], (float32x4x2_t){{a, a}}, b);
            }
        }
    }
    EACH (r, n_rows)
        EACH (g, n_groups)
            store_group(c + r * mix->c_stride + g * LANES, sums[r][g]);
}

INLINE void mix_rows(enum weight_type type, size_t n_rows, const struct mix *mix, size_t m)
{
    size_t n = 0;
    for (; n + LANES < mix->n; n += (size_t)MIX_GROUPS * LANES)
        mix_tile(type, n_rows, MIX_GROUPS, mix, m, n);
    if (n < mix->n)
        mix_tile(type, n_rows, 1, mix, m, n);
}

INLINE void mix_all(enum weight_type type, const struct mix *mix)
{
    size_t m = 0;
    for (; m + MIX_ROWS <= mix->m; m += MIX_ROWS)
        mix_rows(type, MIX_ROWS, mix, m);
    for (; m < mix->m; m++)
        mix_rows(type, 1, mix, m);
}

static void mix_f32(const struct mix *mix)
{
    mix_all(WEIGHT_F32, mix);
}

static void mix_f16(const struct mix *mix)
{
    mix_all(WEIGHT_F16, mix);
}

const struct weight_kernels weight_kernels_neon[WEIGHT_TYPE_COUNT] = {
    [WEIGHT_F32] = {decode_plain, strip_f32, encode_f32, mix_f32, PLAIN_STRIP},
    [WEIGHT_F16] = {decode_plain, strip_f16, encode_f16, mix_f16, PLAIN_STRIP},
    [WEIGHT_BF16] = {decode_plain, strip_bf16, PLAIN_STRIP},
    FP8_KERNELS(decode_fp8, strip_fp8, .strip_vectors = FP8_STRIP_VECTORS, .strip_cols = FP8_BLOCK),
    INTEGER_KERNELS(band_neon),
};
