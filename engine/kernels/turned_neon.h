/* The integer types, from their stored bytes to the form that `sdot` takes: four rows turned, so
 * that each has a lane. unpack.c defines what the bytes mean. */
#pragma once

#include "engine/kernels/integer.h"
#include "engine/kernels/lanes_neon.h"

#define HALF_COLS ((size_t)BLOCK_COLS / 2)

/* One block of four rows. A type leaves out the members that it has no use for. */
struct turned_block {
    int8x16_t codes[2][WIDTH]; /* for each half, four columns of each row at a time */
    float32x4_t scale, min;
    int32x4_t factors[2], min_factors[2];
};

/* Four rows of a matrix, at the same column. */
struct four_rows {
    const struct matrix *matrix;
    size_t rows[WIDTH];
    const uint8_t *bytes[WIDTH];
};

/* Takes 16 bytes of each row. Word i of row r becomes lane r of register i. */
INLINE uint8x16x4_t turn(const uint8_t *const bytes[WIDTH], size_t offset)
{
    uint32x4_t rows[WIDTH];
    EACH (r, WIDTH)
        rows[r] = vreinterpretq_u32_u8(vld1q_u8(bytes[r] + offset));
    uint32x4x2_t even = vzipq_u32(rows[0], rows[2]), odd = vzipq_u32(rows[1], rows[3]);
    uint8x16x4_t turned;
    EACH (i, WIDTH)
        turned.val[i] = vreinterpretq_u8_u32(vzipq_u32(even.val[i / 2], odd.val[i / 2]).val[i % 2]);
    return turned;
}

INLINE float32x4_t f16_scales(const struct four_rows *in, size_t offset)
{
    uint16_t codes[WIDTH];
    EACH (r, WIDTH)
        memcpy(&codes[r], in->bytes[r] + offset, sizeof *codes);
    return widen_f16((uint16x4_t){codes[0], codes[1], codes[2], codes[3]});
}

/* Halved, to go with doubled codes. */
INLINE float32x4_t e8m0_scales(const uint8_t *const bytes[WIDTH], size_t offset)
{
    uint32x4_t codes = {bytes[0][offset], bytes[1][offset], bytes[2][offset], bytes[3][offset]};
    return vreinterpretq_f32_u32(((codes - 1) << FLOAT_FRACTION_BITS) &
                                 vcgeq_u32(codes, vdupq_n_u32(E8M0_LEAST)));
}

/* The low nibbles are the first half. For mxfp4 they are the even columns, as its inputs are. */
INLINE void turn_nibbles(const struct four_rows *in, size_t offset, int8x16_t values,
                         struct turned_block *out)
{
    uint8x16x4_t bytes = turn(in->bytes, offset);
    EACH (i, WIDTH) {
        out->codes[0][i] = vqtbl1q_s8(values, bytes.val[i] & 15);
        out->codes[1][i] = vqtbl1q_s8(values, bytes.val[i] >> 4);
    }
}

INLINE void turn_bytes(const uint8_t *const bytes[WIDTH], size_t offset, struct turned_block *out)
{
    EACH (half, 2) {
        uint8x16x4_t codes = turn(bytes, offset + half * HALF_COLS);
        EACH (i, WIDTH)
            out->codes[half][i] = vreinterpretq_s8_u8(codes.val[i]);
    }
}

/* ---- Each of these turns `count` blocks from block `first`, as unpack_row does. ---- */

typedef void turner(const struct four_rows *in, size_t first, size_t count,
                    struct turned_block *out);

static void turn_mxfp4(const struct four_rows *in, size_t first, size_t count,
                       struct turned_block *out)
{
    const uint8_t *scales[WIDTH];
    EACH (r, WIDTH)
        scales[r] =
            in->matrix->planes[PLANE_SCALES] + in->rows[r] * in->matrix->strides[PLANE_SCALES];
    for (size_t b = first; b < first + count; b++, out++) {
        turn_nibbles(in, b * sizeof(nibbles), (int8x16_t){E2M1_DOUBLED}, out);
        out->scale = e8m0_scales(scales, b);
    }
}

