#include "engine/models/delta_net.h"

#include "engine/blocks/delta_rule.h"
#include "engine/blocks/short_conv.h"
#include "engine/kernels/vector.h"

#define MAX_HEADS 1024
#define MAX_VALUE_DIM 1024
#define UNIT_LENGTH_EPS 1e-6F /* fixed in the reference, whatever rms_norm_eps is */

#define NAME "%slinear_attn."

struct delta_net {
    size_t hidden;
    float eps;
    struct delta_shape rule;
    size_t key_width, value_width; /* of all heads */
    struct short_conv conv;        /* over queries, keys and values, side by side */
};

struct layer {
    const struct delta_net *net;
    struct matrix qkv, z, a, b, out;
    struct short_conv conv;
    const float *a_log, *ssm_a; /* one is NULL: GGUF stores -exp(A_log) */
    const float *dt_bias, *norm;
    size_t history, state; /* state regions */
};

static void *bind_layer(struct binder *binder, const void *context, const char *prefix, size_t id)
{
    (void)id;
    const struct delta_net *net = context;
    struct layer *layer = binder_alloc(binder, 1, sizeof *layer);
    if (!layer)
        return NULL;
    *layer = (struct layer){.net = net, .conv = net->conv};
    size_t hidden = net->hidden, n_heads = net->rule.n_heads, n_channels = net->conv.n_channels;
    bind_projection(binder, &layer->qkv, n_channels, hidden, NAME "in_proj_qkv.weight", prefix);
    bind_projection(binder, &layer->z, net->value_width, hidden, NAME "in_proj_z.weight", prefix);
    /* An error in these two compounds in the state, position after position. */
    bind_sensitive_matrix(binder, &layer->a, n_heads, hidden, NAME "in_proj_a.weight", prefix);
    bind_sensitive_matrix(binder, &layer->b, n_heads, hidden, NAME "in_proj_b.weight", prefix);
    bind_vector(binder, &layer->conv.weights, n_channels * net->conv.n_taps, NAME "conv1d.weight",
                prefix);
    if (binder->gguf)
        bind_vector(binder, &layer->ssm_a, n_heads, NAME "ssm_a", prefix);
    else
        bind_vector(binder, &layer->a_log, n_heads, NAME "A_log", prefix);
    bind_vector(binder, &layer->dt_bias, n_heads, NAME "dt_bias", prefix);
    /* Unlike the model's other norms, this one is stored as it is applied. */
    bind_vector(binder, &layer->norm, net->rule.value_dim, NAME "norm.weight", prefix);
    bind_projection(binder, &layer->out, hidden, net->value_width, NAME "out_proj.weight", prefix);
    layer->history = bind_state(binder, short_conv_history_bytes(&net->conv), 0);
    layer->state = bind_state(binder, delta_state_bytes(&net->rule), 0);
    return layer;
}

/* Each buffer is [max_rows][its width]. */
struct scratch {
    float *qkv, *z, *log_decay, *beta, *recalled;
};

struct row_work {
    const struct layer *layer;
    const struct scratch *scratch;
};

static void *prepare(struct step *step, const void *context)
{
    const struct delta_net *net = context;
    struct scratch *scratch = arena_alloc(&step->arena, 1, sizeof *scratch);
    if (scratch)
        *scratch = (struct scratch){
            .qkv = step_buffer(step, net->conv.n_channels),
            .z = step_buffer(step, net->value_width),
            .log_decay = step_buffer(step, net->rule.n_heads),
            .beta = step_buffer(step, net->rule.n_heads),
            .recalled = step_buffer(step, net->value_width),
        };
    return scratch;
}

/* log decay = -exp(A_log) * softplus(a + dt_bias), and beta = sigmoid(b). */
static void gates_row(struct step *step, size_t row, const void *context)
{
    const struct row_work *work = context;
    const struct layer *layer = work->layer;
    size_t n_heads = layer->net->rule.n_heads;
    float *log_decay = work->scratch->log_decay + row * n_heads;
    float *beta = work->scratch->beta + row * n_heads;
    float rates[MAX_HEADS];
    if (layer->a_log) {
        vector_exp(step->compute, rates, layer->a_log, n_heads);
        vector_scale(step->compute, rates, rates, -1, n_heads);
    }
    vector_add_scaled(step->compute, log_decay, layer->dt_bias, 1, n_heads);
    vector_softplus(step->compute, log_decay, log_decay, n_heads);
    vector_multiply(step->compute, log_decay, log_decay, layer->a_log ? rates : layer->ssm_a,
                    n_heads);
    vector_sigmoid(step->compute, beta, beta, n_heads);
}

