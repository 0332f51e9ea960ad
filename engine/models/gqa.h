/* The decoder's usual mixer: grouped-query attention with rotary positions. */
#pragma once

#include "engine/blocks/attention.h"
#include "engine/models/decoder.h"

enum qk_norm {
    QK_NORM_NONE,
    QK_NORM_PER_HEAD,
    QK_NORM_ACROSS_HEADS,
};

struct gqa {
    size_t hidden;
    float eps;
    struct attention_shape attention;
    struct rope rope;
    bool rotates_neighbours; /* and not the two halves of a head */
    enum qk_norm qk_norm;
    float clip_qkv; /* 0 for none */
    /* q_proj gives each head a query and then a gate, whose sigmoid multiplies what it attends to.
     */
    bool gated;
};

/* What a family takes a config to mean when it is silent. */
struct gqa_defaults {
    size_t head_dim; /* 0 for hidden_size / num_attention_heads */
    double theta;
    double rotary_share; /* partial_rotary_factor, or 0 if the family always rotates a whole head */
};

/* Makes it the decoder's first mixer, and returns it for the family to adjust. NULL if the config
 * is wrong, or if `decoder` is. */
struct gqa *gqa_configure(struct binder *binder, struct decoder *decoder,
                          struct gqa_defaults defaults);
