/* GGUF's block layouts. They hold only bytes, so they may lie anywhere; an f16 is two of them.
 * A "block" is always 32 columns here: the K and most IQ types store eight together. */
#pragma once

#include <stdint.h>

#define BLOCK_COLS 32
#define SUPER_BLOCKS 8

/* Twice the value of each E2M1 code. */
#define E2M1_DOUBLED 0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12
#define IQ4_VALUES -127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113

/* Columns j and j + 16 share byte j. */
typedef uint8_t nibbles[BLOCK_COLS / 2];

struct block_q8_0 {
    uint8_t scale[2];
    int8_t codes[BLOCK_COLS];
};

/* Each code plus 8. IQ4_NL is the same, with codes that choose among IQ4_VALUES. */
struct block_q4_0 {
    uint8_t scale[2];
    nibbles codes;
};

struct block_q5_0 {
    uint8_t scale[2];
    uint8_t fifth_bits[4];
    nibbles codes; /* each plus 16 */
};

struct block_q5_1 {
    uint8_t scale[2], offset[2];
    uint8_t fifth_bits[4];
    nibbles codes;
};

struct block_mxfp4 {
    uint8_t exponent; /* E8M0 */
    nibbles codes;    /* E2M1 */
};

struct block_q2_k {
    uint8_t factors[16];          /* for 16 columns: that of `scale`, under that of `min` */
    uint8_t codes[2][BLOCK_COLS]; /* four blocks, two bits each */
    uint8_t scale[2], min[2];
};

struct block_q3_k {
    uint8_t third_bits[BLOCK_COLS]; /* a bit for each block */
    uint8_t codes[2][BLOCK_COLS];   /* as in Q2_K; each plus 4 */
    /* Six bits for 16 columns, plus 32: bytes 0 to 7 have the low four, 8 to 11 the high two. */
    uint8_t factors[12];
    uint8_t scale[2];
};

struct head_k {
    uint8_t scale[2], min[2];
    /* Six bits for each block multiply `scale`, and six `min`. Bytes 0 to 3 and 4 to 7 have those
     * of the first four blocks, under the top two bits of the others; their rest is in 8 to 11. */
    uint8_t factors[12];
};

struct block_q4_k {
    struct head_k head;
    uint8_t codes[SUPER_BLOCKS / 2][BLOCK_COLS]; /* an even block, under the odd one after it */
};

struct block_q5_k {
    struct head_k head;
    uint8_t fifth_bits[BLOCK_COLS]; /* a bit for each block */
    uint8_t codes[SUPER_BLOCKS / 2][BLOCK_COLS];
};

/* Each code plus 32, in two fours of blocks. */
struct block_q6_k {
    uint8_t low_bits[2][2][BLOCK_COLS]; /* blocks 0 and 1, under blocks 2 and 3 */
    uint8_t high_bits[2][BLOCK_COLS];
    int8_t factors[16]; /* for 16 columns */
    uint8_t scale[2];
};

struct block_iq4_xs {
    uint8_t scale[2];
    uint8_t high_factors[2], low_factors[4]; /* six bits for each block, plus 32 */
    nibbles codes[SUPER_BLOCKS];
};

/* The rest name a point of a codebook for every 8 columns (IQ3: 4), and a factor f for a block or
 * half of one, which stands for 2f + 1. A "word" has 7 sign bits for each 8 columns, then f. */

struct block_iq2_xxs {
    uint8_t scale[2];
    struct {
        uint8_t points[4], word[4];
    } blocks[SUPER_BLOCKS];
};

struct block_iq2_xs {
    uint8_t scale[2];
    uint8_t points[32][2]; /* 9 bits, under 7 sign bits */
    uint8_t factors[SUPER_BLOCKS];
};

struct block_iq2_s {
    uint8_t scale[2];
    uint8_t points[32], signs[32], high_points[SUPER_BLOCKS], factors[SUPER_BLOCKS];
};

struct block_iq3_xxs {
    uint8_t scale[2];
    uint8_t points[64], words[SUPER_BLOCKS][4];
};

struct block_iq3_s {
    uint8_t scale[2];
    uint8_t points[64], high_points[SUPER_BLOCKS], signs[32], factors[SUPER_BLOCKS / 2];
};

/* IQ1's points are shifted by an eighth, down if their shift bit is set and otherwise up. */
struct block_iq1_s {
    uint8_t scale[2];
    uint8_t points[32];
    uint8_t extras[SUPER_BLOCKS][2]; /* 3 high bits for each point, 3 of the factor, the shift */
};

struct block_iq1_m {
    uint8_t points[32];
    uint8_t extras[16];    /* for each point: 3 high bits, under its shift */
    uint8_t factors[4][2]; /* four factors of 3 bits, under a quarter of the f16 scale */
};
