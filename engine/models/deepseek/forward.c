#include "engine/kernels/vector.h"
#include "engine/models/deepseek/scratch.h"
#include "engine/models/images.h"

/* ---- Engram. ---- */

/* The rows depend on the tokens alone, so the workers can read them while earlier layers run. */
static bool request_table_rows(struct step *step, size_t layer_id, struct error *err)
{
    const struct deepseek *net = step->model->weights;
    const struct deepseek_layer *layer = &net->layers[layer_id];
    uint64_t *ids = ((struct scratch *)step->scratch)->table_row_ids;
    size_t count = 0;
    for (const struct step_row *row = step->rows; row < step->rows + step->n_rows; row++) {
        if (!deepseek_needs_input(step, layer_id, row) || is_image_position(row->token))
            continue;
        engram_hash_rows(&net->hash, layer->engram_index, row->sequence->tokens.ids, row->position,
                         ids + count);
        count += net->engram_columns;
    }
    return count == 0 || step->tables->request(step->tables, layer->table, ids, count, err);
}

static void inject(struct step *step, size_t slot, const void *context)
{
    const struct deepseek *net = step->model->weights;
    const struct engram_weights *engram = context;
    struct scratch *scratch = step->scratch;
    const struct carried *carried = carried_in(step, slot);
    if (!is_image_position(row_in(step, slot)->token))
        engram_inject(step->compute, &net->hyper, engram, net->eps,
                      scratch->wide + carried->recalled * engram->wkv.rows,
                      scratch->x + slot * net->hidden, carried->streams);
}

static bool recall(struct step *step, const struct deepseek_layer *layer, struct error *err)
{
    struct scratch *scratch = step->scratch;
    size_t count = 0;
    for (size_t slot = 0; slot < scratch->n_active; slot++)
        if (!is_image_position(row_in(step, slot)->token))
            carried_in(step, slot)->recalled = count++;
    if (count == 0)
        return true;
    if (!step->tables->collect(step->tables, layer->table, scratch->table_rows, err))
        return false;
    step_multiply(step, scratch->wide, &layer->engram.wkv, scratch->table_rows, count);
    deepseek_each_slot(step, inject, &layer->engram);
    return true;
}

/* ---- The hyper-connections around a sublayer. ---- */

struct opening {
    const struct hyper_weights *weights;
    const float *norm;
};

static void normalise_streams(const struct step *step, const struct carried *carried, size_t slot)
{
    const struct deepseek *net = step->model->weights;
    size_t width = net->hyper.n_streams * net->hidden;
    vector_rms_norm(step->compute, ((struct scratch *)step->scratch)->wide + slot * width,
                    carried->streams, NULL, net->eps, width);
}

static void normalise_slot(struct step *step, size_t slot, const void *context)
{
    (void)context;
    normalise_streams(step, carried_in(step, slot), slot);
}

static void open_slot(struct step *step, size_t slot, const void *context)
{
    const struct deepseek *net = step->model->weights;
    const struct opening *opening = context;
    struct scratch *scratch = step->scratch;
    struct carried *carried = carried_in(step, slot);
    float *collapsed = scratch->collapsed + slot * net->hidden;
    /* V4.1 reads the streams by the shares that the previous sublayer worked out. */
    float previous[HYPER_MAX_STREAMS];
    memcpy(previous, carried->mix.pre, sizeof previous);
    hyper_mix(step->compute, &net->hyper, opening->weights,
              scratch->logits + slot * opening->weights->fn.rows, &carried->mix);
    hyper_collapse(step->compute, &net->hyper, carried->streams,
                   net->version == DEEPSEEK_V41 ? previous : carried->mix.pre, collapsed);
    vector_rms_norm(step->compute, scratch->x + slot * net->hidden, collapsed, opening->norm,
                    net->eps, net->hidden);
}

/* From the streams to x. */
static void open_sublayer(struct step *step, const struct hyper_weights *weights, const float *norm)
{
    struct scratch *scratch = step->scratch;
    deepseek_each_slot(step, normalise_slot, NULL);
    step_multiply(step, scratch->logits, &weights->fn, scratch->wide, scratch->n_active);
    deepseek_each_slot(step, open_slot, &(struct opening){weights, norm});
}

