#include "engine/models/kimi_k3.h"

#include <stdio.h>

#define MODEL "language_model.model."
#define LAYER MODEL "layers.%zu."
#define ATTENTION LAYER "self_attn."
#define MOE LAYER "block_sparse_moe."

#define MAX_FFN_WIDTH (1 << 20)

static const struct expert_naming expert_names[] = {
    {"experts.", {"w1.weight", "w3.weight", "w2.weight"}},
    {0},
};

static bool config_says(const struct binder *binder, const char *key, const char *text)
{
    return strcmp(json_string(config_get(binder, key), ""), text) == 0;
}

static void configure_kda(struct binder *binder, struct kimi *kimi)
{
    const struct json *outer = binder->config;
    binder->config = config_get(binder, "linear_attn_config");
    config_require(binder, json_kind(binder->config) == JSON_OBJECT,
                   "linear_attn_config must be an object");
    size_t n_heads = config_size(binder, "num_heads", REQUIRED_SIZE, KIMI_MAX_HEADS);
    size_t dim = config_size(binder, "head_dim", REQUIRED_SIZE, DELTA_MAX_KEY_DIM);
    kimi->kda =
        (struct delta_shape){n_heads, n_heads, dim, dim, .decay_per_key = true, .norm_eps = 1e-6F};
    kimi->conv_taps =
        config_size(binder, "short_conv_kernel_size", REQUIRED_SIZE, SHORT_CONV_MAX_TAPS);
    /* Without these two it is Kimi Linear, whose gates are other functions. */
    double bound = json_number(config_get(binder, "gate_lower_bound"), 0);
    config_require(binder, bound < 0 && bound > -1e30, "gate_lower_bound must be a number below 0");
    config_require(binder, config_flag(binder, "use_full_rank_gate", false),
                   "use_full_rank_gate must be true for this family");
    kimi->gate_lower_bound = binder->failed ? 0 : (float)bound;

    for (size_t id = 0; !binder->failed && id < binder->model->n_layers; id++) {
        kimi->layers[id].is_mla = config_lists(binder, "full_attn_layers", id + 1);
        config_require(binder,
                       kimi->layers[id].is_mla != config_lists(binder, "kda_layers", id + 1),
                       "each layer, counted from 1, must be in one of kda_layers and "
                       "full_attn_layers");
    }
    binder->config = outer;
}

static void configure_mla(struct binder *binder, struct kimi *kimi)
{
    kimi->mla = mla_configure(binder, kimi->hidden);
    config_require(binder, config_flag(binder, "mla_use_nope", false),
                   "mla_use_nope must be true for this family");
}

static void configure_experts(struct binder *binder, struct kimi *kimi)
{
    bool softmax = config_says(binder, "moe_router_activation_func", "softmax");
    config_require(binder, softmax || config_says(binder, "moe_router_activation_func", "sigmoid"),
                   "moe_router_activation_func must be sigmoid or softmax");
    size_t top_k = config_size(binder, "num_experts_per_token", REQUIRED_SIZE, ROUTER_MAX_TOP_K);
    binder->model->top_k = top_k;
    struct router *router = &kimi->router;
    router->n_experts = config_size(binder, "num_experts", REQUIRED_SIZE, BANK_MAX_EXPERTS);
    router->top_k = top_k;
    router->scoring = softmax ? ROUTER_SOFTMAX : ROUTER_SIGMOID;
    /* The vendor's code leaves a lone expert its score. */
    router->normalize = config_flag(binder, "moe_renormalize", true) && top_k > 1;
    router->eps = 1e-20F;
    router->scale = (float)config_number(binder, "routed_scaling_factor", 1);
    router->n_groups = config_size(binder, "num_expert_group", 1, ROUTER_MAX_GROUPS);
    router->top_groups = config_size(binder, "topk_group", 1, ROUTER_MAX_GROUPS);
    const char *broken = router_broken_rule(router);
    config_require(binder, !broken, broken);

    config_require(binder, config_says(binder, "hidden_act", "situ"),
                   "hidden_act must be situ for this family");
    struct bank *bank = &kimi->bank;
    bank->n_experts = (uint32_t)router->n_experts;
    bank->hidden =
        (uint32_t)config_size(binder, "routed_expert_hidden_size", REQUIRED_SIZE, BANK_MAX_HIDDEN);
    bank->width =
        (uint32_t)config_size(binder, "moe_intermediate_size", REQUIRED_SIZE, MAX_FFN_WIDTH);
    bank->activation = (struct activation){
        ACTIVATION_SITU,
        .gate_limit = (float)config_number(binder, "activation_situ_beta", REQUIRED_NUMBER),
        .up_limit = (float)config_number(binder, "activation_situ_linear_beta", REQUIRED_NUMBER),
    };
}

