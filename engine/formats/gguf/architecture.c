#include "engine/formats/gguf/architecture.h"

#include "engine/base/common.h"

#include <inttypes.h>
#include <stdio.h>

#define MAX_LAYERS 1024

static const struct gguf_architecture *const architectures[] = {
    &gguf_deepseek41, &gguf_glm_dsa, &gguf_granitemoe, &gguf_hy_v3,
    &gguf_kimi_k3,    &gguf_olmoe,   &gguf_qwen35moe,  &gguf_qwen3moe,
};

static const struct gguf_rename shared_keys[] = {
    {"block_count", "num_hidden_layers"},
    {"context_length", "max_position_embeddings"},
    {"embedding_length", "hidden_size"},
    {"feed_forward_length", "intermediate_size"},
    {"expert_feed_forward_length", "moe_intermediate_size"},
    {"expert_count", "num_experts"},
    {"expert_used_count", "num_experts_per_tok"},
    {"expert_weights_norm", "norm_topk_prob"},
    {"expert_weights_scale", "routed_scaling_factor"},
    {"leading_dense_block_count", "first_k_dense_replace"},
    {"attention.head_count", "num_attention_heads"},
    {"attention.head_count_kv", "num_key_value_heads"},
    {"attention.key_length", "head_dim"},
    {"attention.q_lora_rank", "q_lora_rank"},
    {"attention.kv_lora_rank", "kv_lora_rank"},
    {"attention.layer_norm_rms_epsilon", "rms_norm_eps"},
    {"rope.freq_base", "rope_theta"},
    {0},
};

static const struct gguf_rename rope_keys[] = {
    {"rope.scaling.factor", "factor"},
    {"rope.scaling.original_context_length", "original_max_position_embeddings"},
    {"rope.scaling.yarn_beta_fast", "beta_fast"},
    {"rope.scaling.yarn_beta_slow", "beta_slow"},
    {"rope.scaling.yarn_attn_factor", "attention_factor"},
    {"rope.scaling.yarn_truncate", "truncate"},
    {0},
};

/* They keep these names, by which bind_bank knows them. */
static const char *const stacked_experts[] = {"ffn_gate_exps.weight", "ffn_up_exps.weight",
                                              "ffn_gate_up_exps.weight", "ffn_down_exps.weight"};

struct gguf_value gguf_key(const struct gguf_model *model, const char *key)
{
    char whole[128];
    snprintf(whole, sizeof whole, "%s.%s", model->architecture->name, key);
    return gguf_get(&model->header, whole);
}

const struct tensor *gguf_tensor(const struct gguf_model *model, const char *name)
{
    for (size_t i = 0; i < model->n_tensors; i++)
        if (strcmp(model->tensors[i].name, name) == 0)
            return &model->tensors[i];
    return NULL;
}

const char *gguf_scoring(const struct gguf_model *model)
{
    static const char *const names[] = {"", "softmax", "sigmoid", "", "sqrtsoftplus"};
    uint64_t id = (uint64_t)gguf_int(gguf_key(model, "expert_gating_func"), 0, 0);
    return id < COUNT_OF(names) ? names[id] : "";
}

/* block_count includes the trailing draft blocks, whether or not the file has their tensors. */
static bool count_blocks(const struct gguf_model *model, int64_t *n_layers, int64_t *n_drafts)
{
    int64_t n_blocks = gguf_int(gguf_key(model, "block_count"), 0, 0);
    *n_drafts = gguf_int(gguf_key(model, "nextn_predict_layers"), 0, 0);
    if (*n_drafts < 0 || *n_drafts >= n_blocks || n_blocks > MAX_LAYERS)
        return false;
    *n_layers = n_blocks - *n_drafts;
    return true;
}

bool gguf_is_of_head(const struct gguf_model *model, const char *gguf_name)
{
    size_t size = strlen(model->head_block);
    return size > 0 && strncmp(gguf_name, model->head_block, size) == 0;
}