/* From the update, and a second one unless that is NULL, back to the streams. */
static void close_slot(struct step *step, size_t slot, const void *second)
{
    const struct deepseek *net = step->model->weights;
    struct carried *carried = carried_in(step, slot);
    size_t at = slot * net->hidden;
    float *update = ((struct scratch *)step->scratch)->update + at;
    if (second)
        vector_add_scaled(step->compute, update, (const float *)second + at, 1, net->hidden);
    hyper_expand(step->compute, &net->hyper, &carried->mix, update, carried->streams);
}

/* ---- Routing. ---- */

static bool is_routed(const struct route *routes, size_t count, uint32_t expert)
{
    for (size_t k = 0; k < count; k++)
        if (routes[k].expert == expert)
            return true;
    return false;
}

/* A row's experts must be distinct, which a table does not promise. A repeat hands its weight to
 * the first of its kind, and its place to an idle expert. */
static void merge_repeats(struct route *routes, size_t top_k)
{
    for (size_t k = 1; k < top_k; k++)
        for (size_t first = 0; first < k; first++) {
            if (routes[first].expert != routes[k].expert)
                continue;
            uint32_t idle = 0;
            while (is_routed(routes, top_k, idle))
                idle++;
            routes[first].weight += routes[k].weight;
            routes[k] = (struct route){idle, 0};
        }
}

static void route_by_token(const struct step *step, const struct deepseek_layer *layer,
                           int32_t token, float *logits, struct route *routes)
{
    size_t top_k = layer->router.top_k;
    for (size_t k = 0; k < top_k; k++)
        routes[k].expert = (uint32_t)layer->token_experts[(size_t)token * top_k + k];
    router_weigh(step->compute, &layer->router, logits, routes);
    merge_repeats(routes, top_k);
}

/* Routes the active rows whose output the layer needs, given x[slot]. */
static void route(struct step *step, size_t layer_id, const float *x, struct routed *routed)
{
    const struct deepseek *net = step->model->weights;
    const struct deepseek_layer *layer = &net->layers[layer_id];
    struct scratch *scratch = step->scratch;
    step_multiply(step, scratch->logits, &layer->gate, x, scratch->n_active);
    routed->top_k = layer->router.top_k;
    routed->n_rows = 0;
    for (size_t slot = 0; slot < scratch->n_active; slot++) {
        const struct step_row *row = row_in(step, slot);
        if (!deepseek_needs_output(step, layer_id, row))
            continue;
        float *logits = scratch->logits + slot * layer->gate.rows;
        struct route *routes = routed->routes + routed->n_rows++ * routed->top_k;
        struct router router = layer->router;
        if (is_image_position(row->token))
            router.bias = layer->image_bias;
        if (layer->routes_by_token && !is_image_position(row->token))
            route_by_token(step, layer, row->token, logits, routes);
        else
            router_choose(step->compute, &router, logits, routes);
    }
    routed->bank = routed->n_rows > 0 ? layer->bank : NO_BANK;
}

/* ---- The family. ---- */

static void embed_row(struct step *step, size_t row, const void *context)
{
    const struct deepseek *net = context;
    struct carried *carried = carried_in(step, row);
    float *streams = carried->streams;
    const struct step_row *at = &step->rows[row];
    if (is_image_position(at->token))
        memcpy(streams, images_row(at->sequence->images, at->position),
               net->hidden * sizeof *streams);
    else
        compute_decode_row(step->compute, &net->embedding, (size_t)at->token, streams);
    for (size_t i = 1; i < net->hyper.n_streams; i++)
        memcpy(streams + i * net->hidden, streams, net->hidden * sizeof *streams);
    carried->mix = (struct hyper_mix){.pre = {1}};
    rope_turns(&net->window_rope, step->rows[row].position, carried->window_turns);
    rope_turns(&net->memory_rope, step->rows[row].position, carried->memory_turns);
}

void deepseek_embed_rows(struct step *step)
{
    struct scratch *scratch = step->scratch;
    scratch->n_active = step->n_rows;
    for (size_t row = 0; row < step->n_rows; row++) {
        bool continues = row > 0 && step->rows[row].sequence == step->rows[row - 1].sequence;
        scratch->carried[row].n_before = continues ? scratch->carried[row - 1].n_before + 1 : 0;
        scratch->active[row] = row;
    }
    step_each_row(step, embed_row, step->model->weights);
}

static bool embed(struct step *step, struct error *err)
{
    const struct deepseek *net = step->model->weights;
    for (size_t id = 0; id < step->model->n_layers; id++)
        if (net->layers[id].has_engram && !request_table_rows(step, id, err))
            return false;
    deepseek_embed_rows(step);
    return true;
}

