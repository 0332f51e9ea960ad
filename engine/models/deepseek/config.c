#include "engine/models/deepseek/deepseek.h"

#define MAX_RATIO 4096
#define V4_SPARSE_RATIO 4
#define V4_DENSE_RATIO 128

/* A whole number from 0 to `max`, which the config has under `key` or in that list. */
static size_t whole_number(struct binder *binder, const struct json *value, const char *key,
                           size_t max)
{
    if (json_kind(value) == JSON_INT && (uint64_t)json_int(value, -1) <= max)
        return (size_t)json_int(value, 0);
    binder_fail(binder, ERROR_INVALID, "%s: %s lacks a value, or has one that is not from 0 to %zu",
                binder->config_path, key, max);
    return 0;
}

static size_t config_element(struct binder *binder, const char *key, size_t index, size_t max)
{
    return whole_number(binder, json_at(config_get(binder, key), index), key, max);
}

static bool says(const struct json *value, const char *text)
{
    return strcmp(json_string(value, ""), text) == 0;
}

static void configure_ropes(struct binder *binder, struct deepseek *net)
{
    size_t head_dim = net->attention.head_dim;
    double share = fmin(config_number(binder, "partial_rotary_factor", 0.125), 1);
    size_t n_dims =
        config_size(binder, "qk_rope_head_dim", (size_t)(share * (double)head_dim), head_dim);

    /* transformers 5 saves the settings of the two kinds of layer apart. */
    const struct json *saved = config_get(binder, "rope_parameters");
    const struct json *scaling = json_get(saved, "compress");
    double window_theta = config_number(binder, "rope_theta", 10000);
    double memory_theta = config_number(binder, "compress_rope_theta", 160000);
    window_theta = json_number(json_get(saved, "rope_theta"), window_theta);
    window_theta = json_number(json_get(json_get(saved, "main"), "rope_theta"), window_theta);
    memory_theta = json_number(json_get(scaling, "rope_theta"), memory_theta);
    if (!scaling || config_get(binder, "rope_scaling"))
        scaling = config_get(binder, "rope_scaling|rope_parameters");

    struct rope_config rope = config_rope_from(binder, NULL, n_dims, window_theta);
    rope_init(&net->window_rope, &rope);
    rope = config_rope_from(binder, scaling, n_dims, memory_theta);
    /* These models were trained without YaRN's usual magnitude. */
    rope.magnitude = json_number(json_get(scaling, "attention_factor"), 1);
    rope_init(&net->memory_rope, &rope);
}

static void configure_attention(struct binder *binder, struct deepseek *net)
{
    struct sparse_attention_shape *shape = &net->attention;
    shape->n_heads = config_size(binder, "num_attention_heads", REQUIRED_SIZE, 1024);
    shape->head_dim = config_size(binder, "head_dim", REQUIRED_SIZE, PACKING_MAX_WIDTH);
    shape->window = config_size(binder, "sliding_window", REQUIRED_SIZE, 1 << 16);
    config_require(binder, config_size(binder, "num_key_value_heads", 1, 1024) == 1,
                   "num_key_value_heads must be 1 for this family");
    net->q_lora_rank = config_size(binder, "q_lora_rank", REQUIRED_SIZE, 1 << 16);
    net->o_lora_rank = config_size(binder, "o_lora_rank", REQUIRED_SIZE, 1 << 16);
    net->o_groups = config_size(binder, "o_groups", REQUIRED_SIZE, 1024);
    config_require(binder, shape->n_heads * shape->head_dim % net->o_groups == 0,
                   "o_groups must divide num_attention_heads times head_dim");
    configure_ropes(binder, net);

    struct indexer_shape *indexer = &net->indexer;
    indexer->n_heads = config_size(binder, "index_n_heads", REQUIRED_SIZE, 1024);
    indexer->head_dim = config_size(binder, "index_head_dim", REQUIRED_SIZE, PACKING_MAX_WIDTH);
    indexer->top_k = config_size(binder, "index_topk", REQUIRED_SIZE, 1 << 20);
    config_require(binder, 2 * net->memory_rope.n_pairs <= indexer->head_dim,
                   "qk_rope_head_dim must not exceed index_head_dim");
}

