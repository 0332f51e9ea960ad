#include "engine/models/deepseek/deepseek.h"
#include "engine/models/deepseek/names.h"
#include "engine/models/deepseek/vision.h"

#include <stdio.h>

struct walk {
    struct binder *binder;
    struct deepseek *net;
    struct deepseek_names names;
    /* What the vendor stores, for when there is only a config. */
    enum weight_type plain_type, projection_type, expert_type;
    char prefix[32]; /* of the layer at hand */
};

static void assume_types(struct walk *walk)
{
    const struct json *config = walk->binder->model->config;
    const struct json *quantization = json_get(config, "quantization_config");
    walk->plain_type = walk->projection_type = walk->expert_type = walk->binder->assumed_type;
    if (!quantization)
        return;
    int64_t tile = json_int(json_at(json_get(quantization, "weight_block_size"), 0), 128);
    walk->projection_type = tile == 32 ? WEIGHT_FP8_TILE32 : WEIGHT_FP8_TILE128_E8M0;
    const char *experts = json_string(json_get(config, "expert_dtype"), "fp8");
    experts = json_string(json_get(quantization, "expert_dtype"), experts);
    walk->expert_type = strcmp(experts, "fp4") == 0 ? WEIGHT_MXFP4 : walk->projection_type;
}

static void projection(struct walk *walk, struct matrix *matrix, size_t rows, size_t cols,
                       const char *name)
{
    walk->binder->assumed_type = walk->projection_type;
    bind_matrix(walk->binder, matrix, rows, cols, "%s%s", walk->prefix, name);
}

static void sensitive(struct walk *walk, struct matrix *matrix, size_t rows, size_t cols,
                      const char *name)
{
    walk->binder->assumed_type = walk->plain_type;
    bind_sensitive_matrix(walk->binder, matrix, rows, cols, "%s%s", walk->prefix, name);
}

static void vector(struct walk *walk, const float **values, size_t count, const char *name)
{
    walk->binder->assumed_type = walk->plain_type;
    bind_vector(walk->binder, values, count, "%s%s", walk->prefix, name);
}

static void bind_hyper(struct walk *walk, struct hyper_weights *weights, size_t n_logits,
                       size_t n_scales, const char *name)
{
    struct binder *binder = walk->binder;
    size_t width = walk->net->hyper.n_streams * walk->net->hidden;
    binder->assumed_type = WEIGHT_F32;
    bind_sensitive_matrix(binder, &weights->fn, n_logits, width, "%s%sfn", walk->prefix, name);
    bind_vector(binder, &weights->base, n_logits, "%s%sbase", walk->prefix, name);
    bind_vector(binder, &weights->scale, n_scales, "%s%sscale", walk->prefix, name);
}

static void bind_engram(struct walk *walk, struct deepseek_layer *layer)
{
    const struct deepseek *net = walk->net;
    size_t streams_width = net->hyper.n_streams * net->hidden;
    bool quantised = walk->projection_type != walk->plain_type;
    walk->binder->assumed_type = quantised ? WEIGHT_FP8_ROW32 : walk->plain_type;
    layer->table = bind_table(walk->binder, net->engram.n_rows[layer->engram_index],
                              net->engram_head_dim, "%sengram.embed.weight", walk->prefix);
    projection(walk, &layer->engram.wkv, streams_width + net->hidden,
               net->engram_columns * net->engram_head_dim, "engram.wkv.weight");
    if (walk->binder->gguf) {
        vector(walk, &layer->engram.q_weight, streams_width, "engram.engram_gate");
        return;
    }
    vector(walk, &layer->engram.q_weight, streams_width, "engram.q_weight");
    vector(walk, &layer->engram.k_weight, streams_width, "engram.k_weight");
}

static void bind_compressor(struct walk *walk, struct compressor *compressor,
                            const struct deepseek_compressor_names *names)
{
    size_t channels = compressor_channels(compressor), hidden = walk->net->hidden;
    sensitive(walk, &compressor->wkv, channels, hidden, names->wkv);
    vector(walk, &compressor->norm, compressor->width, names->norm);
    if (compressor_reach(compressor) == 1)
        return;
    sensitive(walk, &compressor->wgate, channels, hidden, names->wgate);
    if (walk->net->version == DEEPSEEK_V4)
        vector(walk, &compressor->position_bias, compressor->ratio * channels,
               names->position_bias);
    compressor->pending = bind_state(walk->binder, 2 * compressor_ring_bytes(compressor), 0);
}