static struct kimi *configure(struct binder *binder)
{
    struct model *model = binder->model;
    struct kimi *kimi = model->weights = binder_alloc(binder, 1, sizeof *kimi);
    if (!kimi)
        return NULL;
    model->vocab = config_size(binder, "vocab_size", REQUIRED_SIZE, 1 << 24);
    model->n_layers =
        config_size(binder, "num_hidden_layers", REQUIRED_SIZE, ATTN_RES_MAX_SOURCES - 1);
    model->max_positions = config_size(binder, "max_position_embeddings", 4096, 1 << 24);
    kimi->hidden = config_size(binder, "hidden_size", REQUIRED_SIZE, BANK_MAX_HIDDEN);
    kimi->block_layers = config_size(binder, "attn_res_block_size", REQUIRED_SIZE, 1 << 20);
    kimi->eps = (float)config_number(binder, "rms_norm_eps", REQUIRED_NUMBER);
    kimi->layers = binder_alloc(binder, model->n_layers, sizeof *kimi->layers);
    configure_kda(binder, kimi);
    configure_mla(binder, kimi);
    configure_experts(binder, kimi);
    return binder->failed ? NULL : kimi;
}

/* For the few vectors that the official files keep in f32. `name` follows the layer's prefix. */
static void bind_f32_vector(struct binder *binder, const float **vector, size_t count, size_t id,
                            const char *name)
{
    enum weight_type usual = binder->assumed_type;
    binder->assumed_type = WEIGHT_F32;
    bind_vector(binder, vector, count, LAYER "%s", id, name);
    binder->assumed_type = usual;
}

static void bind_input(struct binder *binder, const struct kimi *kimi, struct kimi_input *input,
                       const char *prefix, const char *mix, const char *norm)
{
    if (!binder->gguf) /* It has the product of the two. */
        bind_vector(binder, &input->mix.norm, kimi->hidden, "%s%s_res_norm.weight", prefix, mix);
    bind_vector(binder, &input->mix.query, kimi->hidden, "%s%s_res_%s.weight", prefix, mix,
                binder->gguf ? "score" : "proj");
    bind_vector(binder, &input->norm, kimi->hidden, "%s%s.weight", prefix, norm);
}

static void bind_convolved(struct binder *binder, const struct kimi *kimi,
                           struct kimi_convolved *part, size_t id, char letter)
{
    size_t width = kimi->kda.n_heads * kimi->kda.key_dim;
    part->conv = (struct short_conv){width, kimi->conv_taps};
    bind_matrix(binder, &part->proj, width, kimi->hidden, ATTENTION "%c_proj.weight", id, letter);
    char name[64];
    snprintf(name, sizeof name, "self_attn.%c_conv1d.weight", letter);
    bind_f32_vector(binder, &part->conv.weights, width * kimi->conv_taps, id, name);
    part->history = bind_state(binder, short_conv_history_bytes(&part->conv), 0);
}

/* A_log has a value for each head, but the official files pad it with zeros to head_dim. */
static void bind_a_log(struct binder *binder, const struct kimi *kimi, size_t id)
{
    char name[128];
    snprintf(name, sizeof name, ATTENTION "A_log", id);
    const struct checkpoint *checkpoint = binder->model->checkpoint;
    const struct tensor *stored = checkpoint ? checkpoint_find(checkpoint, name) : NULL;
    size_t padded = stored && stored->n_dims == 1 ? stored->dims[0] : kimi->kda.key_dim;
    bind_f32_vector(binder, &kimi->layers[id].kda.a_log, max_size(padded, kimi->kda.n_heads), id,
                    "self_attn.A_log");
}

static void bind_kda(struct binder *binder, const struct kimi *kimi, size_t id)
{
    struct kimi_kda *kda = &kimi->layers[id].kda;
    size_t n_heads = kimi->kda.n_heads, dim = kimi->kda.key_dim, hidden = kimi->hidden;
    bind_convolved(binder, kimi, &kda->q, id, 'q');
    bind_convolved(binder, kimi, &kda->k, id, 'k');
    bind_convolved(binder, kimi, &kda->v, id, 'v');
    /* These are small, and an error in a gate compounds through the recurrence. */
    bind_sensitive_matrix(binder, &kda->f_a, dim, hidden, ATTENTION "f_a_proj.weight", id);
    bind_sensitive_matrix(binder, &kda->f_b, n_heads * dim, dim, ATTENTION "f_b_proj.weight", id);
    bind_sensitive_matrix(binder, &kda->b, n_heads, hidden, ATTENTION "b_proj.weight", id);
    bind_f32_vector(binder, &kda->dt_bias, n_heads * dim, id, "self_attn.dt_bias");
    if (binder->gguf)
        bind_vector(binder, &kda->ssm_a, n_heads, ATTENTION "ssm_a", id);
    else
        bind_a_log(binder, kimi, id);
    bind_f32_vector(binder, &kda->o_norm, dim, id, "self_attn.o_norm.weight");
    kda->state = bind_state(binder, delta_state_bytes(&kimi->kda), 0);
}

