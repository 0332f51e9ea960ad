/* Kimi K3's text path, as kimi_k3_bind.c describes it and kimi_k3_forward.c computes it. Fields
 * have the checkpoint's names. */
#pragma once

#include "engine/blocks/attn_res.h"
#include "engine/blocks/delta_rule.h"
#include "engine/blocks/shared_expert.h"
#include "engine/blocks/short_conv.h"
#include "engine/models/family.h"
#include "engine/models/mla.h"

#define KIMI_MAX_HEADS 1024

/* Kimi Delta Attention. */
struct kimi_kda {
    struct kimi_convolved {
        struct matrix proj;
        struct short_conv conv;
        size_t history; /* a state region */
    } q, k, v;
    struct matrix f_a, f_b, b;
    const float *dt_bias, *o_norm;
    const float *a_log, *ssm_a; /* one of them; GGUF's is -exp(a_log) */
    size_t state;               /* a state region */
};

/* The routed experts work on a narrower, latent vector. */
struct kimi_moe {
    struct router router;
    struct matrix gate, down, up;
    const float *norm; /* NULL if the model has none */
};

/* How a sublayer, or the head, gets its input from the residuals. */
struct kimi_input {
    struct attn_res mix;
    const float *norm;
};

struct kimi_layer {
    struct kimi_input attention_input, ffn_input;
    bool is_mla, is_gated;
    struct kimi_kda kda;
    struct mla_layer mla;
    struct matrix g, o; /* the output gate and projection of either kind */

    int bank; /* NO_BANK in a dense layer */
    struct kimi_moe moe;
    bool has_ffn;
    struct shared_expert ffn; /* the dense FFN, or the shared experts as one */
};

struct kimi {
    size_t hidden, block_layers;
    float eps;
    struct delta_shape kda;
    size_t conv_taps;
    float gate_lower_bound;
    struct mla mla;
    struct router router;
    struct bank bank;

    struct matrix embedding, own_head;
    const struct matrix *head;
    struct kimi_input head_input;
    struct kimi_layer *layers;
};

void kimi_k3_bind(struct binder *binder);
