/* The numbers that define results, and that every instruction set therefore shares. */
#pragma once

#define FIXED_FRACTION_BITS 28 /* a term is rounded to a multiple of 2^-28, ties to even */
#define FIXED_LIMIT_BITS 22    /* a term above 2^22 in size, or not finite, is an error */
#define FIXED_ONE ((float)(1 << FIXED_FRACTION_BITS))
#define FIXED_LIMIT ((float)(1 << FIXED_LIMIT_BITS))

#define F16_MAX 65504.0F
/* In products, an E8M0 scale below this code, 2^-63, counts as zero. Checkpoints give such scales
 * to blocks of zeros, and they would make denormals, which some CPUs are slow to use. */
#define E8M0_LEAST 64

/* exp x = 2^n exp r, where n is x / ln 2 rounded and r = x - n ln 2. It is 0 below EXP_MIN and
 * infinite above EXP_MAX, so that it is never a denormal, which some CPUs are slow to use. */
#define EXP_MIN (-87.0F)
#define EXP_MAX 88.0F
#define EXP_LOG2E 0x1.715476p+0F
#define EXP_LN2_HIGH 0x1.62e43p-1F
#define EXP_LN2_LOW (-0x1.05c61p-29F)
/* Adding this rounds to an integer, and leaves it in the low bits with a float's exponent bias. */
#define EXP_ROUNDER (0x1.8p23F + 127)
#define EXP_TERMS 8
/* Taylor's series for exp r, from the highest power down. */
static const float exp_series[EXP_TERMS] = {
    1.0F / 5040, 1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 1.0F / 2, 1, 1,
};

/* Two odd functions, as x times a series in x^2. Below SERIES_FLOOR only the last term counts, and
 * the square is kept from becoming a denormal. */
#define SERIES_FLOOR 0x1p-20F
/* Below this size tanh is its series, and from there (1 - e) / (1 + e), with e = exp(-2 |x|). */
#define TANH_SERIES_END 0.25F
#define TANH_TERMS 5
static const float tanh_series[TANH_TERMS] = {62.0F / 2835, -17.0F / 315, 2.0F / 15, -1.0F / 3, 1};
/* log(1 + e) = 2 atanh(e / (2 + e)), for e up to 1. */
#define LOG1P_TERMS 8
static const float log1p_series[LOG1P_TERMS] = {
    2.0F / 15, 2.0F / 13, 2.0F / 11, 2.0F / 9, 2.0F / 7, 2.0F / 5, 2.0F / 3, 2,
};
