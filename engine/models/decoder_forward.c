#include "engine/kernels/vector.h"
#include "engine/models/decoder.h"

/* Each buffer is [max_rows][its width]. */
struct scratch {
    float *hidden, *normed, *update;
    float *turns, *q, *k, *v, *attended;
    float *router_logits, *gate, *up;
    struct attention_row *attention_rows;
};

void *decoder_prepare(struct step *step)
{
    const struct decoder *decoder = step->model->weights;
    const struct decoder_layer *first = &decoder->layers[0];
    size_t dense_width = 0;
    for (size_t id = 0; id < step->model->n_layers; id++)
        dense_width = max_size(dense_width, decoder->layers[id].dense_width);
    struct scratch *scratch = arena_alloc(&step->arena, 1, sizeof *scratch);
    if (scratch)
        *scratch = (struct scratch){
            .hidden = step_buffer(step, decoder->hidden),
            .normed = step_buffer(step, decoder->hidden),
            .update = step_buffer(step, decoder->hidden),
            .turns = step_buffer(step, decoder->attention.head_dim),
            .q = step_buffer(step, first->q.rows),
            .k = step_buffer(step, first->k.rows),
            .v = step_buffer(step, first->v.rows),
            .attended = step_buffer(step, first->q.rows),
            .router_logits = step_buffer(step, decoder->router.n_experts),
            .gate = step_buffer(step, dense_width),
            .up = step_buffer(step, dense_width),
            .attention_rows =
                arena_alloc(&step->arena, step->max_rows, sizeof(struct attention_row)),
        };
    return scratch;
}

static void embed_row(struct step *step, size_t row, const void *context)
{
    const struct decoder *decoder = context;
    struct scratch *scratch = step->scratch;
    float *hidden = scratch->hidden + row * decoder->hidden;
    compute_decode_row(step->compute, &decoder->embedding, (size_t)step->rows[row].token, hidden);
    vector_scale(step->compute, hidden, hidden, decoder->embedding_scale, decoder->hidden);
    rope_turns(&decoder->rope, step->rows[row].position,
               scratch->turns + row * decoder->attention.head_dim);
}

bool decoder_embed(struct step *step, struct error *err)
{
    (void)err;
    step_each_row(step, embed_row, step->model->weights);
    return true;
}

static void norm_row(struct step *step, size_t row, const void *weight)
{
    const struct decoder *decoder = step->model->weights;
    struct scratch *scratch = step->scratch;
    size_t at = row * decoder->hidden;
    vector_rms_norm(step->compute, scratch->normed + at, scratch->hidden + at, weight, decoder->eps,
                    decoder->hidden);
}

static void add_update_row(struct step *step, size_t row, const void *bias)
{
    const struct decoder *decoder = step->model->weights;
    struct scratch *scratch = step->scratch;
    size_t at = row * decoder->hidden;
    if (bias)
        vector_add_scaled(step->compute, scratch->update + at, bias, 1, decoder->hidden);
    vector_add_scaled(step->compute, scratch->hidden + at, scratch->update + at,
                      decoder->residual_scale, decoder->hidden);
}

/* Bias, norm, clip and rotation of one row's queries, keys or values; NULL leaves a stage out. */
static void finish_heads(const struct step *step, float *heads, size_t n_heads, const float *bias,
                         const float *norm, const float *turns)
{
    const struct decoder *decoder = step->model->weights;
    size_t head_dim = decoder->attention.head_dim, width = n_heads * head_dim;
    if (bias)
        vector_add_scaled(step->compute, heads, bias, 1, width);
    size_t n_norms = decoder->qk_norm == QK_NORM_PER_HEAD ? n_heads : 1;
    if (norm)
        step_rms_norm(step, heads, heads, norm, decoder->eps, n_norms, width / n_norms);
    float clip = decoder->clip_qkv;
    for (size_t i = 0; clip > 0 && i < width; i++)
        heads[i] = heads[i] > clip ? clip : heads[i] < -clip ? -clip : heads[i];
    for (size_t head = 0; turns && head < n_heads; head++)
        rope_rotate_halves(&decoder->rope, turns, heads + head * head_dim);
}

