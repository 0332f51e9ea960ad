/* DeepSeek V4.1, in the layout of llama.cpp's converter. Engram's hashes are derived as they are
 * for the checkpoint, from the tokenizer and the sizes here. */
#include "engine/formats/gguf/sides.h"

#include "engine/blocks/bank.h"

#include <inttypes.h>

#define TABLE "per_layer_token_embd.weight"

static const struct gguf_rename keys[] = {
    {"rope.dimension_count", "qk_rope_head_dim"},
    {"attention.output_group_count", "o_groups"},
    {"attention.output_lora_rank", "o_lora_rank"},
    {"attention.sliding_window", "sliding_window"},
    {"attention.compress_rope_freq_base", "compress_rope_theta"},
    {"attention.compress_ratios", "compress_ratios"},
    {"attention.kv_source_layers", "kv_source_layer_ids"},
    {"attention.indexer.source_layers", "index_source_layer_ids"},
    {"attention.indexer.head_count", "index_n_heads"},
    {"attention.indexer.key_length", "index_head_dim"},
    {"attention.indexer.top_k", "index_topk"},
    {"attention.indexer.candidate_source_layer", "candidate_source_layer_id"},
    {"attention.indexer.candidate_top_k_blocks", "candidate_topk_blocks"},
    {"attention.indexer.candidate_block_size", "candidate_block_size"},
    {"expert_count", "n_routed_experts"},
    {"expert_shared_count", "n_shared_experts"},
    {"hyper_connection.count", "hc_mult"},
    {"hyper_connection.sinkhorn_iterations", "hc_sinkhorn_iters"},
    {"hyper_connection.epsilon", "hc_eps"},
    {"ple.layers", "engram_layer_ids"},
    {"ple.ngram_size", "engram_max_ngram_size"},
    {"ple.heads_per_ngram", "engram_n_heads"},
    {"embedding_length_per_layer_input", "engram_head_dim"},
    {"engram.pad_token_id", "engram_pad_token_id"},
    {0},
};

static const struct gguf_rename tensors[] = {
    {"token_embd.", "embed."}, {"output_norm.", "norm."}, {"output.", "head."}, {TABLE, TABLE}, {0},
};

const struct gguf_rename gguf_deepseek41_layer_tensors[] = {
    {"hc_attn_fn.weight", "hc_attn_fn"},
    {"hc_attn_base.weight", "hc_attn_base"},
    {"hc_attn_scale.weight", "hc_attn_scale"},
    {"hc_ffn_fn.weight", "hc_ffn_fn"},
    {"hc_ffn_base.weight", "hc_ffn_base"},
    {"hc_ffn_scale.weight", "hc_ffn_scale"},
    {"attn_norm.", "attn_norm."},
    {"attn_q_a.", "attn.wq_a."},
    {"attn_q_a_norm.", "attn.q_norm."},
    {"attn_q_b.", "attn.wq_b."},
    {"attn_kv.", "attn.wkv."},
    {"attn_kv_a_norm.", "attn.kv_norm."},
    {"attn_output_a.", "attn.wo_a."},
    {"attn_output_b.", "attn.wo_b."},
    {"attn_sinks.weight", "attn.attn_sink"},
    {"attn_compressor_kv.", "attn.compressor.wkv."},
    {"attn_compressor_gate.", "attn.compressor.wgate."},
    {"attn_compressor_norm.", "attn.compressor.norm."},
    {"indexer.attn_k.", "attn.indexer.wk."},
    {"indexer.k_norm.", "attn.indexer.k_norm."},
    {"indexer.attn_q_b.", "attn.indexer.wq_b."},
    {"indexer.proj.", "attn.indexer.weights_proj."},
    {"ffn_norm.", "ffn_norm."},
    {"ffn_gate_inp.", "ffn.gate."},
    {"exp_probs_b.bias", "ffn.gate.bias"},
    {"exp_probs_b_vl.bias", "ffn.gate.bias_vl"},
    {"ffn_gate_shexp.", "ffn.shared_experts.w1."},
    {"ffn_up_shexp.", "ffn.shared_experts.w3."},
    {"ffn_down_shexp.", "ffn.shared_experts.w2."},
    {"engram_kv.", "engram.wkv."},
    {"engram_gate.weight", "engram.engram_gate"},
    {0},
};

static bool check_layout(const struct gguf_model *model, struct error *err)
{
    const char *mark =
        gguf_key(model, "ple.layers").kind == GGUF_ABSENT ? "no key ple.layers" : NULL;
    if (gguf_key(model, "engram.layer_ids").kind != GGUF_ABSENT)
        mark = "the key engram.layer_ids";
    if (gguf_key(model, "engram.encoding").kind != GGUF_ABSENT)
        mark = "the key engram.encoding";
    return !mark || error_set(err, ERROR_UNSUPPORTED,
                              "it is another layout of deepseek41, with %s; Shimmer reads the one "
                              "that llama.cpp's converter writes, with ple.layers and " TABLE,
                              mark);
}

