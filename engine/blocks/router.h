/* Choosing a token's experts from its router's logits. Any thread may call these. */
#pragma once

#include "engine/kernels/compute.h"

#define ROUTER_MAX_TOP_K 64
#define ROUTER_MAX_GROUPS 64

struct route {
    uint32_t expert;
    float weight;
};

/* How logits become scores. */
enum router_scoring {
    ROUTER_SOFTMAX,
    ROUTER_SIGMOID,
    ROUTER_SQRT_SOFTPLUS,
};

/* A chosen expert weighs scale * score, over (the sum of the chosen scores + eps) if normalised. */
struct router {
    size_t n_experts, top_k;
    enum router_scoring scoring;
    const float *bias; /* [n_experts] or NULL: added to the scores to choose, never to weigh */
    bool normalize;
    float eps, scale;
    /* With more than one group, the experts form that many equal runs, and only the `top_groups`
     * whose two best experts add up highest are chosen from. */
    size_t n_groups, top_groups;
};

/* NULL if the sizes make sense, or else the rule that they break. */
const char *router_broken_rule(const struct router *router);

/* Fills routes[top_k], best first and the lower id among equals. Overwrites logits[n_experts]. */
void router_choose(const struct compute *compute, const struct router *router, float *logits,
                   struct route *routes);
/* Weighs routes[top_k] whose experts were chosen some other way, and are below n_experts.
 * Overwrites logits[n_experts]. */
void router_weigh(const struct compute *compute, const struct router *router, float *logits,
                  struct route *routes);
