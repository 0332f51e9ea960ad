/* DeepSeek V4.1's DSpark and vision tower, as llama.cpp's converter writes them with --dspark and
 * --mmproj. */
#include "engine/formats/gguf/sides.h"

#include "engine/base/common.h"

#include <inttypes.h>

#define IMAGE_TOKEN "<｜deepseek_image｜>"
#define STAGE "mtp."
#define GATE "mlp.w1.weight"
#define UP "mlp.up.weight"

static bool refuse(const char *key, struct error *err)
{
    return error_set(err, ERROR_UNSUPPORTED,
                     "it is for another model, as its %s shows; use the file that was made for "
                     "this one",
                     key);
}

static const struct gguf_tensor *stored_tensor(const struct gguf_model *side, const char *name)
{
    for (size_t i = 0; i < side->header.n_tensors; i++)
        if (strcmp(side->header.tensors[i].name, name) == 0)
            return &side->header.tensors[i];
    return NULL;
}

/* ---- DSpark. ---- */

static const struct gguf_rename dspark_keys[] = {
    {"block_count", "num_nextn_predict_layers"},
    {"block_size", "dspark_block_size"},
    {"target_layers", "dspark_target_layer_ids"},
    {"expert_count", "dspark_n_routed_experts"},
    {"expert_used_count", "dspark_num_experts_per_tok"},
    {0},
};

/* Those without a stage belong to the last. */
static const struct gguf_rename dspark_tensors[] = {
    {"fc.", STAGE "0.main_proj."},
    {"enc.output_norm.", STAGE "0.main_norm."},
    {"output_norm.", "norm."},
    {"markov_w1.", "markov_head.embed."},
    {"markov_w2.", "markov_head.head."},
    {"conf_proj.", "confidence_head.proj."},
    {0},
};

/* The stages are built with the model's values of these. */
static const char *const shared_sizes[] = {
    "embedding_length",           "attention.head_count",         "attention.key_length",
    "attention.q_lora_rank",      "attention.output_group_count", "attention.output_lora_rank",
    "attention.sliding_window",   "rope.dimension_count",         "hyper_connection.count",
    "expert_feed_forward_length",
};

static bool fit_dspark(const struct gguf_model *side, const struct gguf_model *model,
                       struct buffer *config, struct error *err)
{
    if (!gguf_int(gguf_key(side, "hyper_connection.single_pass"), 0, 0))
        return refuse("hyper_connection.single_pass", err);
    for (size_t i = 0; i < COUNT_OF(shared_sizes); i++)
        if (gguf_int(gguf_key(side, shared_sizes[i]), 0, 0) !=
            gguf_int(gguf_key(model, shared_sizes[i]), 0, 0))
            return refuse(shared_sizes[i], err);
    const struct gguf_tensor *markov = stored_tensor(side, "markov_w1.weight");
    if (!markov || !stored_tensor(side, "fc.weight"))
        return error_set(err, ERROR_INVALID,
                         "it lacks markov_w1.weight or fc.weight; download it again");
    buffer_printf(config, ",\n\"dspark_markov_rank\": %u,\n\"dspark_noise_token_id\": %" PRId64,
                  markov->dims[1],
                  gguf_int(gguf_get(&side->header, "tokenizer.ggml.mask_token_id"), 0, -1));
    return true;
}

static bool restore_dspark(const struct gguf_model *side, struct tensor *tensors, size_t count,
                           struct arena *names, struct error *err)
{
    uint64_t last = (uint64_t)gguf_int(gguf_key(side, "block_count"), 0, 0) - 1;
    for (struct tensor *tensor = tensors; tensor < tensors + count; tensor++) {
        struct path name;
        if (strncmp(tensor->name, STAGE, strlen(STAGE)) == 0)
            continue;
        if (!path_format(&name, err, STAGE "%" PRIu64 ".%s", last, tensor->name))
            return false;
        tensor->name = arena_copy_text(names, name.text);
    }
    return true;
}

/* ---- The tower. ---- */

static const struct gguf_rename tower_keys[] = {
    {"vision.block_count", "num_hidden_layers"},
    {"vision.embedding_length", "hidden_size"},
    {"vision.attention.head_count", "num_attention_heads"},
    {"vision.feed_forward_length", "intermediate_size"},
    {"vision.patch_size", "patch_size"},
    {"vision.projector.scale_factor", "downsample_ratio"},
    {"vision.image_min_pixels", "min_pixels"},
    {0},
};