static void choose_packings(struct deepseek *net, bool precise)
{
    struct packing window = {PACKING_F32, net->attention.head_dim, 0}, entry = window;
    if (!precise && net->version == DEEPSEEK_V41) {
        window.kind = PACKING_FP8;
        entry.kind = PACKING_FP4_FINE;
    } else if (!precise) {
        window.kind = PACKING_FP8_WIDE;
        window.n_bf16 = 2 * net->memory_rope.n_pairs;
        entry = window;
    }
    net->attention.window_packing = window;
    net->attention.entry_packing = entry;
    net->indexer.key_packing =
        (struct packing){precise ? PACKING_F32 : PACKING_FP4, net->indexer.head_dim, 0};
}

static void configure_experts(struct binder *binder, struct deepseek *net)
{
    const struct json *scoring = config_get(binder, "scoring_func");
    const struct json *activation = config_get(binder, "hidden_act");
    config_require(binder, !scoring || says(scoring, "sqrtsoftplus") || says(scoring, "sigmoid"),
                   "scoring_func must be sqrtsoftplus or sigmoid for this family");
    config_require(binder, !activation || says(activation, "silu"),
                   "hidden_act must be silu for this family");
    config_require(binder, !config_flag(binder, "mlp_bias", false),
                   "mlp_bias must be false for this family");
    const struct router router = {
        .n_experts = config_size(binder, "n_routed_experts", REQUIRED_SIZE, BANK_MAX_EXPERTS),
        .top_k = binder->model->top_k,
        .scoring = says(scoring, "sigmoid") ? ROUTER_SIGMOID : ROUTER_SQRT_SOFTPLUS,
        .normalize = config_flag(binder, "norm_topk_prob", true),
        .eps = 1e-20F,
        .scale = (float)config_number(binder, "routed_scaling_factor", 1.5),
    };
    const char *broken_rule = router_broken_rule(&router);
    config_require(binder, !broken_rule, broken_rule);
    for (size_t id = 0; id < binder->model->n_layers; id++)
        net->layers[id].router = router;

    size_t width = config_size(binder, "moe_intermediate_size", REQUIRED_SIZE, 1 << 20);
    float limit = (float)config_number(binder, "swiglu_limit", 10);
    net->experts = (struct bank){
        .n_experts = (uint32_t)router.n_experts,
        .hidden = (uint32_t)net->hidden,
        .width = (uint32_t)width,
        .activation = {ACTIVATION_SILU_CLAMPED, limit, limit},
    };
    net->shared_width = width * config_size(binder, "n_shared_experts", 1, 64);
}

static void give_memory(const struct deepseek *net, struct deepseek_layer *layer)
{
    layer->memory = &layer->own_memory;
    layer->own_memory.compressor =
        (struct compressor){.ratio = layer->ratio, .width = net->attention.head_dim};
}

/* The vendor's config gives each layer a ratio, and transformers' a type that stands for one. */
static size_t v4_usual_ratio(struct binder *binder, size_t id)
{
    const struct json *types = config_get(binder, "layer_types"), *type = json_at(types, id);
    if (!types)
        return config_element(binder, "compress_ratios", id, MAX_RATIO);
    if (says(type, "compressed_sparse_attention"))
        return V4_SPARSE_RATIO;
    if (says(type, "heavily_compressed_attention"))
        return V4_DENSE_RATIO;
    config_require(binder, says(type, "sliding_attention"),
                   "layer_types must give each layer sliding_attention, "
                   "compressed_sparse_attention or heavily_compressed_attention");
    return 0;
}

static size_t v4_ratio(struct binder *binder, size_t usual)
{
    const struct json *outer = binder->config;
    binder->config = json_get(outer, "compress_rates");
    size_t ratio = config_size(binder,
                               usual == V4_SPARSE_RATIO ? "compressed_sparse_attention"
                                                        : "heavily_compressed_attention",
                               usual, MAX_RATIO);
    binder->config = outer;
    return ratio;
}

static void configure_v4_layers(struct binder *binder, struct deepseek *net)
{
    const struct json *mlp_types = config_get(binder, "mlp_layer_types");
    size_t n_hash_layers = config_count(binder, "num_hash_layers", 3, MODEL_MAX_BANKS);
    for (size_t id = 0; id < binder->model->n_layers; id++) {
        struct deepseek_layer *layer = &net->layers[id];
        const struct json *mlp_type = json_at(mlp_types, id);
        config_require(binder, !mlp_types || says(mlp_type, "moe") || says(mlp_type, "hash_moe"),
                       "mlp_layer_types must give each layer moe or hash_moe");
        layer->routes_by_token = mlp_types ? says(mlp_type, "hash_moe") : id < n_hash_layers;
        size_t usual = v4_usual_ratio(binder, id);
        if (usual == 0)
            continue;
        layer->ratio = v4_ratio(binder, usual);
        give_memory(net, layer);
        net->last_writer = id;
        if (usual != V4_SPARSE_RATIO)
            continue;
        struct deepseek_memory *memory = &layer->own_memory;
        layer->sparse = layer->indexes = memory->has_keys = memory->compressor.overlap = true;
        memory->key_compressor = memory->compressor;
        memory->key_compressor.width = net->indexer.head_dim;
    }
}

