/* Codes are handled eight at a time, as the bytes of a 64-bit word. */
#include "engine/kernels/unpack.h"

#include "engine/kernels/codebooks.h"
#include "engine/kernels/minifloat.h"

#define EACH_BYTE(value) (UINT64_C(0x0101010101010101) * (value))
#define EACH_BLOCK(b) _Pragma("GCC unroll 8") for (size_t b = 0; (b) < SUPER_BLOCKS; (b)++)
#define EACH_EIGHT(i) _Pragma("GCC unroll 4") for (size_t i = 0; (i) < BLOCK_COLS / 8; (i)++)

static inline uint64_t load(const void *bytes, size_t size)
{
    uint64_t value = 0;
    memcpy(&value, bytes, size);
    return value;
}

static inline float load_f16(const uint8_t bytes[2])
{
    return f16_to_float((uint16_t)load(bytes, 2));
}

/* A field of each of the `i`th eight bytes. */
static inline uint64_t fields(const uint8_t *bytes, size_t i, size_t shift, unsigned mask)
{
    return load(bytes + 8 * i, 8) >> shift & EACH_BYTE(mask);
}

static inline uint64_t nibble_codes(const nibbles codes, size_t i)
{
    return fields(codes, i % 2, i / 2 * 4, 15);
}

/* Stores bytes below 128, each less `offset`. No borrow crosses from one to the next. */
static inline void put(struct unpacked_row *out, size_t b, size_t i, uint64_t bytes,
                       unsigned offset)
{
    bytes = (bytes + EACH_BYTE(128 - offset)) ^ EACH_BYTE(128);
    memcpy(out->codes[b] + 8 * i, &bytes, 8);
}

/* Stores a codebook's point, which has no zero, negated where `signs` has ones. */
static inline void put_signed(struct unpacked_row *out, size_t b, size_t i, uint64_t point,
                              uint64_t signs)
{
    point = (point ^ signs) + (signs & EACH_BYTE(1));
    memcpy(out->codes[b] + 8 * i, &point, 8);
}

static inline void put_looked_up(int8_t *out, const nibbles codes, const int8_t values[16])
{
    for (size_t j = 0; j < BLOCK_COLS / 2; j++) {
        out[j] = values[codes[j] & 15];
        out[j + BLOCK_COLS / 2] = values[codes[j] >> 4];
    }
}

static inline int odd(uint64_t factor)
{
    return (int)(2 * factor + 1);
}

static inline void set_halves(struct unpacked_row *out, size_t b, float scale, int first,
                              int second)
{
    out->scales[b] = scale;
    out->factors[b][0] = (int16_t)first;
    out->factors[b][1] = (int16_t)second;
}

static const int8_t e2m1_doubled[16] = {E2M1_DOUBLED}, iq4_values[16] = {IQ4_VALUES};

/* Halved, 255 is a number like the rest, which is how GGUF reads it. */
static float halved_e8m0(uint8_t code)
{
    return code ? e8m0_to_float(code - 1) : 0x1p-128F;
}

/* ---- Types that store one block at a time, which becomes block `b`. ---- */

static void unpack_mxfp4(const void *stored, size_t b, struct unpacked_row *out)
{
    const uint8_t *codes = stored;
    for (size_t j = 0; j < BLOCK_COLS / 2; j++) {
        out->codes[b][2 * j] = e2m1_doubled[codes[j] & 15];
        out->codes[b][2 * j + 1] = e2m1_doubled[codes[j] >> 4];
    }
}

static void unpack_gguf_mxfp4(const void *stored, size_t b, struct unpacked_row *out)
{
    const struct block_mxfp4 *in = stored;
    put_looked_up(out->codes[b], in->codes, e2m1_doubled);
    out->scales[b] = halved_e8m0(in->exponent);
}

static void unpack_q8_0(const void *stored, size_t b, struct unpacked_row *out)
{
    const struct block_q8_0 *in = stored;
    memcpy(out->codes[b], in->codes, BLOCK_COLS);
    out->scales[b] = load_f16(in->scale);
}

static void unpack_q4_0(const void *stored, size_t b, struct unpacked_row *out)
{
    const struct block_q4_0 *in = stored;
    EACH_EIGHT (i)
        put(out, b, i, nibble_codes(in->codes, i), 8);
    out->scales[b] = load_f16(in->scale);
}

