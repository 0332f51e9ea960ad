/* The decoder that several families share: one residual stream through pre-norm layers, each a
 * mixer across positions and then the feed-forward half. A family reads the common config, sets
 * what is its own, and binds. */
#pragma once

#include "engine/models/family.h"
#include "engine/models/ffn.h"

#define DECODER_MAX_MIXERS 2

/* A kind of attention or recurrence. A `shape` is what the layers of that kind have in common. */
struct mixer_kind {
    /* Returns one layer's weights, from binder_alloc. `prefix` is such as "model.layers.3.". */
    void *(*bind)(struct binder *binder, const void *shape, const char *prefix, size_t layer_id);
    /* Returns scratch for all of those layers, from step->arena. */
    void *(*prepare)(struct step *step, const void *shape);
    /* Optional: work that is done once for a step, before its layers. */
    void (*begin)(struct step *step, const void *shape, void *scratch);
    /* x and out are [n_rows][hidden], and x is normalised. */
    bool (*mix)(struct step *step, const void *weights, void *scratch, const float *x, float *out,
                struct error *err);
    /* For a kind that an MTP head uses: leaves the rows in the sequences' state, and no more. */
    bool (*remember)(struct step *step, const void *weights, void *scratch, const float *x,
                     struct error *err);
};

struct mixer {
    const struct mixer_kind *kind; /* NULL if unused */
    const void *shape;             /* from binder_alloc */
};

struct decoder_layer {
    size_t mixer;       /* which of the decoder's; the first unless the family says otherwise */
    size_t dense_width; /* if not 0, the layer has one dense MLP and no experts */

    const float *mixer_norm;
    const void *mixer_weights;
    struct ffn ffn;
};

struct decoder {
    const char *prefix;   /* of the names, "model." unless the family says otherwise */
    struct ffn_shape ffn; /* its hidden, eps and residual_scale hold for the whole model */
    struct mixer mixers[DECODER_MAX_MIXERS];
    float embedding_scale, logit_scale;
    bool tied;                    /* the embedding is also the head */
    struct decoder_layer *layers; /* with one to spare, for an MTP head */
    const struct ffn_names *names;

    struct matrix embedding, own_head;
    const float *final_norm;
};

/* What transformers calls them unless a family says otherwise. */
extern const struct ffn_names decoder_usual_names;

/* NULL if the config is wrong. `expert_width_keys` is the family's name for that size. The family
 * then sets at least one mixer. */
struct decoder *decoder_configure(struct binder *binder, const char *expert_width_keys,
                                  double default_eps);
void decoder_bind(struct binder *binder, struct decoder *decoder, const struct ffn_names *names);
void decoder_bind_layer(struct binder *binder, const struct decoder *decoder, size_t id,
                        const char *prefix);

struct decoder_scratch {
    float *stream, *normed, *update; /* [max_rows][hidden] */
    void *mixers[DECODER_MAX_MIXERS];
    struct ffn_scratch *ffn;
    /* For an MTP head. */
    float *joined; /* [max_rows][2][hidden] */
    struct step_row *head_rows;
};

void *decoder_prepare(struct step *step);
bool decoder_embed(struct step *step, struct error *err);
bool decoder_before_experts(struct step *step, size_t layer_id, struct error *err);
bool decoder_beside_experts(struct step *step, size_t layer_id, struct error *err);
void decoder_guess_routes(struct step *step, size_t layer_id);
bool decoder_after_experts(struct step *step, size_t layer_id, struct error *err);
void decoder_logits(struct step *step, size_t first, size_t n_rows, float *out);
/* The same with another final norm. */
void decoder_project_logits(struct step *step, const float *norm, size_t first, size_t n_rows,
                            float *out);

#define DECODER_FAMILY(type, bind_function, bind_head)                                             \
    {                                                                                              \
        .model_type = (type), .bind = (bind_function), .bind_extra[EXTRA_DRAFTER] = (bind_head),   \
        .prepare = decoder_prepare, .embed = decoder_embed,                                        \
        .before_experts = decoder_before_experts, .beside_experts = decoder_beside_experts,        \
        .guess_routes = decoder_guess_routes, .after_experts = decoder_after_experts,              \
        .logits = decoder_logits,                                                                  \
    }
