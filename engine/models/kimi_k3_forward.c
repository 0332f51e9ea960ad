/* A token has no single residual stream. It keeps a stack: its embedding, the sum of the outputs of
 * each finished block of layers, and on top the sum so far of the present block. Each sublayer
 * reads a mix of the stack and adds to the top. */
#include "engine/kernels/vector.h"
#include "engine/models/kimi_k3.h"

/* Each buffer is [max_rows][the width that its user needs]. */
struct scratch {
    float *stacks; /* [max_rows][max_depth][hidden] */
    size_t depth, max_depth;
    float *x, *update; /* a sublayer's input and output */
    float *q, *k, *v, *low_rank, *log_decay, *beta, *attended, *gate;
    float *router_logits, *expert_inputs, *expert_sums;
    struct shared_expert_scratch ffn;
    struct mla_scratch mla;
};

static void *prepare(struct step *step)
{
    const struct kimi *kimi = step->model->weights;
    const struct latent_shape *mla = &kimi->mla.shape;
    size_t max_depth = divide_up(step->model->n_layers, kimi->block_layers) + 1;
    size_t kda_width = kimi->kda.n_heads * kimi->kda.key_dim;
    size_t out_width = max_size(kda_width, mla->n_heads * mla->value_dim);
    struct scratch *scratch = arena_alloc(&step->arena, 1, sizeof *scratch);
    if (scratch)
        *scratch = (struct scratch){
            .stacks = step_buffer(step, max_depth * kimi->hidden),
            .max_depth = max_depth,
            .x = step_buffer(step, kimi->hidden),
            .update = step_buffer(step, kimi->hidden),
            .q = step_buffer(step, kda_width),
            .k = step_buffer(step, kda_width),
            .v = step_buffer(step, kda_width),
            .low_rank = step_buffer(step, kimi->kda.key_dim),
            .log_decay = step_buffer(step, kda_width),
            .beta = step_buffer(step, kimi->kda.n_heads),
            .attended = step_buffer(step, out_width),
            .gate = step_buffer(step, out_width),
            .router_logits = step_buffer(step, kimi->bank.n_experts),
            .expert_inputs = step_buffer(step, kimi->bank.hidden),
            .expert_sums = step_buffer(step, kimi->bank.hidden),
            .ffn = shared_expert_scratch_new(&step->arena, step->max_rows, kimi->hidden),
            .mla = mla_scratch_new(step, &kimi->mla),
        };
    return scratch;
}

/* ---- Attention residuals ---- */

static float *stack_at(const struct step *step, size_t row, size_t level)
{
    const struct kimi *kimi = step->model->weights;
    const struct scratch *scratch = step->scratch;
    return scratch->stacks + (row * scratch->max_depth + level) * kimi->hidden;
}

static bool embed(struct step *step, struct error *err)
{
    (void)err;
    const struct kimi *kimi = step->model->weights;
    struct scratch *scratch = step->scratch;
    scratch->depth = 1;
    for (size_t row = 0; row < step->n_rows; row++)
        compute_decode_row(step->compute, &kimi->embedding, (size_t)step->rows[row].token,
                           stack_at(step, row, 0));
    return true;
}

static void start_block(struct step *step)
{
    const struct kimi *kimi = step->model->weights;
    struct scratch *scratch = step->scratch;
    for (size_t row = 0; row < step->n_rows; row++)
        memset(stack_at(step, row, scratch->depth), 0, kimi->hidden * sizeof(float));
    scratch->depth++;
}

struct reading {
    const struct kimi_input *input;
    float *out; /* [n_rows][hidden] */
};

static void read_row(struct step *step, size_t row, const void *context)
{
    const struct reading *reading = context;
    const struct kimi *kimi = step->model->weights;
    const struct scratch *scratch = step->scratch;
    float *out = reading->out + row * kimi->hidden;
    attn_res_mix(step->compute, &reading->input->mix, stack_at(step, row, 0), scratch->depth,
                 kimi->hidden, kimi->eps, out);
    vector_rms_norm(step->compute, out, out, reading->input->norm, kimi->eps, kimi->hidden);
}

static void read_stacks(struct step *step, const struct kimi_input *input, float *out)
{
    step_each_row(step, read_row, &(struct reading){input, out});
}

