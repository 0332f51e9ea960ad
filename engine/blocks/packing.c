/* A packed vector is its codes, then its scales, then its bf16 tail. */
#include "engine/blocks/packing.h"

#include "engine/kernels/minifloat.h"

static const struct form {
    enum weight_type type; /* whose planes it shares */
    size_t block;          /* the values that are scaled together */
    size_t scale_run;      /* the values for which a scale is stored */
    float largest_code, least_peak;
} forms[] = {
    [PACKING_F32] = {WEIGHT_F32, 0, 0, 0, 0},
    [PACKING_FP8] = {WEIGHT_FP8_ROW32, 32, 32, E4M3_MAX, 1e-4F},
    [PACKING_FP8_WIDE] = {WEIGHT_FP8_ROW32, 64, 32, E4M3_MAX, 1e-4F},
    [PACKING_FP4] = {WEIGHT_MXFP4, 32, 32, E2M1_MAX, E2M1_MAX * 0x1p-126F},
    [PACKING_FP4_FINE] = {WEIGHT_MXFP4, 16, 16, E2M1_MAX, E2M1_MAX * 0x1p-9F},
};

struct parts {
    size_t n_coded, scales_at, tail_at;
};

static struct parts parts_of(const struct packing *packing)
{
    const struct form *form = &forms[packing->kind];
    size_t n_coded = packing->width - packing->n_bf16;
    size_t scales_at = plane_row_bytes(form->type, PLANE_CODES, n_coded);
    size_t n_scales = form->scale_run ? divide_up(n_coded, form->scale_run) : 0;
    return (struct parts){n_coded, scales_at, scales_at + n_scales};
}

size_t packing_bytes(const struct packing *packing)
{
    return parts_of(packing).tail_at + packing->n_bf16 * sizeof(uint16_t);
}

static float scale_value(enum packing_kind kind, uint8_t code)
{
    return kind == PACKING_FP4_FINE ? e4m3_to_float(code) : e8m0_to_float(code);
}

static void encode_block(enum packing_kind kind, const float *values, size_t first, size_t end,
                         uint8_t *codes, uint8_t *scales)
{
    const struct form *form = &forms[kind];
    float peak = form->least_peak;
    for (size_t i = first; i < end; i++)
        peak = fabsf(values[i]) > peak ? fabsf(values[i]) : peak;
    float wanted = peak / form->largest_code;
    bool fine = kind == PACKING_FP4_FINE;
    uint8_t scale_code = fine ? e4m3_from_float(wanted) : e8m0_at_least(wanted);
    float scale = scale_value(kind, scale_code);
    for (size_t i = first; i < end; i += form->scale_run)
        scales[i / form->scale_run] = scale_code;
    for (size_t i = first; i < end; i++) {
        if (form->type == WEIGHT_MXFP4)
            codes[i / 2] |= (uint8_t)(e2m1_from_float(values[i] / scale) << i % 2 * 4);
        else
            codes[i] = e4m3_from_float(values[i] / scale);
    }
}

static uint16_t nearest_bf16(float value)
{
    uint32_t bits = float_bits(isnan(value) ? NAN : value);
    return (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

void packing_encode(const struct packing *packing, const float *values, uint8_t *out)
{
    struct parts parts = parts_of(packing);
    size_t block = forms[packing->kind].block;
    if (packing->kind == PACKING_F32) {
        memcpy(out, values, parts.scales_at);
    } else {
        memset(out, 0, parts.scales_at);
        for (size_t first = 0; first < parts.n_coded; first += block)
            encode_block(packing->kind, values, first, min_size(first + block, parts.n_coded), out,
                         out + parts.scales_at);
    }
    for (size_t i = 0; i < packing->n_bf16; i++) {
        uint16_t code = nearest_bf16(values[parts.n_coded + i]);
        memcpy(out + parts.tail_at + i * sizeof code, &code, sizeof code);
    }
}

#define WITH_EACH_SIZE(sign, high)                                                                 \
    {(sign)*0.0F, high}, {(sign)*0.5F, high}, {(sign)*1.0F, high}, {(sign)*1.5F, high},            \
        {(sign)*2.0F, high}, {(sign)*3.0F, high}, {(sign)*4.0F, high},                             \
    {                                                                                              \
        (sign) * 6.0F, high                                                                        \
    }
#define WITH_EACH_LOW(high) WITH_EACH_SIZE(1, high), WITH_EACH_SIZE(-1, high)
#define HIGH_SIZES(sign)                                                                           \
    WITH_EACH_LOW((sign)*0.0F), WITH_EACH_LOW((sign)*0.5F), WITH_EACH_LOW((sign)*1.0F),            \
        WITH_EACH_LOW((sign)*1.5F), WITH_EACH_LOW((sign)*2.0F), WITH_EACH_LOW((sign)*3.0F),        \
        WITH_EACH_LOW((sign)*4.0F), WITH_EACH_LOW((sign)*6.0F)

/* The two E2M1 values in each byte. The indexer unpacks every key for every token. */
static const float fp4_pairs[256][2] = {HIGH_SIZES(1), HIGH_SIZES(-1)};

static void decode_fp4(enum packing_kind kind, const uint8_t *restrict codes,
                       const uint8_t *restrict scales, size_t count, float *restrict out)
{
    size_t block = forms[kind].block;
    for (size_t first = 0; first < count; first += block, scales++) {
        float scale = scale_value(kind, *scales);
        size_t i = first, end = min_size(first + block, count);
        /* Four at a time fill a register of any CPU. */
        for (; i + 4 <= end; i += 4) {
            const float *low = fp4_pairs[codes[i / 2]], *high = fp4_pairs[codes[i / 2 + 1]];
            const float values[4] = {low[0], low[1], high[0], high[1]};
            for (size_t k = 0; k < 4; k++)
                out[i + k] = values[k] * scale;
        }
        for (; i < end; i++)
            out[i] = fp4_pairs[codes[i / 2]][i % 2] * scale;
    }
}

void packing_decode(const struct compute *compute, const struct packing *packing,
                    const uint8_t *bytes, float *out)
{
    struct parts parts = parts_of(packing);
    const uint8_t *scales = bytes + parts.scales_at;
    if (forms[packing->kind].type == WEIGHT_MXFP4) {
        decode_fp4(packing->kind, bytes, scales, parts.n_coded, out);
    } else {
        struct matrix row = matrix_view(forms[packing->kind].type, 1, parts.n_coded, bytes, scales);
        compute_decode_row(compute, &row, 0, out);
    }
    if (packing->n_bf16 > 0) {
        struct matrix tail =
            matrix_view(WEIGHT_BF16, 1, packing->n_bf16, bytes + parts.tail_at, NULL);
        compute_decode_row(compute, &tail, 0, out + parts.n_coded);
    }
}

void packing_round(const struct compute *compute, const struct packing *packing, float *values)
{
    uint8_t bytes[PACKING_MAX_WIDTH * sizeof(float)];
    packing_encode(packing, values, bytes);
    packing_decode(compute, packing, bytes, values);
}

void packing_spread_outliers(float *values, size_t width)
{
    size_t run = width & -width;
    for (size_t half = 1; half < run; half *= 2)
        for (size_t first = 0; first < width; first += 2 * half)
            for (size_t i = first; i < first + half; i++) {
                float sum = values[i] + values[i + half];
                values[i + half] = values[i] - values[i + half];
                values[i] = sum;
            }
    float scale = 1 / sqrtf((float)run);
    for (size_t i = 0; i < width; i++)
        values[i] *= scale;
}
