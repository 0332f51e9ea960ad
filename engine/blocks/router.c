#include "engine/blocks/router.h"

#include "engine/kernels/vector.h"

/* The ids are distinct and in range whatever the scores, NaN included. */
static void select_top(const float *scores, size_t count, size_t top_k, struct route *routes)
{
    for (size_t expert = 0; expert < count; expert++) {
        size_t place = min_size(expert, top_k);
        for (; place > 0 && scores[expert] > routes[place - 1].weight; place--)
            if (place < top_k)
                routes[place] = routes[place - 1];
        if (place < top_k)
            routes[place] = (struct route){(uint32_t)expert, scores[expert]};
    }
}

void router_choose(const struct compute *compute, const struct router *router, float *logits,
                   struct route *routes)
{
    select_top(logits, router->n_experts, router->top_k, routes);
    vector_softmax(compute, logits, logits, router->n_experts);
    float total = 0;
    for (size_t k = 0; k < router->top_k; k++)
        total += logits[routes[k].expert];
    for (size_t k = 0; k < router->top_k; k++)
        routes[k].weight = logits[routes[k].expert] / (router->normalize ? total : 1);
}
