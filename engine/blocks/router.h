/* Choosing a token's experts from its router's logits. */
#pragma once

#include "engine/kernels/compute.h"

#define ROUTER_MAX_TOP_K 64

struct route {
    uint32_t expert;
    float weight;
};

struct router {
    size_t n_experts, top_k;
    bool normalize; /* the chosen weights add up to 1 */
};

/* Fills routes[top_k], best first and the lower id among equals. Overwrites logits[n_experts]. */
void router_choose(const struct compute *compute, const struct router *router, float *logits,
                   struct route *routes);