static void unpack_iq4_nl(const void *stored, size_t b, struct unpacked_row *out)
{
    const struct block_q4_0 *in = stored;
    put_looked_up(out->codes[b], in->codes, iq4_values);
    out->scales[b] = load_f16(in->scale);
}

static inline uint64_t five_bit_codes(const nibbles codes, const uint8_t fifth_bits[4], size_t i)
{
    return nibble_codes(codes, i) | (codebooks.signs[fifth_bits[i]] & EACH_BYTE(16));
}

static void unpack_q5_0(const void *stored, size_t b, struct unpacked_row *out)
{
    const struct block_q5_0 *in = stored;
    EACH_EIGHT (i)
        put(out, b, i, five_bit_codes(in->codes, in->fifth_bits, i), 16);
    out->scales[b] = load_f16(in->scale);
}

static void unpack_q5_1(const void *stored, size_t b, struct unpacked_row *out)
{
    const struct block_q5_1 *in = stored;
    EACH_EIGHT (i)
        put(out, b, i, five_bit_codes(in->codes, in->fifth_bits, i), 0);
    out->scales[b] = load_f16(in->scale);
    out->mins[b] = -load_f16(in->offset);
}

/* ---- Types that store eight. ---- */

static void unpack_q2_k(const void *stored, struct unpacked_row *out)
{
    const struct block_q2_k *in = stored;
    float scale = load_f16(in->scale), min = load_f16(in->min);
    EACH_BLOCK (b) {
        EACH_EIGHT (i)
            put(out, b, i, fields(in->codes[b / 4], i, b % 4 * 2, 3), 0);
        set_halves(out, b, scale, in->factors[2 * b] & 15, in->factors[2 * b + 1] & 15);
        out->mins[b] = min;
        out->min_factors[b][0] = (int16_t)(in->factors[2 * b] >> 4);
        out->min_factors[b][1] = (int16_t)(in->factors[2 * b + 1] >> 4);
    }
}

static inline int q3_k_factor(const uint8_t factors[12], size_t i)
{
    return ((factors[i % 8] >> i / 8 * 4 & 15) | (factors[8 + i % 4] >> i / 4 * 2 & 3) << 4) - 32;
}

static void unpack_q3_k(const void *stored, struct unpacked_row *out)
{
    const struct block_q3_k *in = stored;
    float scale = load_f16(in->scale);
    EACH_BLOCK (b) {
        EACH_EIGHT (i)
            put(out, b, i,
                fields(in->codes[b / 4], i, b % 4 * 2, 3) | fields(in->third_bits, i, b, 1) << 2,
                4);
        set_halves(out, b, scale, q3_k_factor(in->factors, 2 * b),
                   q3_k_factor(in->factors, 2 * b + 1));
    }
}

static void unpack_head_k(const struct head_k *head, struct unpacked_row *out)
{
    float scale = load_f16(head->scale), min = load_f16(head->min);
    EACH_BLOCK (b) {
        const uint8_t *at = head->factors + b % 4;
        out->scales[b] = scale * (float)(b < 4 ? at[0] & 63 : at[0] >> 6 << 4 | (at[8] & 15));
        out->mins[b] = min * (float)(b < 4 ? at[4] & 63 : at[4] >> 6 << 4 | at[8] >> 4);
    }
}

static void unpack_q4_k(const void *stored, struct unpacked_row *out)
{
    const struct block_q4_k *in = stored;
    unpack_head_k(&in->head, out);
    EACH_BLOCK (b)
        EACH_EIGHT (i)
            put(out, b, i, fields(in->codes[b / 2], i, b % 2 * 4, 15), 0);
}

static void unpack_q5_k(const void *stored, struct unpacked_row *out)
{
    const struct block_q5_k *in = stored;
    unpack_head_k(&in->head, out);
    EACH_BLOCK (b)
        EACH_EIGHT (i)
            put(out, b, i,
                fields(in->codes[b / 2], i, b % 2 * 4, 15) | fields(in->fifth_bits, i, b, 1) << 4,
                0);
}

static void unpack_q6_k(const void *stored, struct unpacked_row *out)
{
    const struct block_q6_k *in = stored;
    float scale = load_f16(in->scale);
    EACH_BLOCK (b) {
        EACH_EIGHT (i)
            put(out, b, i,
                fields(in->low_bits[b / 4][b % 2], i, b % 4 / 2 * 4, 15) |
                    fields(in->high_bits[b / 4], i, b % 4 * 2, 3) << 4,
                32);
        set_halves(out, b, scale, in->factors[2 * b], in->factors[2 * b + 1]);
    }
}

