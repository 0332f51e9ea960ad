#include "engine/models/sparse_mla.h"

#include "engine/blocks/indexer.h"
#include "engine/kernels/vector.h"
#include "engine/models/mla.h"

#define MAX_TOP_K 65536
#define KEY_NORM_EPS 1e-6F

struct shape {
    struct mla mla;
    struct rope rope;
    struct indexer_shape indexer;
    bool passes_share; /* an MTP head's later passes attend to what its first did */
};

struct layer {
    const struct shape *shape;
    struct mla_layer mla;
    struct matrix o;

    bool has_indexer;
    struct matrix wq_b, wk, weights_proj;
    const float *k_norm, *k_bias;
    size_t keys; /* a state region */
};

/* ---- Binding ---- */

/* A config lists the layers, or spells them as a pattern, or gives a period. */
static bool has_indexer(struct binder *binder, size_t id)
{
    const char *lists = "indexer_types|index_topk_pattern";
    const char *pattern = json_string(config_get(binder, "index_topk_pattern"), NULL);
    if (pattern && !config_get(binder, "indexer_types")) {
        config_require(binder, strspn(pattern, "FS") >= binder->model->n_layers,
                       "index_topk_pattern must have F or S for each layer");
        return !binder->failed && pattern[id] == 'F';
    }
    size_t period = max_size(config_count(binder, "index_topk_freq", 1, MODEL_MAX_BANKS), 1);
    size_t offset = config_count(binder, "index_skip_topk_offset", 2, MODEL_MAX_BANKS);
    return config_layer_is(binder, lists, id, "full", "shared",
                           id < offset || (id + 1 - offset) % period == 0);
}

/* A small error in a score can change the choice, so --trunk leaves all of it alone. */
static void bind_indexer(struct binder *binder, struct layer *layer, const char *prefix)
{
    const struct mla *mla = &layer->shape->mla;
    const struct indexer_shape *indexer = &layer->shape->indexer;
    size_t dim = indexer->head_dim;
    enum weight_type plain = binder->assumed_type;
    binder->assumed_type = binder->projection_type;
    bind_sensitive_matrix(binder, &layer->wq_b, indexer->n_heads * dim, mla->q_rank,
                          "%sself_attn.indexer.wq_b.weight", prefix);
    bind_sensitive_matrix(binder, &layer->wk, dim, mla->hidden, "%sself_attn.indexer.wk.weight",
                          prefix);
    binder->assumed_type = plain;
    bind_sensitive_matrix(binder, &layer->weights_proj, indexer->n_heads, mla->hidden,
                          "%sself_attn.indexer.weights_proj.weight", prefix);
    bind_vector(binder, &layer->k_norm, dim, "%sself_attn.indexer.k_norm.weight", prefix);
    bind_vector(binder, &layer->k_bias, dim, "%sself_attn.indexer.k_norm.bias", prefix);
    layer->keys = bind_state(binder, packing_bytes(&indexer->key_packing), 1);
}

static void *bind_layer(struct binder *binder, const void *context, const char *prefix, size_t id)
{
    const struct shape *shape = context;
    const struct mla *mla = &shape->mla;
    struct layer *layer = binder_alloc(binder, 1, sizeof *layer);
    if (!layer)
        return NULL;
    layer->shape = shape;
    layer->has_indexer = id == binder->model->n_layers || has_indexer(binder, id);
    config_require(binder, id > 0 || layer->has_indexer,
                   "indexer_types, or the pattern in its place, must make the first layer full");
    mla_bind(binder, &layer->mla, mla, prefix);
    if (layer->has_indexer)
        bind_indexer(binder, layer, prefix);
    bind_projection(binder, &layer->o, mla->hidden, mla->shape.n_heads * mla->shape.value_dim,
                    "%sself_attn.o_proj.weight", prefix);
    return layer;
}

/* ---- The forward pass ---- */

/* Each buffer is [max_rows][its width]. */
struct scratch {
    struct mla_scratch mla;
    float *turns, *attended;
    float *index_q, *index_k, *index_weights;
    struct indexer_row *index_rows;
    struct selection *selections; /* the latest indexer's */
    uint32_t *selected;           /* [top_k]: their ids */
    bool drops;                   /* some row has more positions than it may attend to */
};

struct row_work {
    const struct shape *shape;
    const struct scratch *scratch;
    const struct layer *layer;
};

static void *prepare(struct step *step, const void *context)
{
    const struct shape *shape = context;
    const struct latent_shape *latent = &shape->mla.shape;
    const struct indexer_shape *indexer = &shape->indexer;
    struct scratch *scratch = arena_alloc(&step->arena, 1, sizeof *scratch);
    if (scratch)
        *scratch = (struct scratch){
            .mla = mla_scratch_new(step, &shape->mla),
            .turns = step_buffer(step, latent->rope_dim),
            .attended = step_buffer(step, latent->n_heads * latent->value_dim),
            .index_q = step_buffer(step, indexer->n_heads * indexer->head_dim),
            .index_k = step_buffer(step, indexer->head_dim),
            .index_weights = step_buffer(step, indexer->n_heads),
            .index_rows = arena_alloc(&step->arena, step->max_rows, sizeof(struct indexer_row)),
            .selections = arena_alloc(&step->arena, step->max_rows, sizeof(struct selection)),
            .selected =
                arena_alloc(&step->arena, step->max_rows * indexer->top_k, sizeof(uint32_t)),
        };
    return scratch;
}

