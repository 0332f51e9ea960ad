/* The recurrence kernels in plain C: the definition that the other instruction sets reproduce. */
#include "engine/kernels/recurrence.h"

#include <math.h>

static void multiply_add_scalar(float *y, const float *a, const float *b, size_t count)
{
    for (size_t i = 0; i < count; i++)
        y[i] = fmaf(a[i], b[i], y[i]);
}

static void delta_scalar(const struct delta_strip *strip)
{
    for (size_t j = 0; j < strip->n_values; j++) {
        float *column = strip->state + j, recalled = 0, out = 0;
        for (size_t i = 0; i < strip->n_keys; i++) {
            column[i * DELTA_STRIP_VALUES] *= strip->decay[i];
            recalled = fmaf(strip->k[i], column[i * DELTA_STRIP_VALUES], recalled);
        }
        float error = strip->beta * (strip->v[j] - recalled);
        for (size_t i = 0; i < strip->n_keys; i++) {
            float *cell = &column[i * DELTA_STRIP_VALUES];
            *cell = fmaf(strip->k[i], error, *cell);
            out = fmaf(strip->q[i], *cell, out);
        }
        strip->out[j] = out;
    }
}

const struct recurrence_kernels recurrence_kernels_scalar = {
    .multiply_add = multiply_add_scalar,
    .delta = delta_scalar,
};
