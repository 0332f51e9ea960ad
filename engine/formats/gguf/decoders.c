/* The architectures that are plain decoders. */
#include "engine/formats/gguf/architecture.h"

const struct gguf_rename gguf_usual_tensors[] = {
    {"token_embd.", "model.embed_tokens."},
    {"output_norm.", "model.norm."},
    {"output.", "lm_head."},
    {0},
};

const struct gguf_rename gguf_usual_layer_tensors[] = {
    {"attn_norm.", "input_layernorm."},
    {"attn_q.", "self_attn.q_proj."},
    {"attn_k.", "self_attn.k_proj."},
    {"attn_v.", "self_attn.v_proj."},
    {"attn_output.", "self_attn.o_proj."},
    {"attn_q_norm.", "self_attn.q_norm."},
    {"attn_k_norm.", "self_attn.k_norm."},
    {"ffn_norm.", "post_attention_layernorm."},
    {"ffn_gate.", "mlp.gate_proj."},
    {"ffn_up.", "mlp.up_proj."},
    {"ffn_down.", "mlp.down_proj."},
    {"ffn_gate_inp.", "mlp.gate."},
    {0},
};

const struct gguf_rename gguf_latent_layer_tensors[] = {
    {"attn_q_a.", "self_attn.q_a_proj."},
    {"attn_q_b.", "self_attn.q_b_proj."},
    {"attn_q_a_norm.", "self_attn.q_a_layernorm."},
    {"attn_kv_a_mqa.", "self_attn.kv_a_proj_with_mqa."},
    {"attn_kv_a_norm.", "self_attn.kv_a_layernorm."},
    {"attn_k_b.", "self_attn.attn_k_b."},
    {"attn_v_b.", "self_attn.attn_v_b."},
    {0},
};

#define PLAIN_DECODER                                                                              \
    .tensors = gguf_usual_tensors, .layer_prefix = "model.layers.", .bank_prefix = ""

const struct gguf_architecture gguf_qwen3moe = {
    .name = "qwen3moe",
    .model_type = "qwen3_moe",
    .constants = "\"norm_topk_prob\": true",
    .layer_tensors = {gguf_usual_layer_tensors},
    PLAIN_DECODER,
};

const struct gguf_architecture gguf_olmoe = {
    .name = "olmoe",
    .model_type = "olmoe",
    .keys = (const struct gguf_rename[]){{"attention.clamp_kqv", "clip_qkv"}, {0}},
    .layer_tensors = {gguf_usual_layer_tensors},
    PLAIN_DECODER,
};

static const struct gguf_rename granite_keys[] = {
    {"attention.scale", "attention_multiplier"},
    {"embedding_scale", "embedding_multiplier"},
    {"residual_scale", "residual_multiplier"},
    {"logit_scale", "logits_scaling"},
    {0},
};

static const struct gguf_rename granite_tensors[] = {
    {"ffn_gate_inp.", "block_sparse_moe.router.layer."},
    {0},
};

const struct gguf_architecture gguf_granitemoe = {
    .name = "granitemoe",
    .model_type = "granitemoe",
    .keys = granite_keys,
    .layer_tensors = {granite_tensors, gguf_usual_layer_tensors},
    PLAIN_DECODER,
};