static void bind_attention(struct binder *binder, const struct kimi *kimi, size_t id,
                           const char *prefix)
{
    struct kimi_layer *layer = &kimi->layers[id];
    if (layer->is_mla)
        mla_bind(binder, &layer->mla, &kimi->mla, prefix);
    else
        bind_kda(binder, kimi, id);
    size_t width = layer->is_mla ? kimi->mla.shape.n_heads * kimi->mla.shape.value_dim
                                 : kimi->kda.n_heads * kimi->kda.value_dim;
    layer->is_gated = !layer->is_mla || config_flag(binder, "mla_use_output_gate", false);
    if (layer->is_gated)
        bind_matrix(binder, &layer->g, width, kimi->hidden, ATTENTION "g_proj.weight", id);
    bind_matrix(binder, &layer->o, kimi->hidden, width, ATTENTION "o_proj.weight", id);
}

static void bind_ffn(struct binder *binder, const struct kimi *kimi, size_t id, const char *name,
                     size_t width)
{
    struct kimi_layer *layer = &kimi->layers[id];
    struct matrix *matrices = layer->ffn.matrices;
    size_t hidden = kimi->hidden;
    layer->has_ffn = true;
    layer->ffn.activation = kimi->bank.activation;
    bind_matrix(binder, &matrices[EXPERT_GATE], width, hidden, LAYER "%s.gate_proj.weight", id,
                name);
    bind_matrix(binder, &matrices[EXPERT_UP], width, hidden, LAYER "%s.up_proj.weight", id, name);
    bind_matrix(binder, &matrices[EXPERT_DOWN], hidden, width, LAYER "%s.down_proj.weight", id,
                name);
}

static void bind_moe(struct binder *binder, const struct kimi *kimi, size_t id)
{
    struct kimi_layer *layer = &kimi->layers[id];
    struct kimi_moe *moe = &layer->moe;
    size_t hidden = kimi->hidden, latent = kimi->bank.hidden, n_experts = kimi->bank.n_experts;
    moe->router = kimi->router;
    bind_sensitive_matrix(binder, &moe->gate, n_experts, hidden, MOE "gate.weight", id);
    bind_f32_vector(binder, &moe->router.bias, n_experts, id,
                    "block_sparse_moe.gate.e_score_correction_bias");
    bind_matrix(binder, &moe->down, latent, hidden, MOE "routed_expert_down_proj.weight", id);
    size_t n_shared = config_count(binder, "num_shared_experts", 0, 64);
    if (n_shared > 0)
        bind_ffn(binder, kimi, id, "block_sparse_moe.shared_experts", n_shared * kimi->bank.width);
    if (config_flag(binder, "latent_moe_use_norm", false))
        bind_vector(binder, &moe->norm, latent, MOE "routed_expert_norm.weight", id);
    bind_matrix(binder, &moe->up, hidden, latent, MOE "routed_expert_up_proj.weight", id);

    /* Only the routed experts are quantised, whatever the config's `ignore` list leaves out. */
    enum weight_type trunk_type = binder->assumed_type;
    const struct json *format = json_get(config_get(binder, "quantization_config"), "format");
    if (strcmp(json_string(format, ""), "mxfp4-pack-quantized") == 0)
        binder->assumed_type = WEIGHT_MXFP4;
    layer->bank = bind_bank(binder, &kimi->bank, expert_names, MOE, id);
    binder->assumed_type = trunk_type;
}

static void bind_layer(struct binder *binder, const struct kimi *kimi, size_t id)
{
    struct kimi_layer *layer = &kimi->layers[id];
    char prefix[64];
    snprintf(prefix, sizeof prefix, LAYER, id);
    bind_input(binder, kimi, &layer->attention_input, prefix, "self_attention", "input_layernorm");
    bind_attention(binder, kimi, id, prefix);
    bind_input(binder, kimi, &layer->ffn_input, prefix, "mlp", "post_attention_layernorm");
    layer->bank = NO_BANK;
    if (id >= config_count(binder, "first_k_dense_replace", 0, 1 << 20) &&
        id % config_size(binder, "moe_layer_freq", 1, 1 << 20) == 0)
        bind_moe(binder, kimi, id);
    else
        bind_ffn(binder, kimi, id, "mlp",
                 config_size(binder, "intermediate_size", REQUIRED_SIZE, MAX_FFN_WIDTH));
}

void kimi_k3_bind(struct binder *binder)
{
    struct kimi *kimi = configure(binder);
    if (!kimi)
        return;
    const struct model *model = binder->model;
    bool tied = config_flag(binder, "tie_word_embeddings", false);
    (tied ? bind_matrix : bind_lookup)(binder, &kimi->embedding, model->vocab, kimi->hidden,
                                       MODEL "embed_tokens.weight");
    for (size_t id = 0; id < model->n_layers; id++)
        bind_layer(binder, kimi, id);
    config_require(binder, model->n_banks > 0, "no layer has experts");
    bind_input(binder, kimi, &kimi->head_input, MODEL, "output_attn", "norm");
    if (!tied)
        bind_matrix(binder, &kimi->own_head, model->vocab, kimi->hidden,
                    "language_model.lm_head.weight");
    kimi->head = tied ? &kimi->embedding : &kimi->own_head;
}