/* The rows of one layer's table, which has a run of a prime length for each of its heads. */
static uint64_t table_rows(const struct gguf_model *model, size_t table)
{
    struct gguf_value primes = gguf_key(model, "ple.head_vocab_sizes");
    size_t n_heads = primes.count / gguf_key(model, "ple.layers").count;
    uint64_t n_rows = 0;
    for (size_t i = 0; i < n_heads; i++)
        n_rows += (uint32_t)gguf_int(primes, table * n_heads + i, 0);
    return n_rows;
}

static size_t table_count(const struct gguf_model *model)
{
    return min_size(gguf_key(model, "ple.layers").count, MODEL_MAX_TABLES);
}

static bool append_clamp(const struct gguf_model *model, struct buffer *config, struct error *err)
{
    const struct gguf_value lists[] = {gguf_key(model, "swiglu_clamp_exp"),
                                       gguf_key(model, "swiglu_clamp_shexp")};
    struct gguf_value first = {lists[0].kind, false, 1, lists[0].width, lists[0].data};
    bool same = first.kind == GGUF_FLOAT && lists[0].count > 0;
    for (size_t list = 0; list < COUNT_OF(lists); list++)
        for (size_t i = 0; same && i < lists[list].count; i++)
            same = lists[list].width == first.width &&
                   memcmp(lists[list].data + i * first.width, first.data, first.width) == 0;
    if (!same)
        return error_set(err, ERROR_UNSUPPORTED,
                         "swiglu_clamp_exp and swiglu_clamp_shexp must have one value throughout");
    buffer_append_text(config, ",\n\"swiglu_limit\": ");
    gguf_append_json(config, first);
    return true;
}

static bool configure(const struct gguf_model *model, struct buffer *config, struct error *err)
{
    struct gguf_value map = gguf_key(model, "engram.token_map");
    size_t n_classes = 0;
    for (size_t id = 0; id < map.count; id++)
        n_classes = max_size(n_classes, (size_t)gguf_int(map, id, 0) + 1);
    buffer_printf(config,
                  ",\n\"scoring_func\": \"%s\",\n\"engram_compressed_vocab_size\": %zu,\n"
                  "\"engram_vocab_size\": %" PRId64 ",\n\"engram_num_embeddings\": [",
                  gguf_scoring(model), n_classes,
                  gguf_int(gguf_key(model, "ple.head_vocab_sizes"), 0, 0));
    for (size_t table = 0; table < table_count(model); table++)
        buffer_printf(config, "%s%" PRIu64, table ? ", " : "", table_rows(model, table));
    buffer_append_text(config, "]");
    return append_clamp(model, config, err);
}

/* The file has the tables of all layers in one tensor, one after another. */
static bool list_tables(const struct gguf_model *model, struct checkpoint *checkpoint,
                        struct error *err)
{
    const struct tensor *whole = gguf_tensor(model, TABLE);
    uint64_t first = 0;
    for (size_t table = 0; table < table_count(model); table++) {
        uint64_t n_rows = table_rows(model, table);
        if (!whole || whole->n_dims != 2 || n_rows == 0 || first + n_rows > whole->dims[0])
            return error_set(err, ERROR_INVALID,
                             "%s lacks a tensor " TABLE " with the rows that ple.head_vocab_sizes "
                             "calls for; download it again",
                             checkpoint->source->location);
        struct path name;
        if (!path_format(&name, err, "layers.%" PRId64 ".engram.embed.weight",
                         gguf_int(gguf_key(model, "ple.layers"), table, 0)))
            return false;
        struct tensor part = *whole;
        uint64_t row_bytes = whole->size / whole->dims[0];
        part.name = arena_copy_text(&checkpoint->names, name.text);
        part.offset += first * row_bytes;
        part.size = n_rows * row_bytes;
        part.dims[0] = (uint32_t)n_rows;
        buffer_append(&checkpoint->table, &part, sizeof part);
        first += n_rows;
    }
    return true;
}

const struct gguf_architecture gguf_deepseek41 = {
    .name = "deepseek41",
    .model_type = "deepseek_v41",
    .keys = keys,
    .configure = configure,
    .check = check_layout,
    .tensors = tensors,
    .layer_tensors = {gguf_deepseek41_layer_tensors},
    .layer_prefix = "layers.",
    .bank_prefix = "",
    .list_more = list_tables,
    .sides = gguf_deepseek41_sides,
};
