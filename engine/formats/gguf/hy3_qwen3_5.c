/* Hy3, and Qwen3.5 and Qwen3.6 MoE. Converters differ in how they state each layer's kind, or
 * whether they do, so that is read from the tensors. */
#include "engine/formats/gguf/architecture.h"

#include <inttypes.h>

static int64_t key_int(const struct gguf_model *model, const char *key, int64_t otherwise)
{
    return gguf_int(gguf_key(model, key), 0, otherwise);
}

/* 0, which the family refuses, unless both keys hold sizes. */
static int64_t key_ratio(const struct gguf_model *model, const char *key, const char *divisor_key)
{
    int64_t divisor = key_int(model, divisor_key, 0);
    return divisor > 0 ? key_int(model, key, 0) / divisor : 0;
}

/* ---- Hy3 ---- */

#define GATING_SIGMOID 2

static const struct gguf_rename hy3_keys[] = {
    {"expert_weights_scale", "router_scaling_factor"},
    {"expert_weights_norm", "route_norm"},
    {0},
};

static const struct gguf_rename hy3_layer_tensors[] = {
    {"ffn_gate_inp.", "mlp.router.gate."},
    {"exp_probs_b", "mlp.expert_bias"},
    {"exp_probs_b.bias", "mlp.expert_bias"},
    {"ffn_gate_shexp.", "mlp.shared_mlp.gate_proj."},
    {"ffn_up_shexp.", "mlp.shared_mlp.up_proj."},
    {"ffn_down_shexp.", "mlp.shared_mlp.down_proj."},
    {"nextn.", NULL},
    {0},
};

static const struct gguf_rename hy3_head_tensors[] = {
    {"nextn.enorm.", "enorm."},
    {"nextn.hnorm.", "hnorm."},
    {"nextn.eh_proj.", "eh_proj."},
    {"nextn.shared_head_norm.", "final_layernorm."},
    {0},
};

static bool configure_hy3(const struct gguf_model *model, struct buffer *config, struct error *err)
{
    static const struct gguf_layer_kinds kinds = {"mlp_layer_types", "ffn_gate_inp.weight",
                                                  "sparse", "dense"};
    int64_t n_shared =
        key_ratio(model, "expert_shared_feed_forward_length", "expert_feed_forward_length");
    if (n_shared > 0)
        buffer_printf(config, ",\n\"num_shared_experts\": %" PRId64, n_shared);
    if (key_int(model, "expert_gating_func", GATING_SIGMOID) != GATING_SIGMOID)
        buffer_append_text(config, ",\n\"moe_router_use_sigmoid\": false");
    return gguf_append_layers(model, config, &kinds, err);
}

const struct gguf_architecture gguf_hy_v3 = {
    .name = "hy_v3",
    .model_type = "hy_v3",
    .keys = hy3_keys,
    .configure = configure_hy3,
    .tensors = gguf_usual_tensors,
    .layer_tensors = {hy3_layer_tensors, gguf_usual_layer_tensors},
    .layer_prefix = "model.layers.",
    .bank_prefix = "",
    .head_tensors = hy3_head_tensors,
};

/* ---- Qwen ---- */

static const struct gguf_rename qwen_keys[] = {
    {"expert_shared_feed_forward_length", "shared_expert_intermediate_size"},
    {"rope.dimension_count", "gguf_rotary_dim"},
    {"ssm.conv_kernel", "linear_conv_kernel_dim"},
    {"ssm.state_size", "linear_key_head_dim"},
    {"ssm.group_count", "linear_num_key_heads"},
    {"ssm.time_step_rank", "linear_num_value_heads"},
    {"ssm.v_head_reordered", "gguf_v_head_reordered"},
    {0},
};

/* Ollama's files also hold the vision tower. Its older ones have the head under "mtp.", with
 * nothing to tell which of those norms have had 1 added, so they run without it. */
static const struct gguf_rename qwen_tensors[] = {
    {"token_embd.", "model.embed_tokens."},
    {"output_norm.", "model.norm."},
    {"output.", "lm_head."},
    {"v.", NULL},
    {"mm.", NULL},
    {"mtp.", NULL},
    {0},
};

static const struct gguf_rename qwen_layer_tensors[] = {
    {"attn_qkv.", "linear_attn.in_proj_qkv."},
    {"attn_gate.", "linear_attn.in_proj_z."},
    {"ssm_alpha.", "linear_attn.in_proj_a."},
    {"ssm_beta.", "linear_attn.in_proj_b."},
    {"ssm_conv1d.", "linear_attn.conv1d."},
    {"ssm_a", "linear_attn.ssm_a"},
    {"ssm_dt.bias", "linear_attn.dt_bias"},
    {"ssm_dt", "linear_attn.dt_bias"}, /* Ollama's spelling */
    {"ssm_norm.", "linear_attn.norm."},
    {"ssm_out.", "linear_attn.out_proj."},
    {"post_attention_norm.", "post_attention_layernorm."},
    {"ffn_gate_inp_shexp.", "mlp.shared_expert_gate."},
    {"ffn_gate_shexp.", "mlp.shared_expert.gate_proj."},
    {"ffn_up_shexp.", "mlp.shared_expert.up_proj."},
    {"ffn_down_shexp.", "mlp.shared_expert.down_proj."},
    {"nextn.", NULL},
    {0},
};

/* The converter adds 1 to these norms, as it does to the others. */
static const struct gguf_rename qwen_head_tensors[] = {
    {"nextn.enorm.", "pre_fc_norm_embedding."},
    {"nextn.hnorm.", "pre_fc_norm_hidden."},
    {"nextn.eh_proj.", "fc."},
    {"nextn.shared_head_norm.", "norm."},
    {0},
};

static bool configure_qwen(const struct gguf_model *model, struct buffer *config, struct error *err)
{
    static const struct gguf_layer_kinds kinds = {"layer_types", "ssm_a", "linear_attention",
                                                  "full_attention"};
    /* Ollama gives a count for each layer, which is 0 for the recurrent ones. */
    struct gguf_value kv_heads = gguf_key(model, "attention.head_count_kv");
    int64_t n_kv_heads = 0;
    for (size_t i = 0; i < kv_heads.count && n_kv_heads == 0; i++)
        n_kv_heads = gguf_int(kv_heads, i, 0);
    buffer_printf(config,
                  ",\n\"num_key_value_heads\": %" PRId64 ",\n\"linear_value_head_dim\": %" PRId64,
                  n_kv_heads, key_ratio(model, "ssm.inner_size", "ssm.time_step_rank"));
    return gguf_append_layers(model, config, &kinds, err);
}

const struct gguf_architecture gguf_qwen35moe = {
    .name = "qwen35moe",
    .model_type = "qwen3_5_moe",
    .keys = qwen_keys,
    .configure = configure_qwen,
    .tensors = qwen_tensors,
    .layer_tensors = {qwen_layer_tensors, gguf_usual_layer_tensors},
    .layer_prefix = "model.layers.",
    .bank_prefix = "",
    .head_tensors = qwen_head_tensors,
    .head_prefix = "mtp.",
};
