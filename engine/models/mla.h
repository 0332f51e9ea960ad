/* Multi-head latent attention as a part of a family's layer: its config, its weights, and the two
 * passes between which a family may rotate the queries and keys and choose positions. The output
 * projection is the family's. The step's owner makes the forward calls. */
#pragma once

#include "engine/blocks/latent_attention.h"
#include "engine/models/binder.h"
#include "engine/models/step.h"

#define MLA_MAX_HEADS 1024

/* What the layers of a model have in common. */
struct mla {
    size_t hidden, q_rank;
    struct latent_shape shape;
    enum weight_type assumed_type; /* of the matrices, when there is only a config */
};

struct mla_layer {
    const struct mla *mla;
    struct matrix q_a, q_b, kv_a;
    struct latent_up kv_b;
    const float *q_a_norm, *kv_a_norm;
    size_t cache; /* a state region */
};

/* One serves every layer of a step. Each buffer has a row for each of the step's. */
struct mla_scratch {
    float *q_latents; /* [q_rank] */
    float *q;         /* [n_heads][nope_dim + rope_dim] */
    float *latents;   /* [rank + rope_dim] */
    struct latent_row *rows;
};

struct mla mla_configure(struct binder *binder, size_t hidden);
/* `prefix` is such as "model.layers.3.". `layer` and `mla` lie in memory from binder_alloc. */
void mla_bind(struct binder *binder, struct mla_layer *layer, const struct mla *mla,
              const char *prefix);

/* The step's arena owns the memory, and records a failure. */
struct mla_scratch mla_scratch_new(struct step *step, const struct mla *mla);
/* Fills the scratch from x[n_rows][hidden]. Nothing is rotated, and a row sees every position. */
void mla_project(struct step *step, const struct mla_layer *layer,
                 const struct mla_scratch *scratch, const float *x);
/* The same without the queries. */
void mla_project_latents(struct step *step, const struct mla_layer *layer,
                         const struct mla_scratch *scratch, const float *x);
/* out[n_rows][n_heads][value_dim], or NULL to store the latents and no more. */
bool mla_attend(struct step *step, const struct mla_layer *layer, const struct mla_scratch *scratch,
                float *out, struct error *err);