/* A layer shares the memory of the nearest KV source at or below it, and the choice of the nearest
 * index source. Entries are numbered by ratio, so all that share must have the same one. */
static void configure_v41_layers(struct binder *binder, struct deepseek *net)
{
    const struct json *nominator_id = config_get(binder, "candidate_source_layer_id");
    config_require(binder, !nominator_id || json_kind(nominator_id) == JSON_INT,
                   "candidate_source_layer_id must be a whole number");
    struct deepseek_layer *writer = NULL, *chooser = NULL, *nominator = NULL;
    for (size_t id = 0; id < binder->model->n_layers && !binder->failed; id++) {
        struct deepseek_layer *layer = &net->layers[id];
        layer->ratio = config_element(binder, "compress_ratios", id, MAX_RATIO);
        if (layer->ratio == 0)
            continue;
        if (config_lists(binder, "kv_source_layer_ids", id)) {
            give_memory(net, writer = layer);
            net->last_writer = id;
        }
        layer->sparse = true;
        layer->indexes = config_lists(binder, "index_source_layer_ids", id);
        chooser = layer->indexes ? layer : chooser;
        if (!writer || !chooser || writer->ratio != layer->ratio ||
            chooser->ratio != layer->ratio) {
            binder_fail(binder, ERROR_INVALID,
                        "%s: the nearest of kv_source_layer_ids and of index_source_layer_ids at "
                        "or below layer %zu must have its value in compress_ratios",
                        binder->config_path, id);
            return;
        }
        layer->memory = &writer->own_memory;
        writer->own_memory.has_keys |= layer->indexes;
        if (layer->indexes && nominator) {
            layer->indexer.role = INDEXER_HELD;
            config_require(binder, nominator->ratio == layer->ratio,
                           "the index sources after candidate_source_layer_id must have its value "
                           "in compress_ratios");
        } else if (layer->indexes && json_int(nominator_id, -1) == (int64_t)id) {
            (nominator = layer)->indexer.role = INDEXER_NOMINATES;
            net->indexer.top_blocks =
                config_size(binder, "candidate_topk_blocks", REQUIRED_SIZE, 1 << 20);
            net->indexer.block_size =
                config_size(binder, "candidate_block_size", REQUIRED_SIZE, 1 << 16);
        }
    }
    config_require(binder, nominator || json_int(nominator_id, -1) < 0,
                   "candidate_source_layer_id must be one of index_source_layer_ids");
}

static void configure_engram(struct binder *binder, struct deepseek *net)
{
    const struct json *layer_list = config_get(binder, "engram_layer_ids");
    size_t count = json_count(layer_list), vocab = binder->model->vocab;
    config_require(binder, !layer_list || json_kind(layer_list) == JSON_ARRAY,
                   "engram_layer_ids must be a list");
    if (count == 0)
        return;
    size_t *layer_ids = binder_alloc(binder, count, sizeof *layer_ids);
    uint64_t *n_rows = binder_alloc(binder, count, sizeof *n_rows);
    for (size_t i = 0; i < count && !binder->failed; i++) {
        layer_ids[i] = config_element(binder, "engram_layer_ids", i, binder->model->n_layers - 1);
        n_rows[i] = config_element(binder, "engram_num_embeddings", i, (size_t)1 << 40);
        config_require(binder, n_rows[i] > 0, "engram_num_embeddings must be above 0");
        struct deepseek_layer *layer = &net->layers[layer_ids[i]];
        config_require(binder, !layer->has_engram, "engram_layer_ids must not repeat a layer");
        layer->has_engram = true;
        layer->engram_index = i;
    }
    net->engram = (struct engram_hash_config){
        .vocab = vocab,
        .max_ngram_size =
            config_size(binder, "engram_max_ngram_size", REQUIRED_SIZE, ENGRAM_MAX_NGRAM),
        .n_heads = config_size(binder, "engram_n_heads", REQUIRED_SIZE, 256),
        .engram_vocab_size = config_size(binder, "engram_vocab_size", REQUIRED_SIZE, UINT32_MAX),
        .pad_token_id = config_count(binder, "engram_pad_token_id", 2, vocab - 1),
        .compressed_vocab_size =
            config_size(binder, "engram_compressed_vocab_size", REQUIRED_SIZE, vocab),
        .n_layers = count,
        .layer_ids = layer_ids,
        .n_rows = n_rows,
    };
    config_require(binder, net->engram.max_ngram_size > 1,
                   "engram_max_ngram_size must be at least 2");
    net->engram_columns = (net->engram.max_ngram_size - 1) * net->engram.n_heads;
    net->engram_head_dim = config_size(binder, "engram_head_dim", REQUIRED_SIZE, 4096);
}