static void bind_memory(struct walk *walk, struct deepseek_memory *memory)
{
    const struct deepseek *net = walk->net;
    size_t ratio = memory->compressor.ratio, key_dim = net->indexer.head_dim;
    bind_compressor(walk, &memory->compressor, &walk->names.compressor);
    memory->entries = bind_state(walk->binder, packing_bytes(&net->attention.entry_packing), ratio);
    if (!memory->has_keys)
        return;
    if (net->version == DEEPSEEK_V41) {
        sensitive(walk, &memory->wk, key_dim, net->attention.head_dim, "attn.indexer.wk.weight");
        vector(walk, &memory->k_norm, key_dim, "attn.indexer.k_norm.weight");
    } else {
        bind_compressor(walk, &memory->key_compressor, &walk->names.key_compressor);
    }
    memory->keys = bind_state(walk->binder, packing_bytes(&net->indexer.key_packing), ratio);
}

static void bind_indexer(struct walk *walk, struct deepseek_indexer *indexer)
{
    const struct deepseek *net = walk->net;
    walk->binder->assumed_type = walk->projection_type;
    bind_sensitive_matrix(walk->binder, &indexer->wq_b,
                          net->indexer.n_heads * net->indexer.head_dim, net->q_lora_rank, "%s%s",
                          walk->prefix, walk->names.indexer_wq_b);
    sensitive(walk, &indexer->weights_proj, net->indexer.n_heads, net->hidden,
              walk->names.weights_proj);
}

static void bind_attention(struct walk *walk, struct deepseek_layer *layer)
{
    const struct deepseek *net = walk->net;
    const struct deepseek_names *names = &walk->names;
    const struct sparse_attention_shape *shape = &net->attention;
    size_t heads_width = shape->n_heads * shape->head_dim;
    size_t low_rank = net->o_groups * net->o_lora_rank;
    bind_hyper(walk, &layer->attn_hyper, hyper_logit_count(&net->hyper), 3, names->attn_hyper);
    vector(walk, &layer->attn_norm, net->hidden, names->attn_norm);
    if (deepseek_writes_memory(layer))
        bind_memory(walk, &layer->own_memory);
    projection(walk, &layer->wkv, shape->head_dim, net->hidden, names->wkv);
    vector(walk, &layer->kv_norm, shape->head_dim, names->kv_norm);
    layer->window =
        bind_state(walk->binder, shape->window * packing_bytes(&shape->window_packing), 0);
    projection(walk, &layer->wq_a, net->q_lora_rank, net->hidden, names->wq_a);
    vector(walk, &layer->q_norm, net->q_lora_rank, names->q_norm);
    if (layer->indexes)
        bind_indexer(walk, &layer->indexer);
    projection(walk, &layer->wq_b, heads_width, net->q_lora_rank, names->wq_b);
    vector(walk, &layer->sinks, shape->n_heads, names->sinks);
    projection(walk, &layer->wo_a, low_rank, heads_width / net->o_groups, names->wo_a);
    projection(walk, &layer->wo_b, net->hidden, low_rank, names->wo_b);
}

static void bind_experts(struct walk *walk, struct deepseek_layer *layer,
                         const struct bank *experts)
{
    struct binder *binder = walk->binder;
    const struct deepseek *net = walk->net;
    const struct deepseek_names *names = &walk->names;
    bind_hyper(walk, &layer->ffn_hyper, hyper_logit_count(&net->hyper), 3, names->ffn_hyper);
    vector(walk, &layer->ffn_norm, net->hidden, names->ffn_norm);
    sensitive(walk, &layer->gate, experts->n_experts, net->hidden, names->gate);
    if (layer->routes_by_token)
        bind_integers(binder, &layer->token_experts, binder->model->vocab * binder->model->top_k,
                      "%s%s", walk->prefix, names->token_experts);
    else
        vector(walk, &layer->router.bias, experts->n_experts, names->gate_bias);

    for (int which = 0; which < EXPERT_MATRIX_COUNT; which++) {
        struct matrix shape = bank_matrix(experts, which, net->shared_width);
        projection(walk, &layer->shared.matrices[which], shape.rows, shape.cols,
                   names->shared[which]);
    }
    layer->shared.activation = experts->activation;
    binder->assumed_type = walk->expert_type;
    layer->bank = bind_bank(binder, experts, names->experts, "%s", walk->prefix);
}

