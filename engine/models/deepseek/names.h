/* The ways in which a DeepSeek checkpoint names its tensors. */
#pragma once

#include "engine/models/binder.h"

struct deepseek_compressor_names {
    const char *wkv, *wgate, *position_bias, *norm;
};

/* A name that is a prefix ends with its separator. Those after `layers` follow "<layers>N.". */
struct deepseek_names {
    const char *embedding, *head_hyper, *final_norm, *head;
    const char *layers;
    const char *attn_hyper, *attn_norm, *ffn_hyper, *ffn_norm;
    const char *wq_a, *q_norm, *wq_b, *wkv, *kv_norm, *sinks, *wo_a, *wo_b;
    struct deepseek_compressor_names compressor, key_compressor;
    const char *indexer_wq_b, *weights_proj;
    const char *gate, *gate_bias, *token_experts;
    const char *shared[EXPERT_MATRIX_COUNT];
    struct expert_naming experts[2];
};

/* The vendor's, unless the checkpoint was saved by transformers. */
struct deepseek_names deepseek_names(const struct binder *binder);