struct deepseek *deepseek_configure(struct binder *binder, enum deepseek_version version)
{
    struct model *model = binder->model;
    model->vocab = config_size(binder, "vocab_size", REQUIRED_SIZE, 1 << 24);
    model->n_layers = config_size(binder, "num_hidden_layers", REQUIRED_SIZE, MODEL_MAX_BANKS);
    model->max_positions = config_size(binder, "max_position_embeddings", 1 << 20, 1 << 24);
    model->top_k = config_size(binder, "num_experts_per_tok", REQUIRED_SIZE, ROUTER_MAX_TOP_K);
    struct deepseek *net = model->weights = binder_alloc(binder, 1, sizeof *net);
    struct deepseek_layer *layers =
        binder_alloc(binder, model->n_layers + DSPARK_MAX_STAGES, sizeof *layers);
    if (!net || !layers)
        return NULL;
    net->version = version;
    net->layers = layers;
    net->hidden = config_size(binder, "hidden_size", REQUIRED_SIZE, BANK_MAX_HIDDEN);
    net->eps = (float)config_number(binder, "rms_norm_eps", version == DEEPSEEK_V41 ? 1e-20 : 1e-6);
    net->hyper = (struct hyper_shape){
        .n_streams = config_size(binder, "hc_mult", 4, HYPER_MAX_STREAMS),
        .hidden = net->hidden,
        .n_iterations = config_size(binder, "hc_sinkhorn_iters", 20, 1000),
        .eps = (float)config_number(binder, "hc_eps", 1e-6),
    };
    configure_attention(binder, net);
    choose_packings(net, binder->request->precise);
    configure_experts(binder, net);
    if (version == DEEPSEEK_V41) {
        configure_v41_layers(binder, net);
        configure_engram(binder, net);
    } else {
        configure_v4_layers(binder, net);
    }
    return binder->failed ? NULL : net;
}

struct dspark *deepseek_configure_dspark(struct binder *binder)
{
    const struct model *model = binder->model;
    struct deepseek *net = model->weights;
    size_t n_stages = config_count(binder, "num_nextn_predict_layers", 0, DSPARK_MAX_STAGES);
    struct dspark *dspark = n_stages > 0 ? binder_alloc(binder, 1, sizeof *dspark) : NULL;
    if (!dspark)
        return NULL;
    dspark->head =
        dspark_head(n_stages, config_size(binder, "dspark_block_size", REQUIRED_SIZE, MAX_DRAFTS));
    dspark->rank = config_size(binder, "dspark_markov_rank", REQUIRED_SIZE, net->hidden);
    dspark->noise_token =
        (int32_t)config_count(binder, "dspark_noise_token_id", REQUIRED_SIZE, model->vocab - 1);
    for (size_t id = 0; id < model->n_layers && dspark->n_taps < DSPARK_MAX_TAPS; id++)
        if (config_lists(binder, "dspark_target_layer_ids", id))
            dspark->tapped_layers[dspark->n_taps++] = id;
    config_require(binder,
                   dspark->n_taps > 0 &&
                       dspark->n_taps == json_count(config_get(binder, "dspark_target_layer_ids")),
                   "dspark_target_layer_ids must list from 1 to 8 different layers");

    struct router router = net->layers[0].router;
    router.n_experts =
        config_size(binder, "dspark_n_routed_experts", router.n_experts, router.n_experts);
    router.top_k = config_size(binder, "dspark_num_experts_per_tok", router.top_k, router.top_k);
    const char *broken_rule = router_broken_rule(&router);
    config_require(binder, !broken_rule, broken_rule);
    dspark->experts = net->experts;
    dspark->experts.n_experts = (uint32_t)router.n_experts;
    for (size_t stage = 0; stage < n_stages; stage++)
        net->layers[model->n_layers + stage].router = router;
    return binder->failed ? NULL : dspark;
}
