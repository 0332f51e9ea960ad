/* The attention sublayer: write the memory and the window, choose entries, attend, project. */
#include "engine/kernels/vector.h"
#include "engine/models/deepseek/scratch.h"

static const float *turns_of(const struct step *step, const struct deepseek_layer *layer,
                             size_t slot)
{
    const struct carried *carried = carried_in(step, slot);
    return layer->ratio ? carried->memory_turns : carried->window_turns;
}

/* Both ropes turn the same components. */
static void rotate(const struct step *step, const float *turns, float *vector, size_t width)
{
    const struct deepseek *net = step->model->weights;
    rope_rotate_tail(&net->memory_rope, turns, vector, width);
}

/* ---- The memory. A layer that writes one sees every row, so here a slot is a row. ---- */

static bool ends_group(const struct step_row *row, size_t ratio)
{
    return (row->position + 1) % ratio == 0;
}

/* The history of a compressor's values, ring 0, or of its gates, ring 1. */
static struct history pending(const struct step *step, const struct compressor *compressor,
                              size_t ring, size_t row)
{
    const struct scratch *scratch = step->scratch;
    size_t channels = compressor_channels(compressor);
    uint8_t *rings = sequence_region(step->rows[row].sequence, compressor->pending);
    return (struct history){
        .ring = rings + ring * compressor_ring_bytes(compressor),
        .n_slots = compressor_reach(compressor),
        .item_bytes = channels * sizeof(float),
        .newest = (const uint8_t *)((ring ? scratch->gates : scratch->kv) + row * channels),
        .position = step->rows[row].position,
        .n_before = scratch->carried[row].n_before,
    };
}

static void pool_row(struct step *step, size_t row, const void *context)
{
    const struct deepseek *net = step->model->weights;
    const struct compressor *compressor = context;
    struct scratch *scratch = step->scratch;
    size_t width = compressor->width;
    float *latent = scratch->latents + row * width;
    if (!ends_group(&step->rows[row], compressor->ratio)) {
        memset(latent, 0, width * sizeof *latent);
        return;
    }
    if (compressor_reach(compressor) == 1) {
        memcpy(latent, scratch->kv + row * width, width * sizeof *latent);
    } else {
        struct history values = pending(step, compressor, 0, row);
        struct history gates = pending(step, compressor, 1, row);
        compressor_pool(step->compute, compressor, &values, &gates, latent);
    }
    vector_rms_norm(step->compute, latent, latent, compressor->norm, net->eps, width);
}

/* Leaves a latent for each row that ends a group. */
static void compress(struct step *step, const struct compressor *compressor)
{
    struct scratch *scratch = step->scratch;
    bool pools = compressor_reach(compressor) > 1;
    const struct product products[] = {{&compressor->wkv, scratch->kv},
                                       {&compressor->wgate, scratch->gates}};
    compute_products(step->compute, products, pools ? 2 : 1, scratch->x, step->n_rows,
                     step->precise);
    step_each_row(step, pool_row, compressor);
    for (size_t row = 0; pools && row < step->n_rows; row++) {
        sequence_back_up(step->rows[row].sequence, compressor->pending, step->rows[row].position);
        for (size_t ring = 0; ring < 2; ring++) {
            struct history history = pending(step, compressor, ring, row);
            history_keep(&history);
        }
    }
}

struct storing {
    const float *vectors; /* [row][the packing's width] */
    const struct packing *packing;
    size_t ratio, region;
    bool spread;
};

/* A group's vector is rotated to the position at which the group began. */
static void store_row(struct step *step, size_t row, const void *context)
{
    const struct deepseek *net = step->model->weights;
    const struct storing *job = context;
    if (!ends_group(&step->rows[row], job->ratio))
        return;
    size_t group = step->rows[row].position / job->ratio, width = job->packing->width;
    float turns[ROPE_MAX_DIMS], vector[PACKING_MAX_WIDTH];
    memcpy(vector, job->vectors + row * width, width * sizeof *vector);
    rope_turns(&net->memory_rope, group * job->ratio, turns);
    rotate(step, turns, vector, width);
    if (job->spread)
        packing_spread_outliers(vector, width);
    uint8_t *stored = sequence_region(step->rows[row].sequence, job->region);
    packing_encode(job->packing, vector, stored + group * packing_bytes(job->packing));
}