bool gguf_find_architecture(struct gguf_model *model, struct error *err)
{
    struct gguf_text name = gguf_get_text(&model->header, "general.architecture");
    struct buffer known = {0};
    for (size_t i = 0; i < COUNT_OF(architectures); i++) {
        if (gguf_text_is(name, architectures[i]->name))
            model->architecture = architectures[i];
        buffer_printf(&known, "%s%s", i ? ", " : "", architectures[i]->name);
    }
    if (!model->architecture)
        error_format(err, ERROR_UNSUPPORTED, "it has the architecture '%.*s'; Shimmer runs %s",
                     (int)min_size(name.size, 80), name.bytes, buffer_text(&known));
    buffer_free(&known);
    if (!model->architecture)
        return false;
    int64_t n_layers, n_drafts;
    if (model->architecture->head_tensors && count_blocks(model, &n_layers, &n_drafts) &&
        n_drafts > 0)
        snprintf(model->head_block, sizeof model->head_block, "blk.%" PRId64 ".", n_layers);
    return !model->architecture->check || model->architecture->check(model, err);
}

static const struct gguf_rename *find_row(const struct gguf_rename *rows, const char *name)
{
    for (; rows && rows->gguf; rows++) {
        size_t size = strlen(rows->gguf);
        if (strncmp(name, rows->gguf, size) != 0)
            continue;
        /* Any other ending, such as a quantiser's ".scale", changes what the weight means. */
        const char *rest = name + size;
        if (rows->gguf[size - 1] == '.'
                ? !rows->checkpoint || strcmp(rest, "weight") == 0 || strcmp(rest, "bias") == 0
                : !*rest)
            return rows;
    }
    return NULL;
}

bool gguf_checkpoint_name(const struct gguf_model *model, const char *gguf_name, struct path *name,
                          struct error *err)
{
    const struct gguf_architecture *architecture = model->architecture;
    char layer[8], prefix[64] = "";
    int start = 0;
    sscanf(gguf_name, "blk.%7[0-9].%n", layer, &start);
    const char *rest = gguf_name + start;
    const struct gguf_rename *row = find_row(architecture->tensors, gguf_name);
    if (!row && start > 0) {
        snprintf(prefix, sizeof prefix, "%s%s.", architecture->layer_prefix, layer);
        if (gguf_is_of_head(model, gguf_name)) {
            row = find_row(architecture->head_tensors, rest);
            if (architecture->head_prefix)
                snprintf(prefix, sizeof prefix, "%s%s", architecture->head_prefix,
                         row ? "" : "layers.0.");
        }
        for (size_t i = 0; i < COUNT_OF(stacked_experts); i++)
            if (strcmp(rest, stacked_experts[i]) == 0)
                return path_format(name, err, "%s%s%s", prefix, architecture->bank_prefix, rest);
        for (size_t i = 0; !row && i < COUNT_OF(architecture->layer_tensors); i++)
            row = find_row(architecture->layer_tensors[i], rest);
    } else {
        rest = gguf_name;
    }
    if (!row)
        return error_set(err, ERROR_UNSUPPORTED,
                         "the tensor %s is not part of %s as Shimmer knows it; choose another file",
                         gguf_name, architecture->name);
    name->text[0] = '\0';
    return !row->checkpoint ||
           path_format(name, err, "%s%s%s", prefix, row->checkpoint, rest + strlen(row->gguf));
}

void gguf_append_members(struct buffer *config, const struct gguf_model *model,
                         const struct gguf_rename *keys)
{
    for (; keys && keys->gguf; keys++) {
        struct gguf_value value = gguf_key(model, keys->gguf);
        if (value.kind != GGUF_ABSENT) {
            buffer_printf(config, ",\n\"%s\": ", keys->checkpoint);
            gguf_append_json(config, value);
        }
    }
}