static void turn_gguf_mxfp4(const struct four_rows *in, size_t first, size_t count,
                            struct turned_block *out)
{
    for (size_t b = first; b < first + count; b++, out++) {
        size_t at = b * sizeof(struct block_mxfp4);
        turn_nibbles(in, at + offsetof(struct block_mxfp4, codes), (int8x16_t){E2M1_DOUBLED}, out);
        out->scale = e8m0_scales(in->bytes, at);
    }
}

static void turn_q4_0_or_iq4_nl(const struct four_rows *in, size_t first, size_t count,
                                struct turned_block *out)
{
    const int8x16_t even_steps = {-8, -7, -6, -5, -4, -3, -2, -1, 0, 1, 2, 3, 4, 5, 6, 7};
    int8x16_t values = in->matrix->type == WEIGHT_Q4_0 ? even_steps : (int8x16_t){IQ4_VALUES};
    for (size_t b = first; b < first + count; b++, out++) {
        size_t at = b * sizeof(struct block_q4_0);
        turn_nibbles(in, at + offsetof(struct block_q4_0, codes), values, out);
        out->scale = f16_scales(in, at);
    }
}

static void turn_q8_0(const struct four_rows *in, size_t first, size_t count,
                      struct turned_block *out)
{
    for (size_t b = first; b < first + count; b++, out++) {
        size_t at = b * sizeof(struct block_q8_0);
        turn_bytes(in->bytes, at + offsetof(struct block_q8_0, codes), out);
        out->scale = f16_scales(in, at);
    }
}

INLINE void turn_head_k(const struct four_rows *in, size_t at, struct turned_block *out)
{
    uint8x16x4_t head = turn(in->bytes, at);
    uint32x4_t both = vreinterpretq_u32_u8(head.val[0]);
    float32x4_t scale = widen_f16(vmovn_u32(both)), min = widen_f16(vshrn_n_u32(both, 16));
    const uint8x16_t factors[2] = {head.val[1] & 63, head.val[1] >> 6 << 4 | (head.val[3] & 15)};
    const uint8x16_t min_factors[2] = {head.val[2] & 63, head.val[2] >> 6 << 4 | head.val[3] >> 4};
    EACH (b, SUPER_BLOCKS) {
        int shift = (int)(b % 4 * 8);
        out[b].scale = scale * vcvtq_f32_u32(vreinterpretq_u32_u8(factors[b / 4]) >> shift & 255);
        out[b].min = min * vcvtq_f32_u32(vreinterpretq_u32_u8(min_factors[b / 4]) >> shift & 255);
    }
}

INLINE void turn_k(bool has_fifth, const struct four_rows *in, size_t at, size_t codes_at,
                   struct turned_block *out)
{
    turn_head_k(in, at, out);
    for (size_t half = 0; half < 2; half++) {
        uint8x16x4_t fifth = {0};
        if (has_fifth)
            fifth =
                turn(in->bytes, at + offsetof(struct block_q5_k, fifth_bits) + half * HALF_COLS);
        for (size_t b = 0; b < SUPER_BLOCKS; b += 2) {
            uint8x16x4_t bytes = turn(in->bytes, at + codes_at + (b + half) * HALF_COLS);
            EACH (i, WIDTH) {
                out[b].codes[half][i] =
                    vreinterpretq_s8_u8((bytes.val[i] & 15) | (fifth.val[i] << 4 & 16));
                out[b + 1].codes[half][i] =
                    vreinterpretq_s8_u8(bytes.val[i] >> 4 | (fifth.val[i] << 3 & 16));
                fifth.val[i] >>= 2;
            }
        }
    }
}

static void turn_q4_k(const struct four_rows *in, size_t first, size_t count,
                      struct turned_block *out)
{
    (void)count;
    turn_k(false, in, first / SUPER_BLOCKS * sizeof(struct block_q4_k),
           offsetof(struct block_q4_k, codes), out);
}