/* The transform serves only the rounding that follows it. */
static bool spreads_outliers(const struct deepseek *net)
{
    return net->version == DEEPSEEK_V4 && net->indexer.key_packing.kind != PACKING_F32;
}

static void write_memory(struct step *step, const struct deepseek_memory *memory)
{
    const struct deepseek *net = step->model->weights;
    struct scratch *scratch = step->scratch;
    size_t ratio = memory->compressor.ratio;
    compress(step, &memory->compressor);
    step_each_row(step, store_row,
                  &(struct storing){scratch->latents, &net->attention.entry_packing, ratio,
                                    memory->entries, false});
    if (!memory->has_keys)
        return;
    struct storing keys = {scratch->keys, &net->indexer.key_packing, ratio, memory->keys,
                           spreads_outliers(net)};
    if (net->version == DEEPSEEK_V41) {
        step_multiply(step, scratch->keys, &memory->wk, scratch->latents, step->n_rows);
        step_rms_norm(step, scratch->keys, scratch->keys, memory->k_norm, net->eps, step->n_rows,
                      net->indexer.head_dim);
    } else {
        compress(step, &memory->key_compressor);
        keys.vectors = scratch->latents;
    }
    step_each_row(step, store_row, &keys);
}

/* ---- The window. ---- */

static struct history window_of(const struct step *step, const struct deepseek_layer *layer,
                                size_t row)
{
    const struct deepseek *net = step->model->weights;
    const struct scratch *scratch = step->scratch;
    size_t item_bytes = packing_bytes(&net->attention.window_packing);
    return (struct history){
        .ring = sequence_region(step->rows[row].sequence, layer->window),
        .n_slots = net->attention.window,
        .item_bytes = item_bytes,
        .newest = scratch->window_items + row * item_bytes,
        .position = step->rows[row].position,
        .n_before = scratch->carried[row].n_before,
    };
}

static void pack_window_item(struct step *step, size_t slot, const void *context)
{
    const struct deepseek *net = step->model->weights;
    const struct deepseek_layer *layer = context;
    const struct packing *packing = &net->attention.window_packing;
    struct scratch *scratch = step->scratch;
    float *kv = scratch->kv + slot * packing->width;
    vector_rms_norm(step->compute, kv, kv, layer->kv_norm, net->eps, packing->width);
    rotate(step, turns_of(step, layer, slot), kv, packing->width);
    packing_encode(packing, kv,
                   scratch->window_items + scratch->active[slot] * packing_bytes(packing));
}

static void keep_window(const struct step *step, size_t layer_id)
{
    const struct deepseek *net = step->model->weights;
    for (size_t row = 0; row < step->n_rows; row++) {
        struct history window = window_of(step, &net->layers[layer_id], row);
        sequence_back_up(step->rows[row].sequence, net->layers[layer_id].window,
                         step->rows[row].position);
        if (deepseek_needs_input(step, layer_id, &step->rows[row]))
            history_keep(&window);
    }
}

static void pack_window_items(struct step *step, const struct deepseek_layer *layer)
{
    struct scratch *scratch = step->scratch;
    step_multiply(step, scratch->kv, &layer->wkv, scratch->x, scratch->n_active);
    deepseek_each_slot(step, pack_window_item, layer);
}

void deepseek_fill_window(struct step *step, size_t layer_id)
{
    const struct deepseek *net = step->model->weights;
    pack_window_items(step, &net->layers[layer_id]);
    keep_window(step, layer_id);
}

static void drop_unneeded_rows(struct step *step, size_t layer_id)
{
    struct scratch *scratch = step->scratch;
    size_t hidden = ((const struct deepseek *)step->model->weights)->hidden, kept = 0;
    for (size_t slot = 0; slot < scratch->n_active; slot++) {
        if (!deepseek_needs_output(step, layer_id, row_in(step, slot)))
            continue;
        if (kept < slot)
            memcpy(scratch->x + kept * hidden, scratch->x + slot * hidden, hidden * sizeof(float));
        scratch->active[kept++] = scratch->active[slot];
    }
    scratch->n_active = kept;
}

