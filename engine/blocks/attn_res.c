#include "engine/blocks/attn_res.h"

#include "engine/kernels/vector.h"

#include <assert.h>

void attn_res_mix(const struct compute *compute, const struct attn_res *weights,
                  const float *sources, size_t n_sources, size_t hidden, float eps, float *out)
{
    assert(n_sources > 0 && n_sources <= ATTN_RES_MAX_SOURCES);
    float shares[ATTN_RES_MAX_SOURCES];
    for (size_t i = 0; i < n_sources; i++) {
        vector_rms_norm(compute, out, sources + i * hidden, weights->norm, eps, hidden);
        shares[i] = vector_dot(compute, out, weights->query, hidden);
    }
    vector_softmax(compute, shares, shares, n_sources);
    memset(out, 0, hidden * sizeof *out);
    for (size_t i = 0; i < n_sources; i++)
        vector_add_scaled(compute, out, sources + i * hidden, shares[i], hidden);
}