static bool before_experts(struct step *step, size_t layer_id, struct error *err)
{
    const struct deepseek *net = step->model->weights;
    const struct deepseek_layer *layer = &net->layers[layer_id];
    struct scratch *scratch = step->scratch;
    if (scratch->n_active == 0)
        return true;
    if (layer->has_engram && !recall(step, layer, err))
        return false;
    dspark_tap(step, layer_id);

    open_sublayer(step, &layer->attn_hyper, layer->attn_norm);
    if (!deepseek_attend(step, layer_id, err))
        return false;
    deepseek_each_slot(step, close_slot, NULL);

    open_sublayer(step, &layer->ffn_hyper, layer->ffn_norm);
    route(step, layer_id, scratch->x, &step->routed);
    step->routed.inputs = scratch->x;
    step->routed.outputs = scratch->update;
    return true;
}

/* The streams change little from one layer to the next, so the next router is asked about this
 * layer's input. */
static void guess_routes(struct step *step, size_t layer_id)
{
    const struct deepseek *net = step->model->weights;
    struct scratch *scratch = step->scratch;
    step_rms_norm(step, scratch->guess, scratch->collapsed, net->layers[layer_id + 1].ffn_norm,
                  net->eps, scratch->n_active, net->hidden);
    route(step, layer_id + 1, scratch->guess, &step->guessed);
}

static bool beside_experts(struct step *step, size_t layer_id, struct error *err)
{
    const struct deepseek *net = step->model->weights;
    struct scratch *scratch = step->scratch;
    return shared_expert_forward(step->compute, &net->layers[layer_id].shared, &scratch->shared,
                                 scratch->x, scratch->n_active, step->precise,
                                 scratch->shared_update, err);
}

static bool after_experts(struct step *step, size_t layer_id, struct error *err)
{
    (void)layer_id, (void)err;
    deepseek_each_slot(step, close_slot, ((struct scratch *)step->scratch)->shared_update);
    return true;
}

void deepseek_project_logits(struct step *step, const float *norm, size_t first, size_t n_rows,
                             float *out)
{
    const struct deepseek *net = step->model->weights;
    struct scratch *scratch = step->scratch;
    struct carried *carried = scratch->carried + first;
    if (net->version == DEEPSEEK_V4) {
        for (size_t i = 0; i < n_rows; i++)
            normalise_streams(step, &carried[i], i);
        step_multiply(step, scratch->logits, &net->head_hyper.fn, scratch->wide, n_rows);
        for (size_t i = 0; i < n_rows; i++)
            hyper_shares(step->compute, &net->hyper, &net->head_hyper,
                         scratch->logits + i * net->hyper.n_streams, carried[i].mix.pre);
    }
    for (size_t i = 0; i < n_rows; i++)
        hyper_collapse(step->compute, &net->hyper, carried[i].streams, carried[i].mix.pre,
                       scratch->x + i * net->hidden);
    step_rms_norm(step, scratch->x, scratch->x, norm, net->eps, n_rows, net->hidden);
    step_multiply(step, out, net->head, scratch->x, n_rows);
}

static void logits(struct step *step, size_t first, size_t n_rows, float *out)
{
    const struct deepseek *net = step->model->weights;
    deepseek_project_logits(step, net->final_norm, first, n_rows, out);
}

static void bind_v4(struct binder *binder)
{
    deepseek_bind(binder, DEEPSEEK_V4);
}

static void bind_v41(struct binder *binder)
{
    deepseek_bind(binder, DEEPSEEK_V41);
}

#define DEEPSEEK_FAMILY(type, bind_function, bind_drafter, bind_vision)                            \
    {                                                                                              \
        .model_type = (type), .bind = (bind_function),                                             \
        .bind_extra[EXTRA_DRAFTER] = (bind_drafter), .bind_extra[EXTRA_VISION] = (bind_vision),    \
        .load = deepseek_load, .prepare = deepseek_prepare, .embed = embed,                        \
        .before_experts = before_experts, .beside_experts = beside_experts,                        \
        .guess_routes = guess_routes, .after_experts = after_experts, .logits = logits,            \
    }

const struct family deepseek_v4_family = DEEPSEEK_FAMILY("deepseek_v4", bind_v4, NULL, NULL);
const struct family deepseek_v41_family =
    DEEPSEEK_FAMILY("deepseek_v41", bind_v41, deepseek_bind_dspark, deepseek_bind_vision);
