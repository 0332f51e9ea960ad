#include "engine/blocks/compressor.h"

#include "engine/kernels/vector.h"

#include <assert.h>
#include <math.h>

static size_t first_channel(const struct compressor *compressor, size_t back)
{
    return compressor->overlap && back < compressor->ratio ? compressor->width : 0;
}

static void read_gates(const struct compute *compute, const struct compressor *compressor,
                       const struct history *gates, size_t back, float *out)
{
    size_t first = first_channel(compressor, back), width = compressor->width;
    assert(compressor->ratio > 0);
    size_t slot = (gates->position - back) % compressor->ratio;
    memcpy(out, (const float *)history_item(gates, back) + first, width * sizeof *out);
    if (compressor->position_bias)
        vector_add_scaled(
            compute, out,
            compressor->position_bias + slot * compressor_channels(compressor) + first, 1, width);
}

void compressor_pool(const struct compute *compute, const struct compressor *compressor,
                     const struct history *values, const struct history *gates, float *out)
{
    size_t width = compressor->width;
    size_t count = min_size(compressor_reach(compressor), values->position + 1);
    float largest[PACKING_MAX_WIDTH], total[PACKING_MAX_WIDTH], weights[PACKING_MAX_WIDTH];
    for (size_t i = 0; i < width; i++) {
        largest[i] = -INFINITY;
        total[i] = out[i] = 0;
    }
    for (size_t back = 0; back < count; back++) {
        read_gates(compute, compressor, gates, back, weights);
        for (size_t i = 0; i < width; i++)
            largest[i] = weights[i] > largest[i] ? weights[i] : largest[i];
    }
    for (size_t back = 0; back < count; back++) {
        const float *value =
            (const float *)history_item(values, back) + first_channel(compressor, back);
        read_gates(compute, compressor, gates, back, weights);
        vector_add_scaled(compute, weights, largest, -1, width);
        vector_exp(compute, weights, weights, width);
        for (size_t i = 0; i < width; i++) {
            total[i] += weights[i];
            out[i] += weights[i] * value[i];
        }
    }
    for (size_t i = 0; i < width; i++)
        out[i] /= total[i];
}