static float *turns_of(const struct row_work *work, size_t row)
{
    return work->scratch->turns + row * work->shape->mla.shape.rope_dim;
}

static void turns_row(struct step *step, size_t row, const void *context)
{
    const struct row_work *work = context;
    rope_turns(&work->shape->rope, step->rows[row].position, turns_of(work, row));
}

static bool row_drops(const struct step *step, const struct shape *shape, size_t row)
{
    return step->rows[row].position >= shape->indexer.top_k;
}

static void begin(struct step *step, const void *shape, void *memory)
{
    struct scratch *scratch = memory;
    step_each_row(step, turns_row, &(struct row_work){shape, scratch, NULL});
    scratch->drops = false;
    for (size_t row = 0; row < step->n_rows; row++)
        scratch->drops |= row_drops(step, shape, row);
}

/* Rotates the rope_dim values at `first`, and at each of `count` - 1 strides after it. */
static void rotate(const struct row_work *work, size_t row, float *first, size_t count,
                   size_t stride)
{
    for (size_t i = 0; i < count; i++)
        rope_rotate_tail(&work->shape->rope, turns_of(work, row), first + i * stride,
                         work->shape->mla.shape.rope_dim);
}

static void store_key_row(struct step *step, size_t row, const void *context)
{
    const struct row_work *work = context;
    const struct packing *packing = &work->shape->indexer.key_packing;
    size_t dim = packing->width;
    float *key = work->scratch->index_k + row * dim, sum = 0;
    /* LayerNorm is the RMS norm of what is left without the mean. */
    for (size_t i = 0; i < dim; i++)
        sum += key[i];
    for (size_t i = 0; i < dim; i++)
        key[i] -= sum / (float)dim;
    vector_rms_norm(step->compute, key, key, work->layer->k_norm, KEY_NORM_EPS, dim);
    vector_add_scaled(step->compute, key, work->layer->k_bias, 1, dim);
    rotate(work, row, key, 1, dim);
    uint8_t *keys = sequence_region(step->rows[row].sequence, work->layer->keys);
    packing_encode(packing, key, keys + step->rows[row].position * packing_bytes(packing));
}

static void query_row(struct step *step, size_t row, const void *context)
{
    const struct row_work *work = context;
    const struct scratch *scratch = work->scratch;
    const struct indexer_shape *indexer = &work->shape->indexer;
    float *queries = scratch->index_q + row * indexer->n_heads * indexer->head_dim;
    rotate(work, row, queries, indexer->n_heads, indexer->head_dim);
    scratch->selections[row].ids = scratch->selected + row * indexer->top_k;
    scratch->index_rows[row] = (struct indexer_row){
        .keys = sequence_region(step->rows[row].sequence, work->layer->keys),
        .n_keys = step->rows[row].position + 1,
        .queries = queries,
        .weights = scratch->index_weights + row * indexer->n_heads,
        .entries = &scratch->selections[row],
    };
}

/* The reference's two constant factors are left out of the scores, whose order they do not change.
 */
static bool select_positions(struct step *step, const struct row_work *work, const float *x,
                             struct error *err)
{
    const struct layer *layer = work->layer;
    const struct scratch *scratch = work->scratch;
    const struct product products[] = {{&layer->wk, scratch->index_k},
                                       {&layer->weights_proj, scratch->index_weights}};
    compute_products(step->compute, products, COUNT_OF(products), x, step->n_rows, step->precise);
    step_each_row(step, store_key_row, work);
    if (!scratch->drops)
        return true;
    step_multiply(step, scratch->index_q, &layer->wq_b, scratch->mla.q_latents, step->n_rows);
    step_each_row(step, query_row, work);
    return indexer_select(step->compute, &work->shape->indexer, INDEXER_FREE, scratch->index_rows,
                          step->n_rows, err);
}

static void rotate_latent_row(struct step *step, size_t row, const void *context)
{
    (void)step;
    const struct row_work *work = context;
    const struct latent_shape *latent = &work->shape->mla.shape;
    size_t width = latent->rank + latent->rope_dim;
    rotate(work, row, work->scratch->mla.latents + row * width + latent->rank, 1, width);
}

static bool repeats_selection(const struct step *step, const struct shape *shape)
{
    return step->pass > 0 && shape->passes_share;
}

/* The first pass made no list if it could attend to every position. */
static void repeat_selection(const struct step *step, const struct row_work *work, size_t row)
{
    size_t top_k = work->shape->indexer.top_k, count = step->rows[row].position - step->pass + 1;
    if (count > top_k)
        return;
    struct selection *selection = &work->scratch->selections[row];
    selection->ids = work->scratch->selected + row * top_k;
    for (selection->count = 0; selection->count < count; selection->count++)
        selection->ids[selection->count] = (uint32_t)selection->count;
}

