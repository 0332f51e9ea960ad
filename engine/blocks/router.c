#include "engine/blocks/router.h"

#include "engine/kernels/vector.h"

#include <math.h>

/* The best candidates so far, in order. Their ids are distinct whatever the merits, NaN included.
 */
struct ranking {
    struct route *best;
    size_t count, capacity;
};

static void consider(struct ranking *ranking, size_t id, float merit)
{
    size_t place = ranking->count;
    for (; place > 0 && merit > ranking->best[place - 1].weight; place--)
        if (place < ranking->capacity)
            ranking->best[place] = ranking->best[place - 1];
    if (place < ranking->capacity)
        ranking->best[place] = (struct route){(uint32_t)id, merit};
    ranking->count = min_size(ranking->count + 1, ranking->capacity);
}

static void consider_experts(struct ranking *ranking, const float *scores, const float *bias,
                             size_t first, size_t count)
{
    for (size_t expert = first; expert < first + count; expert++)
        consider(ranking, expert, bias ? scores[expert] + bias[expert] : scores[expert]);
}

/* The groups to choose from, a bit for each. */
static uint64_t select_groups(const struct router *router, const float *scores)
{
    size_t size = router->n_experts / router->n_groups;
    struct route best[ROUTER_MAX_GROUPS];
    struct ranking groups = {best, .capacity = router->top_groups};
    for (size_t group = 0; group < router->n_groups; group++) {
        struct route pair[2] = {0};
        consider_experts(&(struct ranking){pair, .capacity = 2}, scores, router->bias, group * size,
                         size);
        consider(&groups, group, pair[0].weight + pair[1].weight);
    }
    uint64_t chosen = 0;
    for (size_t i = 0; i < groups.count; i++)
        chosen |= (uint64_t)1 << best[i].expert;
    return chosen;
}

static void select_experts(const struct router *router, const float *scores, struct route *routes)
{
    size_t n_groups = max_size(router->n_groups, 1), size = router->n_experts / n_groups;
    uint64_t groups = n_groups > 1 ? select_groups(router, scores) : 1;
    struct ranking ranking = {routes, .capacity = router->top_k};
    for (size_t group = 0; group < n_groups; group++)
        if (groups >> group & 1)
            consider_experts(&ranking, scores, router->bias, group * size, size);
}

static void score(const struct compute *compute, const struct router *router, float *logits)
{
    switch (router->scoring) {
    case ROUTER_SOFTMAX:
        vector_softmax(compute, logits, logits, router->n_experts);
        break;
    case ROUTER_SIGMOID:
        vector_sigmoid(compute, logits, logits, router->n_experts);
        break;
    case ROUTER_SQRT_SOFTPLUS:
        vector_softplus(compute, logits, logits, router->n_experts);
        for (size_t i = 0; i < router->n_experts; i++)
            logits[i] = sqrtf(logits[i]);
        break;
    }
}

static void weigh(const struct router *router, const float *scores, struct route *routes)
{
    float total = 0;
    for (size_t k = 0; k < router->top_k; k++)
        total += scores[routes[k].expert];
    float divisor = router->normalize ? total + router->eps : 1;
    for (size_t k = 0; k < router->top_k; k++)
        routes[k].weight = scores[routes[k].expert] / divisor * router->scale;
}

const char *router_broken_rule(const struct router *router)
{
    if (router->top_k > router->n_experts)
        return "a token cannot use more experts than a layer has";
    if (router->n_groups <= 1)
        return NULL;
    if (router->n_groups > ROUTER_MAX_GROUPS || router->n_experts % router->n_groups != 0)
        return "the experts must divide evenly into at most 64 groups";
    if (router->top_groups > router->n_groups ||
        router->top_groups * (router->n_experts / router->n_groups) < router->top_k)
        return "topk_group must not exceed the groups, and must leave a token enough experts";
    return NULL;
}

void router_choose(const struct compute *compute, const struct router *router, float *logits,
                   struct route *routes)
{
    /* Scores rise with the logits, which still tell experts apart where the scores round alike. */
    bool by_logits = !router->bias && router->n_groups <= 1;
    if (by_logits)
        select_experts(router, logits, routes);
    score(compute, router, logits);
    if (!by_logits)
        select_experts(router, logits, routes);
    weigh(router, logits, routes);
}

void router_weigh(const struct compute *compute, const struct router *router, float *logits,
                  struct route *routes)
{
    score(compute, router, logits);
    weigh(router, logits, routes);
}