static void unpack_iq4_xs(const void *stored, struct unpacked_row *out)
{
    const struct block_iq4_xs *in = stored;
    float scale = load_f16(in->scale);
    uint64_t low = load(in->low_factors, 4), high = load(in->high_factors, 2);
    for (size_t b = 0; b < SUPER_BLOCKS; b++) {
        put_looked_up(out->codes[b], in->codes[b], iq4_values);
        out->scales[b] =
            scale * (float)((int)((low >> 4 * b & 15) | (high >> 2 * b & 3) << 4) - 32);
    }
}

static void unpack_iq2_xxs(const void *stored, struct unpacked_row *out)
{
    const struct block_iq2_xxs *in = stored;
    float scale = load_f16(in->scale) / 8;
    EACH_BLOCK (b) {
        uint64_t word = load(in->blocks[b].word, 4);
        EACH_EIGHT (i)
            put_signed(out, b, i, codebooks.iq2_xxs[in->blocks[b].points[i]],
                       codebooks.even_signs[word >> 7 * i & 127]);
        out->scales[b] = scale * (float)odd(word >> 28);
    }
}

static void unpack_iq2_xs(const void *stored, struct unpacked_row *out)
{
    const struct block_iq2_xs *in = stored;
    float scale = load_f16(in->scale) / 8;
    EACH_BLOCK (b) {
        EACH_EIGHT (i) {
            uint64_t point = load(in->points[4 * b + i], 2);
            put_signed(out, b, i, codebooks.iq2_xs[point & 511], codebooks.even_signs[point >> 9]);
        }
        set_halves(out, b, scale, odd(in->factors[b] & 15), odd(in->factors[b] >> 4));
    }
}

static void unpack_iq2_s(const void *stored, struct unpacked_row *out)
{
    const struct block_iq2_s *in = stored;
    float scale = load_f16(in->scale) / 8;
    EACH_BLOCK (b) {
        EACH_EIGHT (i)
            put_signed(
                out, b, i,
                codebooks.iq2_s[in->points[4 * b + i] | (in->high_points[b] >> 2 * i & 3) << 8],
                codebooks.signs[in->signs[4 * b + i]]);
        set_halves(out, b, scale, odd(in->factors[b] & 15), odd(in->factors[b] >> 4));
    }
}

/* Two points of four coordinates. The low two bits of `high` are their ninth bits. */
static inline uint64_t point_pair(const uint32_t *codebook, const uint8_t points[2], unsigned high)
{
    return codebook[points[0] | (high & 1) << 8] | (uint64_t)codebook[points[1] | (high & 2) << 7]
                                                       << 32;
}

static void unpack_iq3_xxs(const void *stored, struct unpacked_row *out)
{
    const struct block_iq3_xxs *in = stored;
    float scale = load_f16(in->scale) / 4;
    EACH_BLOCK (b) {
        uint64_t word = load(in->words[b], 4);
        EACH_EIGHT (i)
            put_signed(out, b, i, point_pair(codebooks.iq3_xxs, in->points + 8 * b + 2 * i, 0),
                       codebooks.even_signs[word >> 7 * i & 127]);
        out->scales[b] = scale * (float)odd(word >> 28);
    }
}

static void unpack_iq3_s(const void *stored, struct unpacked_row *out)
{
    const struct block_iq3_s *in = stored;
    float scale = load_f16(in->scale);
    EACH_BLOCK (b) {
        EACH_EIGHT (i)
            put_signed(out, b, i,
                       point_pair(codebooks.iq3_s, in->points + 8 * b + 2 * i,
                                  (unsigned)in->high_points[b] >> 2 * i),
                       codebooks.signs[in->signs[4 * b + i]]);
        out->scales[b] = scale * (float)odd(load(in->factors, 4) >> 4 * b & 15);
    }
}

/* In eighths. */
static inline void put_iq1(struct unpacked_row *out, size_t b, size_t i, uint64_t point,
                           uint64_t shift_bit)
{
    put(out, b, i, codebooks.iq1[point], 7 + 2 * (unsigned)shift_bit);
}

