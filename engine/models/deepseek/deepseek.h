/* DeepSeek V4.1 Flash and V4 Flash. Both carry several residual streams, attend to a short window
 * and to compressed entries, and add a shared expert to the routed ones. config.c settles what each
 * layer has, bind.c names its tensors, and forward.c and attend.c compute it. */
#pragma once

#include "engine/blocks/compressor.h"
#include "engine/blocks/engram.h"
#include "engine/blocks/engram_hash.h"
#include "engine/blocks/indexer.h"
#include "engine/blocks/shared_expert.h"
#include "engine/blocks/sparse_attention.h"
#include "engine/models/deepseek/dspark.h"
#include "engine/models/family.h"

enum deepseek_version {
    DEEPSEEK_V4,
    DEEPSEEK_V41,
};

struct deepseek_indexer {
    enum indexer_role role;
    struct matrix wq_b, weights_proj;
};

/* What a layer makes of each `ratio` positions: an entry, and perhaps a key to find it by. */
struct deepseek_memory {
    struct compressor compressor;
    size_t entries; /* a state region */

    bool has_keys;
    struct matrix wk; /* V4.1 projects the entry, */
    const float *k_norm;
    struct compressor key_compressor; /* and V4 pools again */
    size_t keys;                      /* a state region */
};

struct deepseek_layer {
    bool has_engram;
    size_t engram_index; /* in engram_layer_ids */
    int table;
    struct engram_weights engram;

    struct hyper_weights attn_hyper, ffn_hyper;
    const float *attn_norm, *ffn_norm;

    struct matrix wq_a, wq_b, wkv, wo_a, wo_b;
    const float *q_norm, *kv_norm, *sinks;
    size_t window; /* a state region */

    size_t ratio;                         /* 0 if it attends to the window alone */
    const struct deepseek_memory *memory; /* its own or an earlier layer's */
    struct deepseek_memory own_memory;
    bool sparse;  /* it attends to the entries that the latest indexer chose, not to all */
    bool indexes; /* it has an indexer of its own */
    struct deepseek_indexer indexer;

    struct matrix gate;
    struct router router;
    const float *image_bias; /* takes the place of the router's at the positions of an image */
    bool routes_by_token;
    const float *token_experts; /* [vocab][top_k] */
    struct shared_expert shared;
    int bank;
};

struct deepseek {
    enum deepseek_version version;
    size_t hidden, q_lora_rank, o_groups, o_lora_rank;
    float eps;
    struct hyper_shape hyper;
    struct sparse_attention_shape attention;
    struct indexer_shape indexer;
    struct rope window_rope, memory_rope; /* for the layers without a memory, and those with one */
    struct bank experts;
    size_t shared_width;
    size_t last_writer; /* the last layer with a memory of its own, or 0 */

    struct engram_hash_config engram;
    size_t engram_columns, engram_head_dim;
    struct engram_hash hash;

    struct matrix embedding, own_head;
    const struct matrix *head;
    struct hyper_weights head_hyper; /* V4 only */
    const float *final_norm;
    struct deepseek_layer *layers; /* and after them DSpark's stages */
};

static inline bool deepseek_writes_memory(const struct deepseek_layer *layer)
{
    return layer->memory == &layer->own_memory;
}

/* NULL if the config is wrong. */
struct deepseek *deepseek_configure(struct binder *binder, enum deepseek_version version);
/* NULL if the config has no DSpark, or is wrong. */
struct dspark *deepseek_configure_dspark(struct binder *binder);
void deepseek_bind(struct binder *binder, enum deepseek_version version);
const void *deepseek_bind_dspark(struct binder *binder);
const void *deepseek_bind_vision(struct binder *binder);
bool deepseek_load(struct model *model, struct error *err);
