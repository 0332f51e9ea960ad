#include "engine/kernels/vector.h"

#include "engine/kernels/workspace.h"

#include <math.h>

float vector_dot(const struct compute *compute, const float *a, const float *b, size_t count)
{
    return compute->isa->vectors->dot(a, b, count);
}

void vector_add_scaled(const struct compute *compute, float *y, const float *x, float scale,
                       size_t count)
{
    compute->isa->vectors->add_scaled(y, x, scale, count);
}

void vector_scale(const struct compute *compute, float *y, const float *x, float scale,
                  size_t count)
{
    compute->isa->vectors->scale(y, x, scale, NULL, count);
}

void vector_rms_norm(const struct compute *compute, float *y, const float *x, const float *weight,
                     float eps, size_t count)
{
    float mean_square = vector_dot(compute, x, x, count) / (float)count;
    compute->isa->vectors->scale(y, x, 1 / sqrtf(mean_square + eps), weight, count);
}

void vector_softmax(const struct compute *compute, float *y, const float *x, size_t count)
{
    const struct vector_kernels *kernels = compute->isa->vectors;
    float sum = kernels->exp_sum(y, x, kernels->max(x, -INFINITY, count), count);
    kernels->scale(y, y, 1 / sum, NULL, count);
}

void vector_multiply(const struct compute *compute, float *y, const float *a, const float *b,
                     size_t count)
{
    compute->isa->vectors->scale(y, a, 1, b, count);
}

void vector_exp(const struct compute *compute, float *y, const float *x, size_t count)
{
    compute->isa->vectors->map(UNARY_EXP, y, x, count);
}

void vector_sigmoid(const struct compute *compute, float *y, const float *x, size_t count)
{
    compute->isa->vectors->map(UNARY_SIGMOID, y, x, count);
}

void vector_silu(const struct compute *compute, float *y, const float *x, size_t count)
{
    compute->isa->vectors->map(UNARY_SILU, y, x, count);
}

void vector_tanh(const struct compute *compute, float *y, const float *x, size_t count)
{
    compute->isa->vectors->map(UNARY_TANH, y, x, count);
}

void vector_softplus(const struct compute *compute, float *y, const float *x, size_t count)
{
    compute->isa->vectors->map(UNARY_SOFTPLUS, y, x, count);
}