/* ---- The choice of entries. ---- */

static size_t visible_entries(const struct deepseek_layer *layer, const struct step_row *row)
{
    return layer->ratio ? (row->position + 1) / layer->ratio : 0;
}

static void finish_index_queries(struct step *step, size_t slot, const void *context)
{
    const struct deepseek *net = step->model->weights;
    const struct deepseek_layer *layer = context;
    struct scratch *scratch = step->scratch;
    size_t n_heads = net->indexer.n_heads, dim = net->indexer.head_dim;
    float *queries = scratch->index_queries + slot * n_heads * dim;
    float *weights = scratch->index_weights + slot * n_heads;
    for (float *query = queries; query < queries + n_heads * dim; query += dim) {
        rotate(step, turns_of(step, layer, slot), query, dim);
        if (spreads_outliers(net))
            packing_spread_outliers(query, dim);
        packing_round(step->compute, &net->indexer.key_packing, query);
    }
    vector_scale(step->compute, weights, weights, 1 / sqrtf((float)(n_heads * dim)), n_heads);
    const struct step_row *row = row_in(step, slot);
    scratch->indexer_rows[slot] = (struct indexer_row){
        .keys = sequence_region(row->sequence, layer->memory->keys),
        .n_keys = visible_entries(layer, row),
        .queries = queries,
        .weights = weights,
        .entries = &carried_in(step, slot)->entries,
        .blocks = &carried_in(step, slot)->blocks,
    };
}

static bool choose_entries(struct step *step, const struct deepseek_layer *layer, struct error *err)
{
    const struct deepseek *net = step->model->weights;
    const struct deepseek_indexer *indexer = &layer->indexer;
    struct scratch *scratch = step->scratch;
    size_t n_active = scratch->n_active;
    step_multiply(step, scratch->index_queries, &indexer->wq_b, scratch->q_low_rank, n_active);
    step_multiply(step, scratch->index_weights, &indexer->weights_proj, scratch->x, n_active);
    deepseek_each_slot(step, finish_index_queries, layer);
    return indexer_select(step->compute, &net->indexer, indexer->role, scratch->indexer_rows,
                          n_active, err);
}

/* ---- The heads. ---- */

static void finish_queries(struct step *step, size_t slot, const void *context)
{
    const struct deepseek *net = step->model->weights;
    const struct deepseek_layer *layer = context;
    struct scratch *scratch = step->scratch;
    size_t dim = net->attention.head_dim;
    for (size_t head = 0; head < net->attention.n_heads; head++) {
        float *query = scratch->wide + slot * layer->wq_b.rows + head * dim;
        if (net->version == DEEPSEEK_V4)
            vector_rms_norm(step->compute, query, query, NULL, net->eps, dim);
        rotate(step, turns_of(step, layer, slot), query, dim);
    }
    const struct step_row *row = row_in(step, slot);
    const struct selection *chosen = &carried_in(step, slot)->entries;
    scratch->attention_rows[slot] = (struct sparse_attention_row){
        .window = window_of(step, layer, scratch->active[slot]),
        .entries = layer->memory ? sequence_region(row->sequence, layer->memory->entries) : NULL,
        .chosen = layer->sparse ? chosen->ids : NULL,
        .n_chosen = layer->sparse ? chosen->count : visible_entries(layer, row),
    };
}

/* A row of DSpark's block sees the window as it was before the block, and all the block's rows,
 * which are not kept. */