void deepseek_bind(struct binder *binder, enum deepseek_version version)
{
    struct deepseek *net = deepseek_configure(binder, version);
    if (!net)
        return;
    const struct model *model = binder->model;
    struct walk walk = {.binder = binder, .net = net, .names = deepseek_names(binder)};
    assume_types(&walk);
    bool tied = config_flag(binder, "tie_word_embeddings", false);
    (tied ? bind_matrix : bind_lookup)(binder, &net->embedding, model->vocab, net->hidden, "%s",
                                       walk.names.embedding);
    for (size_t id = 0; id < model->n_layers; id++) {
        struct deepseek_layer *layer = &net->layers[id];
        snprintf(walk.prefix, sizeof walk.prefix, "%s%zu.", walk.names.layers, id);
        if (layer->has_engram)
            bind_engram(&walk, layer);
        bind_attention(&walk, layer);
        bind_experts(&walk, layer, &net->experts);
    }
    walk.prefix[0] = '\0';
    if (version == DEEPSEEK_V4)
        bind_hyper(&walk, &net->head_hyper, net->hyper.n_streams, 1, walk.names.head_hyper);
    vector(&walk, &net->final_norm, net->hidden, walk.names.final_norm);
    binder->assumed_type = walk.plain_type;
    if (!tied)
        bind_matrix(binder, &net->own_head, model->vocab, net->hidden, "%s", walk.names.head);
    net->head = tied ? &net->embedding : &net->own_head;
}

const void *deepseek_bind_dspark(struct binder *binder)
{
    const struct model *model = binder->model;
    if (model->checkpoint && !binder_has_tensor(binder, "mtp.0.main_proj.weight"))
        return NULL;
    struct dspark *dspark = deepseek_configure_dspark(binder);
    if (!dspark)
        return NULL;
    struct deepseek *net = model->weights;
    struct walk walk = {binder, net, deepseek_names(binder), .prefix = "mtp.0."};
    assume_types(&walk);
    projection(&walk, &dspark->main_proj, net->hidden, dspark->n_taps * net->hidden,
               "main_proj.weight");
    vector(&walk, &dspark->main_norm, net->hidden, "main_norm.weight");
    for (size_t stage = 0; stage < dspark->head.n_layers; stage++) {
        snprintf(walk.prefix, sizeof walk.prefix, "mtp.%zu.", stage);
        bind_attention(&walk, &net->layers[model->n_layers + stage]);
        bind_experts(&walk, &net->layers[model->n_layers + stage], &dspark->experts);
    }
    vector(&walk, &dspark->final_norm, net->hidden, "norm.weight");
    sensitive(&walk, &dspark->markov_embedding, model->vocab, dspark->rank,
              "markov_head.embed.weight");
    sensitive(&walk, &dspark->markov_head, model->vocab, dspark->rank, "markov_head.head.weight");
    sensitive(&walk, &dspark->confidence, 1, net->hidden + dspark->rank,
              "confidence_head.proj.weight");
    return dspark;
}

const void *deepseek_bind_vision(struct binder *binder)
{
    struct deepseek *net = binder->model->weights;
    const struct vision *vision = vision_bind(binder, net->hidden);
    for (size_t id = 0; vision && id < binder->model->n_layers; id++)
        bind_vector(binder, &net->layers[id].image_bias, net->experts.n_experts, "%s%zu.%s_vl",
                    deepseek_names(binder).layers, id, deepseek_names(binder).gate_bias);
    return vision;
}

static bool check_token_experts(const struct model *model, size_t id, struct error *err)
{
    const struct deepseek_layer *layer = &((const struct deepseek *)model->weights)->layers[id];
    for (size_t i = 0; layer->routes_by_token && i < model->vocab * model->top_k; i++) {
        float expert = layer->token_experts[i];
        if (expert < 0 || expert >= (float)layer->router.n_experts)
            return error_set(err, ERROR_INVALID,
                             "tid2eid of layer %zu in %s names the expert %.0f, but config.json "
                             "calls for %zu experts; are they of the same model?",
                             id, model->source->location, (double)expert, layer->router.n_experts);
    }
    return true;
}

bool deepseek_load(struct model *model, struct error *err)
{
    struct deepseek *net = model->weights;
    for (size_t id = 0; id < model->n_layers; id++)
        if (!check_token_experts(model, id, err))
            return false;
    return net->engram.n_layers == 0 ||
           engram_hash_init(&net->hash, &net->engram, model->source->location, &model->arena, err);
}