static void turn_q5_k(const struct four_rows *in, size_t first, size_t count,
                      struct turned_block *out)
{
    (void)count;
    turn_k(true, in, first / SUPER_BLOCKS * sizeof(struct block_q5_k),
           offsetof(struct block_q5_k, codes), out);
}

/* One half of four blocks, which share their bytes. */
INLINE void turn_q6_k_codes(const struct four_rows *in, size_t low_at, size_t high_at, size_t half,
                            struct turned_block out[4])
{
    uint8x16x4_t high = turn(in->bytes, high_at + half * HALF_COLS);
    EACH (b, 2) {
        uint8x16x4_t low = turn(in->bytes, low_at + b * BLOCK_COLS + half * HALF_COLS);
        EACH (i, WIDTH) {
            out[b].codes[half][i] =
                vreinterpretq_s8_u8((low.val[i] & 15) | (high.val[i] << 4 & 48)) - 32;
            out[b + 2].codes[half][i] =
                vreinterpretq_s8_u8(low.val[i] >> 4 | (high.val[i] & 48)) - 32;
            high.val[i] >>= 2;
        }
    }
}

static void turn_q6_k(const struct four_rows *in, size_t first, size_t count,
                      struct turned_block *out)
{
    (void)count;
    size_t at = first / SUPER_BLOCKS * sizeof(struct block_q6_k);
    size_t high_at = at + offsetof(struct block_q6_k, high_bits);
    for (size_t four = 0; four < 2; four++)
        for (size_t half = 0; half < 2; half++)
            turn_q6_k_codes(in, at + four * 2 * BLOCK_COLS, high_at + four * BLOCK_COLS, half,
                            out + 4 * four);
    float32x4_t scale = f16_scales(in, at + offsetof(struct block_q6_k, scale));
    uint8x16x4_t factors = turn(in->bytes, at + offsetof(struct block_q6_k, factors));
    EACH (b, SUPER_BLOCKS) {
        out[b].scale = scale;
        EACH (half, 2) {
            int to_top = (int)(24 - (b % 2 * 2 + half) * 8);
            out[b].factors[half] =
                vreinterpretq_s32_u32(vreinterpretq_u32_u8(factors.val[b / 2]) << to_top) >> 24;
        }
    }
}

#define ACROSS(type, rows, member)                                                                 \
    ((type){(rows)[0].member, (rows)[1].member, (rows)[2].member, (rows)[3].member})

/* Any type whose inputs are in the order of its columns. */
static void turn_unpacked(const struct four_rows *in, size_t first, size_t count,
                          struct turned_block *out)
{
    struct unpacked_row rows[WIDTH];
    const uint8_t *codes[WIDTH];
    for (size_t r = 0; r < WIDTH; r++) {
        unpacked_row_init(&rows[r]);
        unpack_row(&rows[r], in->matrix, in->rows[r], first, count);
        codes[r] = (const uint8_t *)rows[r].codes;
    }
    for (size_t b = 0; b < count; b++) {
        turn_bytes(codes, b * BLOCK_COLS, &out[b]);
        out[b].scale = ACROSS(float32x4_t, rows, scales[b]);
        out[b].min = ACROSS(float32x4_t, rows, mins[b]);
        EACH (half, 2) {
            out[b].factors[half] = ACROSS(int32x4_t, rows, factors[b][half]);
            out[b].min_factors[half] = ACROSS(int32x4_t, rows, min_factors[b][half]);
        }
    }
}

static turner *const turners[WEIGHT_TYPE_COUNT] = {
    [WEIGHT_MXFP4] = turn_mxfp4,
    [WEIGHT_GGUF_MXFP4] = turn_gguf_mxfp4,
    [WEIGHT_Q8_0] = turn_q8_0,
    [WEIGHT_Q4_0] = turn_q4_0_or_iq4_nl,
    [WEIGHT_IQ4_NL] = turn_q4_0_or_iq4_nl,
    [WEIGHT_Q4_K] = turn_q4_k,
    [WEIGHT_Q5_K] = turn_q5_k,
    [WEIGHT_Q6_K] = turn_q6_k,
};