static void add_update_row(struct step *step, size_t row, const void *context)
{
    (void)context;
    const struct kimi *kimi = step->model->weights;
    const struct scratch *scratch = step->scratch;
    vector_add_scaled(step->compute, stack_at(step, row, scratch->depth - 1),
                      scratch->update + row * kimi->hidden, 1, kimi->hidden);
}

/* ---- Attention ---- */

static void convolve(struct step *step, const struct kimi_convolved *part, float *x)
{
    short_conv_forward(step->compute, &part->conv, step_regions(step, part->history), step->n_rows,
                       x);
}

/* log decay = gate_lower_bound * sigmoid(exp(A_log) * (z + dt_bias)), and beta = sigmoid(b). */
static void kda_gates_row(struct step *step, size_t row, const void *context)
{
    const struct kimi_kda *kda = context;
    const struct kimi *kimi = step->model->weights;
    const struct scratch *scratch = step->scratch;
    size_t n_heads = kimi->kda.n_heads, dim = kimi->kda.key_dim, width = n_heads * dim;
    float *z = scratch->log_decay + row * width, *beta = scratch->beta + row * n_heads;
    float rates[KIMI_MAX_HEADS];
    if (kda->ssm_a)
        vector_scale(step->compute, rates, kda->ssm_a, -1, n_heads);
    else
        vector_exp(step->compute, rates, kda->a_log, n_heads);
    vector_add_scaled(step->compute, z, kda->dt_bias, 1, width);
    for (size_t head = 0; head < n_heads; head++)
        vector_scale(step->compute, z + head * dim, z + head * dim, rates[head], dim);
    vector_sigmoid(step->compute, z, z, width);
    vector_scale(step->compute, z, z, kimi->gate_lower_bound, width);
    vector_sigmoid(step->compute, beta, beta, n_heads);
}

static void kda_norm_row(struct step *step, size_t row, const void *weight)
{
    const struct kimi *kimi = step->model->weights;
    const struct scratch *scratch = step->scratch;
    float *heads = scratch->attended + row * kimi->kda.n_heads * kimi->kda.value_dim;
    step_rms_norm(step, heads, heads, weight, kimi->eps, kimi->kda.n_heads, kimi->kda.value_dim);
}

static void attend_kda(struct step *step, const struct kimi_kda *kda)
{
    const struct kimi *kimi = step->model->weights;
    struct scratch *scratch = step->scratch;
    const struct product products[] = {
        {&kda->q.proj, scratch->q},     {&kda->k.proj, scratch->k}, {&kda->v.proj, scratch->v},
        {&kda->f_a, scratch->low_rank}, {&kda->b, scratch->beta},
    };
    compute_products(step->compute, products, COUNT_OF(products), scratch->x, step->n_rows,
                     step->precise);
    convolve(step, &kda->q, scratch->q);
    convolve(step, &kda->k, scratch->k);
    convolve(step, &kda->v, scratch->v);
    step_multiply(step, scratch->log_decay, &kda->f_b, scratch->low_rank, step->n_rows);
    step_each_row(step, kda_gates_row, kda);
    const struct delta_batch batch = {
        .n_rows = step->n_rows,
        .states = step_regions(step, kda->state),
        .q = scratch->q,
        .k = scratch->k,
        .v = scratch->v,
        .key_stride = kda->k.proj.rows,
        .value_stride = kda->v.proj.rows,
        .log_decay = scratch->log_decay,
        .beta = scratch->beta,
        .out = scratch->attended,
    };
    delta_rule_forward(step->compute, &kimi->kda, &batch);
    step_each_row(step, kda_norm_row, kda->o_norm);
}

/* Nothing is rotated: the only sense of position comes from the KDA layers. */
static bool attend_mla(struct step *step, const struct mla_layer *mla, struct error *err)
{
    struct scratch *scratch = step->scratch;
    mla_project(step, mla, &scratch->mla, scratch->x);
    return mla_attend(step, mla, &scratch->mla, scratch->attended, err);
}

static void gate_row(struct step *step, size_t row, const void *context)
{
    const struct kimi_layer *layer = context;
    const struct scratch *scratch = step->scratch;
    size_t width = layer->g.rows;
    float *gate = scratch->gate + row * width, *attended = scratch->attended + row * width;
    vector_sigmoid(step->compute, gate, gate, width);
    vector_multiply(step->compute, attended, attended, gate, width);
}

