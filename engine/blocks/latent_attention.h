/* Multi-head latent attention (MLA), over the caches of any number of sequences. A position keeps
 * one latent vector, from which each head's key and value are projected, and one part of a key that
 * all heads share. Keys and values are never expanded: for prefill and decode alike, queries are
 * carried into the latent space and the result out of it. The compute's owner calls it. */
#pragma once

#include "engine/kernels/compute.h"

struct latent_shape {
    size_t n_heads;
    size_t rank;               /* of the latent vector */
    size_t nope_dim, rope_dim; /* a key's projected part, and its shared part */
    size_t value_dim;
    float scale;                 /* of each query-key product */
    enum weight_type cache_type; /* WEIGHT_F32 or WEIGHT_F16 (which saturates) */
};

/* A cache takes this much for each position, one after another. */
size_t latent_position_bytes(const struct latent_shape *shape);

struct latent_row {
    void *cache; /* zero or stale beyond what was written */
    size_t position;
    /* NULL to see every position up to its own; or else the only ones, at least one of those. */
    const uint32_t *selected;
    size_t n_selected;
};

struct latent_batch {
    size_t n_rows;
    const struct latent_row *rows;
    /* Any norm and rotation have been applied to both. */
    const float *q;       /* [n_rows][n_heads][nope_dim + rope_dim] */
    const float *latents; /* [n_rows][rank + rope_dim] */
    float *out;           /* [n_rows][n_heads][value_dim] */
};

/* The projection from a latent vector to each head's key and value. It may be of any type, and
 * always meets f32 inputs. */
struct latent_up {
    struct matrix kv;   /* [n_heads][nope_dim + value_dim][rank], or the values alone */
    struct matrix keys; /* if it has rows, transposed as in GGUF: [n_heads][rank][nope_dim] */
};

/* Stores each row's latent, then attends unless q is NULL. Fails only if scratch cannot grow. */
bool latent_attention_forward(struct compute *compute, const struct latent_shape *shape,
                              const struct latent_up *up, const struct latent_batch *batch,
                              struct error *err);
