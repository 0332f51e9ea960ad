#include "engine/blocks/engram.h"

#include "engine/kernels/vector.h"

#include <math.h>

#define MIN_AGREEMENT 1e-6F

void engram_inject(const struct compute *compute, const struct hyper_shape *shape,
                   const struct engram_weights *weights, float eps, float *recalled, float *scratch,
                   float *streams)
{
    size_t hidden = shape->hidden;
    const float *value = recalled + shape->n_streams * hidden;
    for (size_t at = 0; at < shape->n_streams * hidden; at += hidden) {
        float *stream = streams + at, *key = recalled + at;
        vector_rms_norm(compute, scratch, stream, weights->q_weight + at, eps, hidden);
        vector_rms_norm(compute, key, key, weights->k_weight ? weights->k_weight + at : NULL, eps,
                        hidden);
        float agreement = vector_dot(compute, scratch, key, hidden) / sqrtf((float)hidden);
        float gate = copysignf(sqrtf(fmaxf(fabsf(agreement), MIN_AGREEMENT)), agreement);
        vector_sigmoid(compute, &gate, &gate, 1);
        vector_add_scaled(compute, stream, value, gate, hidden);
    }
}