static bool attend(struct step *step, const struct kimi_layer *layer, struct error *err)
{
    struct scratch *scratch = step->scratch;
    if (!layer->is_mla)
        attend_kda(step, &layer->kda);
    else if (!attend_mla(step, &layer->mla, err))
        return false;
    if (layer->is_gated) {
        step_multiply(step, scratch->gate, &layer->g, scratch->x, step->n_rows);
        step_each_row(step, gate_row, layer);
    }
    step_multiply(step, scratch->update, &layer->o, scratch->attended, step->n_rows);
    step_each_row(step, add_update_row, NULL);
    return true;
}

/* ---- The FFN and the experts ---- */

static bool feed_forward(struct step *step, size_t layer_id, struct error *err)
{
    const struct kimi_layer *layer = &((struct kimi *)step->model->weights)->layers[layer_id];
    struct scratch *scratch = step->scratch;
    if (!layer->has_ffn)
        return true;
    if (!shared_expert_forward(step->compute, &layer->ffn, &scratch->ffn, scratch->x, step->n_rows,
                               step->precise, scratch->update, err))
        return false;
    step_each_row(step, add_update_row, NULL);
    return true;
}

static void route(struct step *step, const struct kimi_layer *layer, const float *x,
                  struct routed *routed)
{
    const struct router *router = &layer->moe.router;
    struct scratch *scratch = step->scratch;
    step_multiply(step, scratch->router_logits, &layer->moe.gate, x, step->n_rows);
    *routed = (struct routed){layer->bank,    step->n_rows,           router->top_k,
                              routed->routes, scratch->expert_inputs, scratch->expert_sums};
    for (size_t row = 0; row < step->n_rows; row++)
        router_choose(step->compute, router, scratch->router_logits + row * router->n_experts,
                      routed->routes + row * router->top_k);
}

static bool before_experts(struct step *step, size_t layer_id, struct error *err)
{
    const struct kimi *kimi = step->model->weights;
    const struct kimi_layer *layer = &kimi->layers[layer_id];
    struct scratch *scratch = step->scratch;
    read_stacks(step, &layer->attention_input, scratch->x);
    if (layer_id % kimi->block_layers == 0)
        start_block(step);
    if (!attend(step, layer, err))
        return false;

    read_stacks(step, &layer->ffn_input, scratch->x);
    if (layer->bank == NO_BANK)
        return feed_forward(step, layer_id, err);
    route(step, layer, scratch->x, &step->routed);
    step_multiply(step, scratch->expert_inputs, &layer->moe.down, scratch->x, step->n_rows);
    return true;
}

/* Asks the next layer's router now. Where that layer starts a block, the top of its stack is not
 * yet begun, and most guesses would be wrong. */
static void guess_routes(struct step *step, size_t layer_id)
{
    const struct kimi *kimi = step->model->weights;
    const struct kimi_layer *next = &kimi->layers[layer_id + 1];
    struct scratch *scratch = step->scratch;
    if (next->bank == NO_BANK || (layer_id + 1) % kimi->block_layers == 0)
        return;
    read_stacks(step, &next->ffn_input, scratch->update);
    route(step, next, scratch->update, &step->guessed);
}

static bool after_experts(struct step *step, size_t layer_id, struct error *err)
{
    (void)err;
    const struct kimi *kimi = step->model->weights;
    const struct kimi_layer *layer = &kimi->layers[layer_id];
    struct scratch *scratch = step->scratch;
    if (layer->bank == NO_BANK)
        return true;
    if (layer->moe.norm)
        step_rms_norm(step, scratch->expert_sums, scratch->expert_sums, layer->moe.norm, kimi->eps,
                      step->n_rows, kimi->bank.hidden);
    step_multiply(step, scratch->update, &layer->moe.up, scratch->expert_sums, step->n_rows);
    step_each_row(step, add_update_row, NULL);
    return true;
}

static void logits(struct step *step, size_t first, size_t n_rows, float *out)
{
    const struct kimi *kimi = step->model->weights;
    struct scratch *scratch = step->scratch;
    for (size_t row = first; row < first + n_rows; row++)
        read_row(step, row, &(struct reading){&kimi->head_input, scratch->x});
    step_multiply(step, out, kimi->head, scratch->x + first * kimi->hidden, n_rows);
}

const struct family kimi_k3_family = {
    .model_type = "kimi_k3",
    .bind = kimi_k3_bind,
    .prepare = prepare,
    .embed = embed,
    .before_experts = before_experts,
    .beside_experts = feed_forward,
    .guess_routes = guess_routes,
    .after_experts = after_experts,
    .logits = logits,
};