static void gated_norm_row(struct step *step, size_t row, const void *context)
{
    const struct row_work *work = context;
    const struct delta_net *net = work->layer->net;
    float *heads = work->scratch->recalled + row * net->value_width;
    float *z = work->scratch->z + row * net->value_width;
    step_rms_norm(step, heads, heads, work->layer->norm, net->eps, net->rule.n_heads,
                  net->rule.value_dim);
    vector_silu(step->compute, z, z, net->value_width);
    vector_multiply(step->compute, heads, heads, z, net->value_width);
}

static bool mix(struct step *step, const void *weights, void *memory, const float *x, float *out,
                struct error *err)
{
    (void)err;
    const struct layer *layer = weights;
    const struct delta_net *net = layer->net;
    const struct scratch *scratch = memory;
    const struct row_work work = {layer, scratch};
    const struct product products[] = {
        {&layer->qkv, scratch->qkv},
        {&layer->z, scratch->z},
        {&layer->a, scratch->log_decay},
        {&layer->b, scratch->beta},
    };
    compute_products(step->compute, products, COUNT_OF(products), x, step->n_rows, step->precise);
    short_conv_forward(step->compute, &layer->conv, step_regions(step, layer->history),
                       step->n_rows, scratch->qkv);
    step_each_row(step, gates_row, &work);
    const struct delta_batch batch = {
        .n_rows = step->n_rows,
        .states = step_regions(step, layer->state),
        .q = scratch->qkv,
        .k = scratch->qkv + net->key_width,
        .v = scratch->qkv + 2 * net->key_width,
        .key_stride = net->conv.n_channels,
        .value_stride = net->conv.n_channels,
        .log_decay = scratch->log_decay,
        .beta = scratch->beta,
        .out = scratch->recalled,
    };
    delta_rule_forward(step->compute, &net->rule, &batch);
    step_each_row(step, gated_norm_row, &work);
    step_multiply(step, out, &layer->out, scratch->recalled, step->n_rows);
    return true;
}

static const struct mixer_kind delta_net_kind = {bind_layer, prepare, NULL, mix};

struct mixer delta_net_configure(struct binder *binder, const struct decoder *decoder)
{
    struct delta_net *net = binder_alloc(binder, 1, sizeof *net);
    if (!net)
        return (struct mixer){0};
    *net =
        (struct delta_net){decoder->ffn.hidden, decoder->ffn.eps, .rule.norm_eps = UNIT_LENGTH_EPS};
    struct delta_shape *rule = &net->rule;
    rule->n_heads = config_size(binder, "linear_num_value_heads", REQUIRED_SIZE, MAX_HEADS);
    rule->n_key_heads = config_size(binder, "linear_num_key_heads", REQUIRED_SIZE, MAX_HEADS);
    rule->key_dim = config_size(binder, "linear_key_head_dim", REQUIRED_SIZE, DELTA_MAX_KEY_DIM);
    rule->value_dim = config_size(binder, "linear_value_head_dim", REQUIRED_SIZE, MAX_VALUE_DIM);
    config_require(binder, rule->n_heads % rule->n_key_heads == 0,
                   "linear_num_value_heads must be a multiple of linear_num_key_heads");
    /* The converter reorders the value heads alike in every tensor, so only their pairing moves. */
    rule->interleaved = binder->gguf && config_flag(binder, "gguf_v_head_reordered", true);
    net->key_width = rule->n_key_heads * rule->key_dim;
    net->value_width = rule->n_heads * rule->value_dim;
    net->conv.n_channels = 2 * net->key_width + net->value_width;
    net->conv.n_taps =
        config_size(binder, "linear_conv_kernel_dim", REQUIRED_SIZE, SHORT_CONV_MAX_TAPS);
    return (struct mixer){&delta_net_kind, net};
}
