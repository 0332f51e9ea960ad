#include "engine/models/deepseek/names.h"

static const struct deepseek_names official = {
    .embedding = "embed.weight",
    .head_hyper = "hc_head_",
    .final_norm = "norm.weight",
    .head = "head.weight",
    .layers = "layers.",
    .attn_hyper = "hc_attn_",
    .attn_norm = "attn_norm.weight",
    .ffn_hyper = "hc_ffn_",
    .ffn_norm = "ffn_norm.weight",
    .wq_a = "attn.wq_a.weight",
    .q_norm = "attn.q_norm.weight",
    .wq_b = "attn.wq_b.weight",
    .wkv = "attn.wkv.weight",
    .kv_norm = "attn.kv_norm.weight",
    .sinks = "attn.attn_sink",
    .wo_a = "attn.wo_a.weight",
    .wo_b = "attn.wo_b.weight",
    .compressor = {"attn.compressor.wkv.weight", "attn.compressor.wgate.weight",
                   "attn.compressor.ape", "attn.compressor.norm.weight"},
    .key_compressor = {"attn.indexer.compressor.wkv.weight", "attn.indexer.compressor.wgate.weight",
                       "attn.indexer.compressor.ape", "attn.indexer.compressor.norm.weight"},
    .indexer_wq_b = "attn.indexer.wq_b.weight",
    .weights_proj = "attn.indexer.weights_proj.weight",
    .gate = "ffn.gate.weight",
    .gate_bias = "ffn.gate.bias",
    .token_experts = "ffn.gate.tid2eid",
    .shared = {"ffn.shared_experts.w1.weight", "ffn.shared_experts.w3.weight",
               "ffn.shared_experts.w2.weight"},
    .experts = {{"ffn.experts.", {"w1.weight", "w3.weight", "w2.weight"}}},
};

/* What transformers keeps in memory, and saves with save_original_format=False. */
static const struct deepseek_names in_memory = {
    .embedding = "model.embed_tokens.weight",
    .head_hyper = "model.hc_head.hc_",
    .final_norm = "model.norm.weight",
    .head = "lm_head.weight",
    .layers = "model.layers.",
    .attn_hyper = "attn_hc.",
    .attn_norm = "input_layernorm.weight",
    .ffn_hyper = "ffn_hc.",
    .ffn_norm = "post_attention_layernorm.weight",
    .wq_a = "self_attn.q_a_proj.weight",
    .q_norm = "self_attn.q_a_norm.weight",
    .wq_b = "self_attn.q_b_proj.weight",
    .wkv = "self_attn.kv_proj.weight",
    .kv_norm = "self_attn.kv_norm.weight",
    .sinks = "self_attn.sinks",
    .wo_a = "self_attn.o_a_proj.weight",
    .wo_b = "self_attn.o_b_proj.weight",
    .compressor = {"self_attn.compressor.kv_proj.weight", "self_attn.compressor.gate_proj.weight",
                   "self_attn.compressor.position_bias", "self_attn.compressor.kv_norm.weight"},
    .key_compressor = {"self_attn.compressor.indexer.kv_proj.weight",
                       "self_attn.compressor.indexer.gate_proj.weight",
                       "self_attn.compressor.indexer.position_bias",
                       "self_attn.compressor.indexer.kv_norm.weight"},
    .indexer_wq_b = "self_attn.compressor.indexer.q_b_proj.weight",
    .weights_proj = "self_attn.compressor.indexer.scorer.weights_proj.weight",
    .gate = "mlp.gate.weight",
    .gate_bias = "mlp.gate.e_score_correction_bias",
    .token_experts = "mlp.gate.tid2eid",
    .shared = {"mlp.shared_experts.gate_proj.weight", "mlp.shared_experts.up_proj.weight",
               "mlp.shared_experts.down_proj.weight"},
    .experts = {{.gate_up = "mlp.experts.gate_up_proj", .down = "mlp.experts.down_proj"}},
};

struct deepseek_names deepseek_names(const struct binder *binder)
{
    if (binder_has_tensor(binder, "%s0.%s", in_memory.layers, in_memory.sinks))
        return in_memory;
    struct deepseek_names names = official;
    /* By default transformers goes only part of the way back to the vendor's names. */
    if (binder_has_tensor(binder, "%s0.%s", in_memory.layers, official.sinks)) {
        names.layers = in_memory.layers;
        names.final_norm = in_memory.final_norm;
    }
    if (binder_has_tensor(binder, "%s", in_memory.embedding))
        names.embedding = in_memory.embedding;
    if (binder_has_tensor(binder, "%sfn", in_memory.head_hyper))
        names.head_hyper = in_memory.head_hyper;
    if (binder_has_tensor(binder, "%s0.attn.norm.weight", names.layers))
        names.kv_norm = "attn.norm.weight";
    return names;
}
