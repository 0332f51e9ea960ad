/* The forms in which DeepSeek's models keep a cached vector. Their rounding is part of the trained
 * model: each block is scaled by its largest value and rounded to nearest, ties to even. Any thread
 * may call these functions. */
#pragma once

#include "engine/kernels/compute.h"

#define PACKING_MAX_WIDTH 1024

enum packing_kind {
    PACKING_F32,
    PACKING_FP8,      /* E4M3, with a power of two for each 32 values */
    PACKING_FP8_WIDE, /* the same for each 64 */
    PACKING_FP4,      /* E2M1, with a power of two for each 32 */
    PACKING_FP4_FINE, /* E2M1, with an E4M3 scale for each 16 */
};

struct packing {
    enum packing_kind kind;
    size_t width;
    size_t n_bf16; /* the last values, which are kept as bf16 instead */
};

size_t packing_bytes(const struct packing *packing);
void packing_encode(const struct packing *packing, const float *values, uint8_t *out);
void packing_decode(const struct compute *compute, const struct packing *packing,
                    const uint8_t *bytes, float *out);
/* Replaces values[width] by what would come back from the packed form. */
void packing_round(const struct compute *compute, const struct packing *packing, float *values);
/* An orthonormal Hadamard transform of each run of the largest power of two that divides `width`.
 * It keeps dot products, and spreads outliers so that rounding loses less. */
void packing_spread_outliers(float *values, size_t width);