static void finish_qkv_row(struct step *step, size_t row, const void *context)
{
    const struct decoder_layer *layer = context;
    const struct attention_shape *shape = &((struct decoder *)step->model->weights)->attention;
    struct scratch *scratch = step->scratch;
    const float *turns = scratch->turns + row * shape->head_dim;
    finish_heads(step, scratch->q + row * layer->q.rows, shape->n_heads, layer->q_bias,
                 layer->q_norm, turns);
    finish_heads(step, scratch->k + row * layer->k.rows, shape->n_kv_heads, layer->k_bias,
                 layer->k_norm, turns);
    finish_heads(step, scratch->v + row * layer->v.rows, shape->n_kv_heads, layer->v_bias, NULL,
                 NULL);
    scratch->attention_rows[row] = (struct attention_row){
        .cache = sequence_region(step->rows[row].sequence, layer->cache),
        .position = step->rows[row].position,
    };
}

static bool attend(struct step *step, const struct decoder_layer *layer, struct error *err)
{
    const struct decoder *decoder = step->model->weights;
    struct scratch *scratch = step->scratch;
    const struct product qkv[] = {
        {&layer->q, scratch->q}, {&layer->k, scratch->k}, {&layer->v, scratch->v}};
    compute_products(step->compute, qkv, COUNT_OF(qkv), scratch->normed, step->n_rows,
                     step->precise);
    step_each_row(step, finish_qkv_row, layer);
    if (!attention_forward(step->compute, &decoder->attention, scratch->attention_rows,
                           step->n_rows, scratch->q, scratch->k, scratch->v, scratch->attended,
                           err))
        return false;
    step_multiply(step, scratch->update, &layer->o, scratch->attended, step->n_rows);
    return true;
}

static void dense_mlp(struct step *step, const struct decoder_layer *layer)
{
    struct scratch *scratch = step->scratch;
    const struct product gate_up[] = {{&layer->gate, scratch->gate}, {&layer->up, scratch->up}};
    compute_products(step->compute, gate_up, COUNT_OF(gate_up), scratch->normed, step->n_rows,
                     step->precise);
    activation_apply(step->compute, &(struct activation){ACTIVATION_SILU}, scratch->gate,
                     scratch->up, step->n_rows * layer->dense_width);
    step_multiply(step, scratch->update, &layer->down, scratch->gate, step->n_rows);
}

static void route(struct step *step, const struct decoder_layer *layer, struct routed *routed)
{
    const struct router *router = &((struct decoder *)step->model->weights)->router;
    struct scratch *scratch = step->scratch;
    step_multiply(step, scratch->router_logits, &layer->router, scratch->normed, step->n_rows);
    for (size_t row = 0; row < step->n_rows; row++)
        router_choose(step->compute, router, scratch->router_logits + row * router->n_experts,
                      routed->routes + row * router->top_k);
    routed->bank = layer->bank;
    routed->n_rows = step->n_rows;
    routed->top_k = router->top_k;
    routed->inputs = scratch->normed;
    routed->outputs = scratch->update;
}

bool decoder_before_experts(struct step *step, size_t layer_id, struct error *err)
{
    const struct decoder *decoder = step->model->weights;
    const struct decoder_layer *layer = &decoder->layers[layer_id];
    step_each_row(step, norm_row, layer->attention_norm);
    if (!attend(step, layer, err))
        return false;
    step_each_row(step, add_update_row, layer->o_bias);

    step_each_row(step, norm_row, layer->ffn_norm);
    if (layer->bank == NO_BANK)
        dense_mlp(step, layer);
    else
        route(step, layer, &step->routed);
    return true;
}

/* The residual stream changes little from one layer to the next, so the next router, asked now,
 * mostly names the experts that it will choose. */
void decoder_guess_routes(struct step *step, size_t layer_id)
{
    const struct decoder *decoder = step->model->weights;
    const struct decoder_layer *next = &decoder->layers[layer_id + 1];
    if (next->bank == NO_BANK)
        return;
    step_each_row(step, norm_row, next->ffn_norm);
    route(step, next, &step->guessed);
}

bool decoder_after_experts(struct step *step, size_t layer_id, struct error *err)
{
    (void)layer_id, (void)err;
    step_each_row(step, add_update_row, NULL);
    return true;
}

void decoder_logits(struct step *step, size_t first, size_t n_rows, float *out)
{
    const struct decoder *decoder = step->model->weights;
    struct scratch *scratch = step->scratch;
    step_rms_norm(step, scratch->normed, scratch->hidden + first * decoder->hidden,
                  decoder->final_norm, decoder->eps, n_rows, decoder->hidden);
    step_multiply(step, out, decoder->head, scratch->normed, n_rows);
    vector_scale(step->compute, out, out, decoder->logit_scale, n_rows * step->model->vocab);
}
