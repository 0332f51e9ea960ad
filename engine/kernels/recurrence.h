/* The kernels of recurrent layers: a part of the kernel table, under the rules in isa.h. */
#pragma once

#include <stddef.h>

/* Each value has a column of the state to itself, so a head is cut into strips of this many. A
 * strip of 128 keys fills half of a 32 KB first-level cache, and is read from there twice. */
#define DELTA_STRIP_VALUES 32

/* One position of the gated delta rule, for key i and value j:
 *   S[i][j] *= decay[i]
 *   e[j] = beta * (v[j] - the sum of k[i] * S[i][j])
 *   S[i][j] += k[i] * e[j]
 *   out[j] = the sum of q[i] * S[i][j]
 * Each product is fused with its addition, and sums start from +0 and go in the order of i. */
struct delta_strip {
    float *state;               /* [n_keys][DELTA_STRIP_VALUES], zero beyond n_values */
    const float *q, *k, *decay; /* [n_keys] */
    const float *v;             /* [n_values] */
    float *out;                 /* [n_values] */
    float beta;
    size_t n_keys, n_values;
};

struct recurrence_kernels {
    /* y = fma(a, b, y) */
    void (*multiply_add)(float *y, const float *a, const float *b, size_t count);
    void (*delta)(const struct delta_strip *strip);
};

extern const struct recurrence_kernels recurrence_kernels_scalar;
extern const struct recurrence_kernels recurrence_kernels_avx2;
extern const struct recurrence_kernels recurrence_kernels_neon;
