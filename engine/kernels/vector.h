/* Operations on one vector. Any thread may call them. They give the same bits on every
 * instruction set, and an output may be the same array as an input. */
#pragma once

#include "engine/kernels/compute.h"

float vector_dot(const struct compute *compute, const float *a, const float *b, size_t count);
/* y += scale * x */
void vector_add_scaled(const struct compute *compute, float *y, const float *x, float scale,
                       size_t count);
/* y = scale * x */
void vector_scale(const struct compute *compute, float *y, const float *x, float scale,
                  size_t count);
/* y = x / sqrt(mean(x^2) + eps) * weight. `weight` may be NULL. */
void vector_rms_norm(const struct compute *compute, float *y, const float *x, const float *weight,
                     float eps, size_t count);
void vector_softmax(const struct compute *compute, float *y, const float *x, size_t count);
/* y = a * b */
void vector_multiply(const struct compute *compute, float *y, const float *a, const float *b,
                     size_t count);

/* Functions of each value, good to a few units in the last place. exp is 0 below -87 and infinite
 * above 88; softplus, log(1 + exp x), neither overflows nor loses small results. */
void vector_exp(const struct compute *compute, float *y, const float *x, size_t count);
void vector_sigmoid(const struct compute *compute, float *y, const float *x, size_t count);
void vector_silu(const struct compute *compute, float *y, const float *x, size_t count);
void vector_tanh(const struct compute *compute, float *y, const float *x, size_t count);
void vector_softplus(const struct compute *compute, float *y, const float *x, size_t count);