bool gguf_append_layers(const struct gguf_model *model, struct buffer *config,
                        const struct gguf_layer_kinds *kinds, struct error *err)
{
    int64_t n_layers, n_drafts;
    if (!count_blocks(model, &n_layers, &n_drafts))
        return error_set(err, ERROR_INVALID,
                         "its block_count must be above nextn_predict_layers, and at most %d",
                         MAX_LAYERS);
    if (n_drafts > 0 && !gguf_tensor(model, "blk.0.attn_norm.weight"))
        return error_set(err, ERROR_INVALID,
                         "it holds only a draft (MTP) layer; choose the whole model's file");
    buffer_printf(config, ",\n\"num_hidden_layers\": %" PRId64 ",\n\"%s\": [", n_layers,
                  kinds->key);
    for (int64_t id = 0; id < n_layers; id++) {
        char name[64];
        snprintf(name, sizeof name, "blk.%" PRId64 ".%s", id, kinds->tensor);
        buffer_printf(config, "%s\"%s\"", id ? ", " : "",
                      gguf_tensor(model, name) ? kinds->with : kinds->without);
    }
    buffer_append_text(config, "]");
    return true;
}

void gguf_append_latent_sizes(struct buffer *config, const struct gguf_model *model)
{
    /* head_count_kv is that of the latent cache, which all heads share. */
    static const struct gguf_rename keys[] = {
        {"attention.head_count", "num_key_value_heads"},
        {"attention.value_length_mla", "v_head_dim"},
        {"rope.dimension_count", "qk_rope_head_dim"},
        {0},
    };
    uint64_t key_dim = (uint64_t)gguf_int(gguf_key(model, "attention.key_length_mla"), 0, 0);
    uint64_t rope_dim = (uint64_t)gguf_int(gguf_key(model, "rope.dimension_count"), 0, 0);
    gguf_append_members(config, model, keys);
    buffer_printf(config, ",\n\"qk_nope_head_dim\": %" PRIu64, key_dim - rope_dim);
}

static void append_rope_scaling(struct buffer *config, const struct gguf_model *model)
{
    struct gguf_value type = gguf_key(model, "rope.scaling.type"), copy = type;
    if (type.kind == GGUF_ABSENT || gguf_text_is(gguf_next_text(&copy), "none"))
        return;
    buffer_append_text(config, ",\n\"rope_scaling\": {\"rope_type\": ");
    gguf_append_json(config, type);
    gguf_append_members(config, model, rope_keys);
    buffer_append_text(config, "}");
}

/* Any layer may be the first with attention. */
static bool has_attention_bias(const struct gguf_model *model)
{
    for (size_t i = 0; i < model->n_tensors; i++)
        if (strstr(model->tensors[i].name, ".attn_q.bias"))
            return true;
    return false;
}

bool gguf_make_config(const struct gguf_model *model, struct buffer *out, struct error *err)
{
    const struct gguf_architecture *architecture = model->architecture;
    const struct tensor *embedding = gguf_tensor(model, "token_embd.weight");
    if (!embedding)
        return error_set(err, ERROR_INVALID,
                         "it lacks the tensor token_embd.weight, so it is not a whole model");
    buffer_printf(out,
                  "{\"model_type\": \"%s\",\n\"gguf_architecture\": \"%s\",\n\"vocab_size\": %u,\n"
                  "\"tie_word_embeddings\": %s",
                  architecture->model_type, architecture->name, embedding->dims[0],
                  gguf_tensor(model, "output.weight") ? "false" : "true");
    if (has_attention_bias(model))
        buffer_append_text(out, ",\n\"attention_bias\": true");
    gguf_append_members(out, model, shared_keys);
    append_rope_scaling(out, model);
    gguf_append_members(out, model, architecture->keys);
    if (architecture->constants)
        buffer_printf(out, ",\n%s", architecture->constants);
    if (architecture->configure && !architecture->configure(model, out, err))
        return false;
    buffer_append_text(out, "}\n");
    return true;
}