static void finish_row(struct step *step, size_t row, const void *context)
{
    const struct row_work *work = context;
    const struct latent_shape *latent = &work->shape->mla.shape;
    const struct mla_scratch *mla = &work->scratch->mla;
    size_t q_dim = latent->nope_dim + latent->rope_dim;
    rotate(work, row, mla->q + row * latent->n_heads * q_dim + latent->nope_dim, latent->n_heads,
           q_dim);
    rotate_latent_row(step, row, work);
    bool repeats = repeats_selection(step, work->shape);
    if (repeats)
        repeat_selection(step, work, row);
    if (repeats || row_drops(step, work->shape, row)) {
        mla->rows[row].selected = work->scratch->selections[row].ids;
        mla->rows[row].n_selected = work->scratch->selections[row].count;
    }
}

static bool attend(struct step *step, const void *weights, void *memory, const float *x, float *out,
                   struct error *err)
{
    const struct layer *layer = weights;
    const struct scratch *scratch = memory;
    const struct row_work work = {layer->shape, scratch, layer};
    mla_project(step, &layer->mla, &scratch->mla, x);
    if (layer->has_indexer && !repeats_selection(step, layer->shape) &&
        !select_positions(step, &work, x, err))
        return false;
    step_each_row(step, finish_row, &work);
    if (!mla_attend(step, &layer->mla, &scratch->mla, scratch->attended, err))
        return false;
    step_multiply(step, out, &layer->o, scratch->attended, step->n_rows);
    return true;
}

/* An MTP head's layer has an indexer. */
static bool remember(struct step *step, const void *weights, void *memory, const float *x,
                     struct error *err)
{
    const struct layer *layer = weights;
    const struct scratch *scratch = memory;
    const struct row_work work = {layer->shape, scratch, layer};
    step_multiply(step, scratch->index_k, &layer->wk, x, step->n_rows);
    step_each_row(step, store_key_row, &work);
    mla_project_latents(step, &layer->mla, &scratch->mla, x);
    step_each_row(step, rotate_latent_row, &work);
    return mla_attend(step, &layer->mla, &scratch->mla, NULL, err);
}

/* ---- The config ---- */

static void configure_rope(struct binder *binder, struct shape *shape)
{
    struct latent_shape *latent = &shape->mla.shape;
    config_require(binder, latent->rope_dim > 0, "qk_rope_head_dim must be above 0");
    struct rope_config rope = config_rope(binder, latent->rope_dim, 10000);
    rope_init(&shape->rope, &rope);
    config_stretch_context(binder, &rope);
    /* This part of YaRN's temperature holds for the unrotated components too. */
    const struct json *scaling = config_get(binder, "rope_scaling|rope_parameters");
    double weight = json_number(json_get(scaling, "mscale_all_dim"), 0);
    config_require(binder, fabs(weight) <= 1000, "mscale_all_dim must be at most 1000 in size");
    double magnitude = binder->failed ? 1 : config_yarn_magnitude(rope.factor, weight);
    latent->scale *= (float)(magnitude * magnitude);
    /* transformers ignores these, so with one false nothing would say which answer is right. */
    config_require(binder,
                   config_flag(binder, "rope_interleave", true) &&
                       config_flag(binder, "indexer_rope_interleave", true),
                   "rope_interleave and indexer_rope_interleave must be true for this family");
}

struct mixer sparse_mla_configure(struct binder *binder, const struct decoder *decoder)
{
    static const struct mixer_kind kind = {bind_layer, prepare, begin, attend, remember};
    struct shape *shape = binder_alloc(binder, 1, sizeof *shape);
    if (!shape)
        return (struct mixer){0};
    shape->mla = mla_configure(binder, decoder->ffn.hidden);
    shape->mla.assumed_type = binder->projection_type;
    config_require(binder, !config_flag(binder, "attention_bias", false),
                   "attention_bias must be false for this family");
    configure_rope(binder, shape);

    shape->passes_share = json_flag(config_get(binder, "index_share_for_mtp_iteration"), false);
    struct indexer_shape *indexer = &shape->indexer;
    size_t dim = config_size(binder, "index_head_dim", REQUIRED_SIZE, PACKING_MAX_WIDTH);
    indexer->n_heads = config_size(binder, "index_n_heads", REQUIRED_SIZE, MLA_MAX_HEADS);
    indexer->head_dim = dim;
    indexer->top_k = config_size(binder, "index_topk", REQUIRED_SIZE, MAX_TOP_K);
    indexer->key_packing =
        (struct packing){PACKING_F32, dim, .n_bf16 = binder->request->precise ? 0 : dim};
    config_require(binder, dim >= shape->mla.shape.rope_dim,
                   "index_head_dim must be at least qk_rope_head_dim");
    return (struct mixer){&kind, shape};
}
