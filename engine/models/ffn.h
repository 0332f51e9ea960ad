/* The feed-forward half of a pre-norm layer with one residual stream: a norm, then either a dense
 * SwiGLU MLP, or routed experts with an optional shared one. The four forward calls match those of
 * struct family, and the step's owner makes them. */
#pragma once

#include "engine/blocks/shared_expert.h"
#include "engine/models/binder.h"
#include "engine/models/step.h"

#define FFN_MAX_WIDTH (1 << 20)

/* What the layers of a model have in common. */
struct ffn_shape {
    size_t hidden;
    float eps;            /* of the norm */
    float residual_scale; /* multiplies the result as it joins the stream */
    struct router router;
    size_t expert_width;
    size_t shared_width; /* of all shared experts as one, or 0 */
};

/* Names after the layer's prefix. NULL leaves a part out of the model. */
struct ffn_names {
    const char *router, *router_bias;
    const char *shared;      /* followed by gate_proj.weight and its two siblings */
    const char *shared_gate; /* one row, whose sigmoid multiplies the shared expert */
    struct expert_naming experts[3];
};

/* What transformers calls the routed experts, unless a family says otherwise. */
#define FFN_USUAL_EXPERTS                                                                          \
    {                                                                                              \
        {"mlp.experts.", {"gate_proj.weight", "up_proj.weight", "down_proj.weight"}},              \
            {.gate_up = "mlp.experts.gate_up_proj", .down = "mlp.experts.down_proj"},              \
    }

struct ffn {
    const struct ffn_shape *shape;
    const float *norm;
    int bank; /* NO_BANK in a dense layer */
    struct router router;
    struct matrix router_weights;
    struct shared_expert mlp;  /* the dense MLP, or the shared expert if there is one */
    struct matrix shared_gate; /* without rows if there is none */
};

/* Reads hidden_size, rms_norm_eps, hidden_act, num_experts_per_tok and norm_topk_prob, and the
 * model's top_k. The router starts as a softmax of scale 1, and there is no shared expert. */
struct ffn_shape ffn_configure(struct binder *binder, const char *n_experts_keys,
                               const char *expert_width_keys, double default_eps);
/* intermediate_size if mlp_layer_types, or else first_k_dense_replace, makes the layer dense; or
 * else 0. */
size_t ffn_dense_width(struct binder *binder, size_t layer_id, size_t default_first_k);
/* `prefix` is such as "model.layers.3.". The layer is dense unless `dense_width` is 0. Both `ffn`
 * and `shape` lie in memory from binder_alloc. */
void ffn_bind(struct binder *binder, struct ffn *ffn, const struct ffn_shape *shape,
              const struct ffn_names *names, const char *prefix, size_t dense_width);

/* One serves every layer of a step. It lies in the step's arena, which records a failure. */
struct ffn_scratch *ffn_scratch_new(struct step *step, const struct ffn_shape *shape,
                                    size_t max_dense_width);

/* `stream` is the residual, [n_rows][hidden]. Only the last call changes it. */
void ffn_before_experts(struct step *step, const struct ffn *ffn, struct ffn_scratch *scratch,
                        const float *stream);
bool ffn_beside_experts(struct step *step, const struct ffn *ffn, struct ffn_scratch *scratch,
                        struct error *err);
void ffn_guess_routes(struct step *step, const struct ffn *next, struct ffn_scratch *scratch,
                      const float *stream);
void ffn_after_experts(struct step *step, const struct ffn *ffn, struct ffn_scratch *scratch,
                       float *stream);
