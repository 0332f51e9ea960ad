/* The small floating-point formats, one value at a time. Conversions to them round to nearest,
 * ties to the even code, and saturate. Any thread may call them. */
#pragma once

#include "engine/kernels/constants.h"

#include <math.h>
#include <stdint.h>
#include <string.h>

#define FLOAT_FRACTION_BITS 23
#define FLOAT_BIAS 127
#define E4M3_MAX 448.0F
#define E2M1_MAX 6.0F

static inline float float_from_bits(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline uint32_t float_bits(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

/* For an exponent from -126 to 127. */
static inline float power_of_two(int exponent)
{
    return float_from_bits((uint32_t)(FLOAT_BIAS + exponent) << FLOAT_FRACTION_BITS);
}

/* The value of a code without its sign, in a format that has subnormals. */
static inline float minifloat_size(uint32_t code, int fraction_bits, int bias)
{
    if (code >> fraction_bits == 0)
        return (float)code * power_of_two(1 - bias - fraction_bits);
    return float_from_bits((code << (FLOAT_FRACTION_BITS - fraction_bits)) +
                           float_bits(power_of_two(-bias)));
}

/* The reverse, for a size that the format can hold. */
static inline uint32_t minifloat_code(float size, int fraction_bits, int bias)
{
    if (size < power_of_two(1 - bias))
        return (uint32_t)rintf(size * power_of_two(bias + fraction_bits - 1));
    int dropped = FLOAT_FRACTION_BITS - fraction_bits;
    uint32_t bits = float_bits(size) - float_bits(power_of_two(-bias));
    return (bits + (1U << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped;
}

static inline float with_sign(float size, uint32_t sign_bit)
{
    return float_from_bits(float_bits(size) | sign_bit << 31);
}

static inline float bf16_to_float(uint16_t code)
{
    return float_from_bits((uint32_t)code << 16);
}

static inline float f16_to_float(uint16_t code)
{
    uint32_t size = code & 0x7fffU;
    float special = size == 0x7c00 ? INFINITY : NAN;
    return with_sign(size < 0x7c00 ? minifloat_size(size, 10, 15) : special, code >> 15);
}

static inline uint16_t f16_from_float(float value)
{
    uint32_t size = isnan(value) ? 0x7e00 : minifloat_code(fminf(fabsf(value), F16_MAX), 10, 15);
    return (uint16_t)(float_bits(value) >> 31 << 15 | size);
}

static inline float e4m3_to_float(uint8_t code)
{
    uint32_t size = code & 0x7fU;
    return with_sign(size < 0x7f ? minifloat_size(size, 3, 7) : NAN, code >> 7);
}

static inline uint8_t e4m3_from_float(float value)
{
    uint32_t size = isnan(value) ? 0x7f : minifloat_code(fminf(fabsf(value), E4M3_MAX), 3, 7);
    return (uint8_t)(float_bits(value) >> 31 << 7 | size);
}

/* Reads the low four bits. */
static inline float e2m1_to_float(uint8_t code)
{
    return with_sign(minifloat_size(code & 7U, 1, 1), code >> 3 & 1U);
}

/* The format has no NaN, which saturates. */
static inline uint8_t e2m1_from_float(float value)
{
    return (uint8_t)(float_bits(value) >> 31 << 3 |
                     minifloat_code(fminf(fabsf(value), E2M1_MAX), 1, 1));
}

/* 2^(code - 127); 255 is NaN. */
static inline float e8m0_to_float(uint8_t code)
{
    if (code == UINT8_MAX)
        return NAN;
    return code ? power_of_two(code - FLOAT_BIAS) : 0x1p-127F;
}

/* Scales round up instead: the least power of two that is at least `size`, up to 2^127. */
static inline uint8_t e8m0_at_least(float size)
{
    if (size <= 0x1p-127F)
        return 0;
    uint32_t bits = float_bits(fminf(size, 0x1p127F));
    return (uint8_t)((bits + (1U << FLOAT_FRACTION_BITS) - 1) >> FLOAT_FRACTION_BITS);
}
