#include "engine/models/decoder.h"

#include <string.h>

#define LAYER "model.layers.%zu."

const struct decoder_names decoder_usual_names = {
    .router = "mlp.gate.weight",
    .experts = {{"mlp.experts.", {"gate_proj.weight", "up_proj.weight", "down_proj.weight"}},
                {.gate_up = "mlp.experts.gate_up_proj", .down = "mlp.experts.down_proj"}},
};

static void configure_attention(struct binder *binder, struct decoder *decoder)
{
    struct attention_shape *shape = &decoder->attention;
    shape->n_heads = config_size(binder, "num_attention_heads", REQUIRED_SIZE, 1024);
    shape->n_kv_heads = config_size(binder, "num_key_value_heads", shape->n_heads, 1024);
    shape->head_dim = config_size(binder, "head_dim", decoder->hidden / shape->n_heads, 1024);
    config_require(binder, shape->n_heads % shape->n_kv_heads == 0,
                   "num_attention_heads must be a multiple of num_key_value_heads");
    config_require(binder, shape->head_dim > 0, "num_attention_heads must not exceed hidden_size");
    shape->scale = (float)(1 / sqrt((double)shape->head_dim));
    shape->cache_type = binder->request->precise ? WEIGHT_F32 : WEIGHT_F16;

    struct rope_config rope = config_rope(binder, shape->head_dim, 10000);
    rope_init(&decoder->rope, &rope);
    /* YaRN is switched on by editing rope_scaling alone, which leaves the stated limit short. */
    size_t *max_positions = &binder->model->max_positions;
    if (rope.scaling == ROPE_YARN)
        *max_positions =
            max_size(*max_positions, (size_t)fmin(rope.original_positions * rope.factor, 1 << 24));
}

struct decoder *decoder_configure(struct binder *binder, const char *expert_width_key,
                                  double default_eps)
{
    struct model *model = binder->model;
    struct decoder *decoder = model->weights = binder_alloc(binder, 1, sizeof *decoder);
    if (!decoder)
        return NULL;
    model->vocab = config_size(binder, "vocab_size", REQUIRED_SIZE, 1 << 24);
    model->n_layers = config_size(binder, "num_hidden_layers", REQUIRED_SIZE, MODEL_MAX_BANKS);
    model->max_positions = config_size(binder, "max_position_embeddings", 4096, 1 << 24);
    model->top_k = config_size(binder, "num_experts_per_tok", REQUIRED_SIZE, ROUTER_MAX_TOP_K);
    decoder->hidden = config_size(binder, "hidden_size", REQUIRED_SIZE, BANK_MAX_HIDDEN);
    decoder->expert_width = config_size(binder, expert_width_key, REQUIRED_SIZE, 1 << 20);
    decoder->eps = (float)config_number(binder, "rms_norm_eps", default_eps);
    decoder->embedding_scale = decoder->residual_scale = decoder->logit_scale = 1;
    decoder->router = (struct router){
        .n_experts =
            config_size(binder, "num_experts|num_local_experts", REQUIRED_SIZE, BANK_MAX_EXPERTS),
        .top_k = model->top_k,
        .normalize = config_flag(binder, "norm_topk_prob", false),
        .scale = 1,
    };
    config_require(binder, model->top_k <= decoder->router.n_experts,
                   "num_experts_per_tok must not exceed the number of experts");
    const char *activation = json_string(config_get(binder, "hidden_act"), "silu");
    config_require(binder, strcmp(activation, "silu") == 0 || strcmp(activation, "swish") == 0,
                   "hidden_act must be silu for this family");
    configure_attention(binder, decoder);
    decoder->layers = binder_alloc(binder, model->n_layers, sizeof *decoder->layers);
    return binder->failed ? NULL : decoder;
}