static bool attend_in_blocks(struct step *step, const struct deepseek_layer *layer,
                             struct error *err)
{
    const struct deepseek *net = step->model->weights;
    struct scratch *scratch = step->scratch;
    struct sparse_attention_shape shape = net->attention;
    shape.entry_packing = shape.window_packing;
    size_t block = dspark_of(step->model)->head.block;
    for (size_t row = 0; row < step->n_rows; row++) {
        struct history window = window_of(step, layer, row - row % block);
        const uint8_t *items = window.newest;
        window.position--;
        window.newest = window.ring + window.position % window.n_slots * window.item_bytes;
        scratch->attention_rows[row] = (struct sparse_attention_row){window, items, NULL, block};
    }
    return sparse_attention_forward(step->compute, &shape, layer->sinks, scratch->attention_rows,
                                    step->n_rows, scratch->wide, err);
}

/* The values were keys too, so they come out rotated. */
static void unrotate_heads(struct step *step, size_t slot, const void *context)
{
    const struct deepseek *net = step->model->weights;
    const struct deepseek_layer *layer = context;
    float *heads = ((struct scratch *)step->scratch)->wide + slot * layer->wq_b.rows;
    size_t dim = net->attention.head_dim;
    for (size_t head = 0; head < net->attention.n_heads; head++)
        rope_unrotate_tail(&net->memory_rope, turns_of(step, layer, slot), heads + head * dim, dim);
}

static void copy_columns(float *to, size_t to_stride, const float *from, size_t from_stride,
                         size_t n_rows, size_t n_cols)
{
    for (size_t row = 0; row < n_rows; row++)
        memcpy(to + row * to_stride, from + row * from_stride, n_cols * sizeof *to);
}

/* Each group of heads goes through its own rows of wo_a. */
static void project_heads(struct step *step, const struct deepseek_layer *layer)
{
    const struct deepseek *net = step->model->weights;
    const struct matrix *wo_a = &layer->wo_a;
    struct scratch *scratch = step->scratch;
    size_t n_active = scratch->n_active, rank = net->o_lora_rank, width = wo_a->cols;
    size_t tile_rows = max_size(weight_format(wo_a->type)->planes[PLANE_SCALES].block_rows, 1);
    for (size_t group = 0; group < net->o_groups; group++) {
        /* A window must begin with a tile of scales, which may be before the group does. */
        size_t extra = group * rank % tile_rows;
        struct matrix rows = matrix_window(wo_a, group * rank - extra, extra + rank, 0, width);
        copy_columns(scratch->group_in, width, scratch->wide + group * width, layer->wq_b.rows,
                     n_active, width);
        step_multiply(step, scratch->group_out, &rows, scratch->group_in, n_active);
        copy_columns(scratch->o_low_rank + group * rank, wo_a->rows, scratch->group_out + extra,
                     rows.rows, n_active, rank);
    }
    step_multiply(step, scratch->update, &layer->wo_b, scratch->o_low_rank, n_active);
}

bool deepseek_attend(struct step *step, size_t layer_id, struct error *err)
{
    const struct deepseek *net = step->model->weights;
    const struct deepseek_layer *layer = &net->layers[layer_id];
    struct scratch *scratch = step->scratch;
    if (deepseek_writes_memory(layer))
        write_memory(step, &layer->own_memory);
    pack_window_items(step, layer);

    drop_unneeded_rows(step, layer_id);
    size_t n_active = scratch->n_active;
    step_multiply(step, scratch->q_low_rank, &layer->wq_a, scratch->x, n_active);
    step_rms_norm(step, scratch->q_low_rank, scratch->q_low_rank, layer->q_norm, net->eps, n_active,
                  net->q_lora_rank);
    if (layer->indexes && !choose_entries(step, layer, err))
        return false;
    step_multiply(step, scratch->wide, &layer->wq_b, scratch->q_low_rank, n_active);
    deepseek_each_slot(step, finish_queries, layer);
    bool is_stage = layer_id >= step->model->n_layers;
    if (!(is_stage
              ? attend_in_blocks(step, layer, err)
              : sparse_attention_forward(step->compute, &net->attention, layer->sinks,
                                         scratch->attention_rows, n_active, scratch->wide, err)))
        return false;
    if (!is_stage)
        keep_window(step, layer_id);
    deepseek_each_slot(step, unrotate_heads, layer);
    project_heads(step, layer);
    return true;
}
