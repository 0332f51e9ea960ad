/* GLM-5. The converter leaves every value as it is, but for the split of kv_b_proj. */
#include "engine/formats/gguf/architecture.h"

/* GLM-5.2 came with this context, and with layers that share an indexer. */
#define SHARING_CONTEXT 1048576
#define SHARING_PERIOD 4
#define SHARING_START 2

static const struct gguf_rename keys[] = {
    {"attention.indexer.head_count", "index_n_heads"},
    {"attention.indexer.key_length", "index_head_dim"},
    {"attention.indexer.top_k", "index_topk"},
    {"expert_shared_count", "n_shared_experts"},
    {"expert_group_count", "n_group"},
    {"expert_group_used_count", "topk_group"},
    {0},
};

static const struct gguf_rename layer_tensors[] = {
    {"indexer.attn_q_b.", "self_attn.indexer.wq_b."},
    {"indexer.attn_k.", "self_attn.indexer.wk."},
    {"indexer.k_norm.", "self_attn.indexer.k_norm."},
    {"indexer.proj.", "self_attn.indexer.weights_proj."},
    {"exp_probs_b.bias", "mlp.gate.e_score_correction_bias"},
    {"ffn_gate_shexp.", "mlp.shared_experts.gate_proj."},
    {"ffn_up_shexp.", "mlp.shared_experts.up_proj."},
    {"ffn_down_shexp.", "mlp.shared_experts.down_proj."},
    {"nextn.", NULL},
    {0},
};

static const struct gguf_rename head_tensors[] = {
    {"nextn.enorm.", "enorm."},
    {"nextn.hnorm.", "hnorm."},
    {"nextn.eh_proj.", "eh_proj."},
    {"nextn.shared_head_norm.", "shared_head.norm."},
    {0},
};

static bool lacks(const struct gguf_model *model, const char *key)
{
    return gguf_key(model, key).kind == GGUF_ABSENT;
}

/* Older files do not say which layers run an indexer, and their tensors do not tell, since some
 * have a copy in every layer. Like llama.cpp, this goes by the model's context. */
static void append_indexer_types(const struct gguf_model *model, struct buffer *config)
{
    struct gguf_value types = gguf_key(model, "attention.indexer.types");
    if (types.kind != GGUF_ABSENT) {
        buffer_append_text(config, ",\n\"indexer_types\": [");
        for (size_t i = 0; i < types.count; i++)
            buffer_printf(config, "%s\"%s\"", i ? ", " : "",
                          gguf_int(types, i, 0) ? "full" : "shared");
        buffer_append_text(config, "]");
    } else if (gguf_int(gguf_key(model, "context_length"), 0, 0) >= SHARING_CONTEXT) {
        buffer_printf(config, ",\n\"index_topk_freq\": %d,\n\"index_skip_topk_offset\": %d",
                      SHARING_PERIOD, SHARING_START + 1);
    }
}

static bool configure(const struct gguf_model *model, struct buffer *config, struct error *err)
{
    static const struct gguf_layer_kinds kinds = {"mlp_layer_types", "ffn_gate_inp.weight",
                                                  "sparse", "dense"};
    if (!lacks(model, "rope.scaling.yarn_log_multiplier"))
        return error_set(err, ERROR_UNSUPPORTED,
                         "it has yarn_log_multiplier, and GGUF leaves out the mscale that goes "
                         "with that; use the model's safetensors checkpoint");
    gguf_append_latent_sizes(config, model);
    append_indexer_types(model, config);
    /* GGUF's defaults for these are not the family's. */
    if (lacks(model, "expert_weights_norm"))
        buffer_append_text(config, ",\n\"norm_topk_prob\": false");
    if (lacks(model, "expert_weights_scale"))
        buffer_append_text(config, ",\n\"routed_scaling_factor\": 1");
    if (!lacks(model, "expert_gating_func"))
        buffer_printf(config, ",\n\"scoring_func\": \"%s\"", gguf_scoring(model));
    return gguf_append_layers(model, config, &kinds, err);
}

const struct gguf_architecture gguf_glm_dsa = {
    .name = "glm-dsa",
    .model_type = "glm_moe_dsa",
    .keys = keys,
    .configure = configure,
    .tensors = gguf_usual_tensors,
    .layer_tensors = {layer_tensors, gguf_latent_layer_tensors, gguf_usual_layer_tensors},
    .layer_prefix = "model.layers.",
    .bank_prefix = "",
    .head_tensors = head_tensors,
};