static void bind_attention(struct binder *binder, const struct decoder *decoder, size_t id)
{
    struct decoder_layer *layer = &decoder->layers[id];
    const struct attention_shape *shape = &decoder->attention;
    size_t hidden = decoder->hidden;
    size_t q_width = shape->n_heads * shape->head_dim;
    size_t kv_width = shape->n_kv_heads * shape->head_dim;
    bind_vector(binder, &layer->attention_norm, hidden, LAYER "input_layernorm.weight", id);
    bind_matrix(binder, &layer->q, q_width, hidden, LAYER "self_attn.q_proj.weight", id);
    bind_matrix(binder, &layer->k, kv_width, hidden, LAYER "self_attn.k_proj.weight", id);
    bind_matrix(binder, &layer->v, kv_width, hidden, LAYER "self_attn.v_proj.weight", id);
    bind_matrix(binder, &layer->o, hidden, q_width, LAYER "self_attn.o_proj.weight", id);
    if (config_flag(binder, "attention_bias", false)) {
        bind_vector(binder, &layer->q_bias, q_width, LAYER "self_attn.q_proj.bias", id);
        bind_vector(binder, &layer->k_bias, kv_width, LAYER "self_attn.k_proj.bias", id);
        bind_vector(binder, &layer->v_bias, kv_width, LAYER "self_attn.v_proj.bias", id);
        bind_vector(binder, &layer->o_bias, hidden, LAYER "self_attn.o_proj.bias", id);
    }
    if (decoder->qk_norm != QK_NORM_NONE) {
        bool per_head = decoder->qk_norm == QK_NORM_PER_HEAD;
        bind_vector(binder, &layer->q_norm, per_head ? shape->head_dim : q_width,
                    LAYER "self_attn.q_norm.weight", id);
        bind_vector(binder, &layer->k_norm, per_head ? shape->head_dim : kv_width,
                    LAYER "self_attn.k_norm.weight", id);
    }
    layer->cache = bind_state(binder, attention_page_bytes(shape), ATTENTION_PAGE_POSITIONS);
}

static void bind_ffn(struct binder *binder, const struct decoder *decoder,
                     const struct decoder_names *names, size_t id)
{
    struct decoder_layer *layer = &decoder->layers[id];
    size_t hidden = decoder->hidden, width = layer->dense_width;
    bind_vector(binder, &layer->ffn_norm, hidden, LAYER "post_attention_layernorm.weight", id);
    if (width > 0) {
        bind_matrix(binder, &layer->gate, width, hidden, LAYER "mlp.gate_proj.weight", id);
        bind_matrix(binder, &layer->up, width, hidden, LAYER "mlp.up_proj.weight", id);
        bind_matrix(binder, &layer->down, hidden, width, LAYER "mlp.down_proj.weight", id);
        layer->bank = NO_BANK;
        return;
    }
    const struct bank bank = {
        .n_experts = (uint32_t)decoder->router.n_experts,
        .hidden = (uint32_t)hidden,
        .width = (uint32_t)decoder->expert_width,
        .activation = {ACTIVATION_SILU},
    };
    bind_sensitive_matrix(binder, &layer->router, bank.n_experts, hidden, LAYER "%s", id,
                          names->router);
    layer->bank = bind_bank(binder, &bank, names->experts, LAYER, id);
}

void decoder_bind(struct binder *binder, struct decoder *decoder, const struct decoder_names *names)
{
    const struct model *model = binder->model;
    /* A tied embedding is also the head, and so is read whole for every token. */
    bool tied = config_flag(binder, "tie_word_embeddings", false);
    (tied ? bind_matrix : bind_lookup)(binder, &decoder->embedding, model->vocab, decoder->hidden,
                                       "model.embed_tokens.weight");
    for (size_t id = 0; id < model->n_layers; id++) {
        bind_attention(binder, decoder, id);
        bind_ffn(binder, decoder, names, id);
    }
    bind_vector(binder, &decoder->final_norm, decoder->hidden, "model.norm.weight");
    if (!tied)
        bind_matrix(binder, &decoder->own_head, model->vocab, decoder->hidden, "lm_head.weight");
    decoder->head = tied ? &decoder->embedding : &decoder->own_head;
}