static void unpack_iq1_s(const void *stored, struct unpacked_row *out)
{
    const struct block_iq1_s *in = stored;
    float scale = load_f16(in->scale) / 8;
    EACH_BLOCK (b) {
        uint64_t extras = load(in->extras[b], 2);
        EACH_EIGHT (i)
            put_iq1(out, b, i, in->points[4 * b + i] | (extras >> 3 * i & 7) << 8, extras >> 15);
        out->scales[b] = scale * (float)odd(extras >> 12 & 7);
    }
}

static void unpack_iq1_m(const void *stored, struct unpacked_row *out)
{
    const struct block_iq1_m *in = stored;
    unsigned scale_bits = 0;
    for (size_t i = 0; i < 4; i++)
        scale_bits |= (unsigned)(in->factors[i][1] >> 4) << 4 * i;
    float scale = f16_to_float((uint16_t)scale_bits) / 8;
    EACH_BLOCK (b) {
        uint64_t extras = load(in->extras + 2 * b, 2);
        uint64_t factors = load(in->factors[b / 2], 2) >> b % 2 * 6;
        EACH_EIGHT (i)
            put_iq1(out, b, i, in->points[4 * b + i] | (extras >> 4 * i & 7) << 8,
                    extras >> (4 * i + 3) & 1);
        set_halves(out, b, scale, odd(factors & 7), odd(factors >> 3 & 7));
    }
}

static const struct {
    void (*one)(const void *stored, size_t b, struct unpacked_row *out);
    void (*eight)(const void *stored, struct unpacked_row *out);
} unpackers[WEIGHT_TYPE_COUNT] = {
    [WEIGHT_MXFP4] = {.one = unpack_mxfp4},       [WEIGHT_GGUF_MXFP4] = {.one = unpack_gguf_mxfp4},
    [WEIGHT_Q8_0] = {.one = unpack_q8_0},         [WEIGHT_Q4_0] = {.one = unpack_q4_0},
    [WEIGHT_Q5_0] = {.one = unpack_q5_0},         [WEIGHT_Q5_1] = {.one = unpack_q5_1},
    [WEIGHT_IQ4_NL] = {.one = unpack_iq4_nl},     [WEIGHT_Q2_K] = {.eight = unpack_q2_k},
    [WEIGHT_Q3_K] = {.eight = unpack_q3_k},       [WEIGHT_Q4_K] = {.eight = unpack_q4_k},
    [WEIGHT_Q5_K] = {.eight = unpack_q5_k},       [WEIGHT_Q6_K] = {.eight = unpack_q6_k},
    [WEIGHT_IQ4_XS] = {.eight = unpack_iq4_xs},   [WEIGHT_IQ3_S] = {.eight = unpack_iq3_s},
    [WEIGHT_IQ3_XXS] = {.eight = unpack_iq3_xxs}, [WEIGHT_IQ2_S] = {.eight = unpack_iq2_s},
    [WEIGHT_IQ2_XS] = {.eight = unpack_iq2_xs},   [WEIGHT_IQ2_XXS] = {.eight = unpack_iq2_xxs},
    [WEIGHT_IQ1_M] = {.eight = unpack_iq1_m},     [WEIGHT_IQ1_S] = {.eight = unpack_iq1_s},
};

void unpacked_row_init(struct unpacked_row *out)
{
    for (size_t b = 0; b < SUPER_BLOCKS; b++) {
        set_halves(out, b, 0, 1, 1);
        out->mins[b] = 0;
        out->min_factors[b][0] = out->min_factors[b][1] = 1;
    }
}

void unpack_row(struct unpacked_row *out, const struct matrix *matrix, size_t row, size_t first,
                size_t count)
{
    size_t size = weight_format(matrix->type)->planes[PLANE_CODES].block_bytes;
    const uint8_t *stored = matrix_row(matrix, row);
    if (unpackers[matrix->type].eight) {
        unpackers[matrix->type].eight(stored + first / SUPER_BLOCKS * size, out);
        return;
    }
    for (size_t b = 0; b < count; b++)
        unpackers[matrix->type].one(stored + (first + b) * size, b, out);
    for (size_t b = 0; matrix->type == WEIGHT_MXFP4 && b < count; b++)
        out->scales[b] = halved_e8m0(
            matrix->planes[PLANE_SCALES][row * matrix->strides[PLANE_SCALES] + first + b]);
}
