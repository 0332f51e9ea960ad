/* Kimi K3. The tensors that the converter rewrites keep GGUF's names. */
#include "engine/formats/gguf/architecture.h"

#include "engine/base/common.h"

#define MODEL "language_model.model."
#define MOE "block_sparse_moe."

static const struct gguf_rename keys[] = {
    {"attn_res.block_size", "attn_res_block_size"},
    {"activation.situ_beta", "activation_situ_beta"},
    {"activation.situ_linear_beta", "activation_situ_linear_beta"},
    {"expert_used_count", "num_experts_per_token"},
    {"expert_shared_count", "num_shared_experts"},
    {"expert_latent_length", "routed_expert_hidden_size"},
    {"expert_weights_norm", "moe_renormalize"},
    {"expert_group_count", "num_expert_group"},
    {"expert_group_used_count", "topk_group"},
    {0},
};

static const struct gguf_rename kda_keys[] = {
    {"attention.head_count", "num_heads"},
    {"kda.head_dim", "head_dim"},
    {"kda.gate_lower_bound", "gate_lower_bound"},
    {"ssm.conv_kernel", "short_conv_kernel_size"},
    {0},
};

static const struct gguf_rename tensors[] = {
    {"token_embd.", MODEL "embed_tokens."},
    {"output_norm.", MODEL "norm."},
    {"output_res_score.", MODEL "output_attn_res_score."},
    {"output.", "language_model.lm_head."},
    {0},
};

static const struct gguf_rename layer_tensors[] = {
    {"attn_res_score.", "self_attention_res_score."},
    {"ffn_res_score.", "mlp_res_score."},
    {"ssm_conv1d_q.", "self_attn.q_conv1d."},
    {"ssm_conv1d_k.", "self_attn.k_conv1d."},
    {"ssm_conv1d_v.", "self_attn.v_conv1d."},
    {"ssm_f_a.", "self_attn.f_a_proj."},
    {"ssm_f_b.", "self_attn.f_b_proj."},
    {"ssm_beta.", "self_attn.b_proj."},
    {"ssm_g.", "self_attn.g_proj."},
    {"ssm_norm.", "self_attn.o_norm."},
    {"ssm_dt.bias", "self_attn.dt_bias"},
    {"ssm_a", "self_attn.ssm_a"},
    {"attn_gate.", "self_attn.g_proj."},
    {"ffn_gate_inp.", MOE "gate."},
    {"exp_probs_b.bias", MOE "gate.e_score_correction_bias"},
    {"ffn_routed_down.", MOE "routed_expert_down_proj."},
    {"ffn_routed_norm.", MOE "routed_expert_norm."},
    {"ffn_routed_up.", MOE "routed_expert_up_proj."},
    {"ffn_gate_shexp.", MOE "shared_experts.gate_proj."},
    {"ffn_up_shexp.", MOE "shared_experts.up_proj."},
    {"ffn_down_shexp.", MOE "shared_experts.down_proj."},
    {0},
};

static const char *has_tensor(const struct gguf_model *model, const char *ending)
{
    for (size_t i = 0; i < model->n_tensors; i++)
        if (strstr(model->tensors[i].name, ending))
            return "true";
    return "false";
}

/* A layer without key heads is KDA. The config counts layers from 1. */
static void append_layers(struct buffer *config, const struct gguf_model *model, bool mla)
{
    struct gguf_value heads = gguf_key(model, "attention.head_count_kv");
    buffer_printf(config, ",\n\"%s\": [", mla ? "full_attn_layers" : "kda_layers");
    for (size_t i = 0, count = 0; i < heads.count; i++)
        if ((gguf_int(heads, i, 0) != 0) == mla)
            buffer_printf(config, "%s%zu", count++ ? ", " : "", i + 1);
    buffer_append_text(config, "]");
}

static bool configure(const struct gguf_model *model, struct buffer *config, struct error *err)
{
    (void)err;
    gguf_append_latent_sizes(config, model);
    buffer_printf(config,
                  ",\n\"mla_use_output_gate\": %s,\n"
                  "\"latent_moe_use_norm\": %s,\n\"moe_router_activation_func\": \"%s\",\n"
                  "\"linear_attn_config\": {\"use_full_rank_gate\": true",
                  has_tensor(model, ".attn_gate."), has_tensor(model, ".ffn_routed_norm."),
                  gguf_scoring(model));
    gguf_append_members(config, model, kda_keys);
    append_layers(config, model, false);
    append_layers(config, model, true);
    buffer_append_text(config, "}");
    return true;
}

const struct gguf_architecture gguf_kimi_k3 = {
    .name = "kimi-k3",
    .model_type = "kimi_k3",
    .keys = keys,
    .constants = "\"hidden_act\": \"situ\", \"mla_use_nope\": true",
    .configure = configure,
    .tensors = tensors,
    .layer_tensors = {layer_tensors, gguf_latent_layer_tensors, gguf_usual_layer_tensors},
    .layer_prefix = MODEL "layers.",
    .bank_prefix = MOE,
    .ignores_template = true,
};
