/* The plain decoder that several families share: pre-norm layers of grouped-query attention with
 * rotary positions, then softmax-routed experts. A family reads the common config, sets what is
 * its own, and binds. */
#pragma once

#include "engine/blocks/attention.h"
#include "engine/models/family.h"

enum qk_norm {
    QK_NORM_NONE,
    QK_NORM_PER_HEAD,
    QK_NORM_ACROSS_HEADS,
};

struct decoder_layer {
    const float *attention_norm, *ffn_norm;
    struct matrix q, k, v, o;
    const float *q_bias, *k_bias, *v_bias, *o_bias; /* NULL if the model has none */
    const float *q_norm, *k_norm;
    size_t cache; /* a state region */

    size_t dense_width; /* if not 0, the layer has one dense MLP and no experts */
    struct matrix gate, up, down;
    struct matrix router;
    int bank;
};

struct decoder {
    size_t hidden, expert_width;
    float eps;
    struct attention_shape attention;
    struct rope rope;
    enum qk_norm qk_norm;
    float clip_qkv; /* 0 for none */
    struct router router;
    float embedding_scale, residual_scale, logit_scale;

    struct matrix embedding, own_head;
    const struct matrix *head;
    const float *final_norm;
    struct decoder_layer *layers;
};

/* The names of a layer's routed part, after "model.layers.N.". */
struct decoder_names {
    const char *router;
    struct expert_naming experts[3];
};

/* What transformers calls them unless a family says otherwise. */
extern const struct decoder_names decoder_usual_names;

/* NULL if the config is wrong. `expert_width_key` is the family's name for that size. */
struct decoder *decoder_configure(struct binder *binder, const char *expert_width_key,
                                  double default_eps);
void decoder_bind(struct binder *binder, struct decoder *decoder,
                  const struct decoder_names *names);

void *decoder_prepare(struct step *step);
bool decoder_embed(struct step *step, struct error *err);
bool decoder_before_experts(struct step *step, size_t layer_id, struct error *err);
void decoder_guess_routes(struct step *step, size_t layer_id);
bool decoder_after_experts(struct step *step, size_t layer_id, struct error *err);
void decoder_logits(struct step *step, size_t first, size_t n_rows, float *out);

#define DECODER_FAMILY(type, bind_function)                                                        \
    {                                                                                              \
        .model_type = (type), .bind = (bind_function), .prepare = decoder_prepare,                 \
        .embed = decoder_embed, .before_experts = decoder_before_experts,                          \
        .guess_routes = decoder_guess_routes, .after_experts = decoder_after_experts,              \
        .logits = decoder_logits,                                                                  \
    }