static const struct gguf_rename tower_tensors[] = {
    {"patch_embd.", "vision.patch_embed.proj."},
    {"post_ln.", "vision.norm."},
    {"mm.1.", "aligner.w1."},
    {"mm.2.", "aligner.w2."},
    {"token_embd.img_start", "image_start"},
    {"token_embd.img_end", "image_end"},
    {"image_newline", "image_newline"},
    {0},
};

static const struct gguf_rename block_tensors[] = {
    {"ln1.", "norm1."},        {"attn_qkv.", "attn.wqkv."},
    {"attn_out.", "attn.wo."}, {"ln2.", "norm2."},
    {"ffn_gate.weight", GATE}, {"ffn_up.weight", UP},
    {"ffn_down.", "mlp.w2."},  {0},
};

static bool fit_tower(const struct gguf_model *side, const struct gguf_model *model,
                      struct buffer *config, struct error *err)
{
    if (!gguf_text_is(gguf_get_text(&side->header, "clip.projector_type"), "deepseek41v"))
        return refuse("projector_type", err);
    if (gguf_int(gguf_key(side, "vision.projection_dim"), 0, 0) !=
        gguf_int(gguf_key(model, "embedding_length"), 0, 0))
        return refuse("projection_dim", err);
    struct gguf_value tokens = gguf_get(&model->header, "tokenizer.ggml.tokens");
    size_t n_tokens = tokens.count, id = 0;
    while (id < n_tokens && !gguf_text_is(gguf_next_text(&tokens), IMAGE_TOKEN))
        id++;
    if (id == n_tokens || !gguf_tensor(model, "blk.0.exp_probs_b_vl.bias"))
        return error_set(err, ERROR_UNSUPPORTED,
                         "it needs %s, which the model's own file lacks; use another conversion of "
                         "the model",
                         id == n_tokens ? "the token " IMAGE_TOKEN : "the tensors exp_probs_b_vl");
    buffer_printf(config, ",\n\"image_token_id\": %zu", id);
    return true;
}

/* The converter cuts mlp.w1 in two, and writes one half right after the other. */
static bool join_halves(struct tensor *gate, struct tensor *up, struct error *err)
{
    size_t stem = strlen(gate->name) - strlen(GATE);
    if (!up || strncmp(up->name, gate->name, stem) != 0 || strcmp(up->name + stem, UP) != 0 ||
        up->offset != gate->offset + gate->size || strcmp(up->dtype, gate->dtype) != 0 ||
        up->size != gate->size)
        return error_set(err, ERROR_UNSUPPORTED,
                         "each ffn_up must lie right after its ffn_gate, with the same type and "
                         "shape; use a file from llama.cpp's converter");
    gate->dims[0] *= 2;
    gate->size *= 2;
    up->name = NULL;
    return true;
}

static bool restore_tower(const struct gguf_model *side, struct tensor *tensors, size_t count,
                          struct arena *names, struct error *err)
{
    (void)side;
    (void)names;
    for (size_t i = 0; i < count; i++) {
        struct tensor *tensor = &tensors[i];
        /* The projection of patches is stored as a convolution. */
        for (; tensor->n_dims > 2; tensor->n_dims--)
            tensor->dims[1] *= tensor->dims[tensor->n_dims - 1];
        if (tensor->name && strstr(tensor->name, GATE) &&
            !join_halves(tensor, i + 1 < count ? tensor + 1 : NULL, err))
            return false;
    }
    return true;
}

const struct gguf_side_format gguf_deepseek41_sides[GGUF_SIDE_COUNT] = {
    [GGUF_DRAFTER] =
        {
            .architecture = {.name = "dflash",
                             .keys = dspark_keys,
                             .tensors = dspark_tensors,
                             .layer_tensors = {gguf_deepseek41_layer_tensors},
                             .layer_prefix = STAGE,
                             .bank_prefix = ""},
            .fit = fit_dspark,
            .restore = restore_dspark,
            .name_prefix = "",
        },
    [GGUF_TOWER] =
        {
            .architecture = {.name = "clip",
                             .keys = tower_keys,
                             /* The converter stores neither, and accepts no other values. */
                             .constants = "\"max_image_tokens\": 1024, \"rope_theta\": 10000",
                             .tensors = tower_tensors,
                             .layer_tensors = {block_tensors},
                             .layer_prefix = "vision.blocks.",
                             .bank_prefix = ""},
            .fit = fit_tower,
            .restore = restore_tower,
            .name_prefix = "v.",
            .config_key = "vision_config",
        },
};
