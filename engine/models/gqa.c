#include "engine/models/gqa.h"

#include "engine/kernels/vector.h"

#define MAX_HEADS 1024
#define MAX_HEAD_DIM 1024

struct layer {
    const struct gqa *gqa;
    struct matrix q, k, v, o;
    const float *q_bias, *k_bias, *v_bias, *o_bias; /* NULL if the model has none */
    const float *q_norm, *k_norm;
    size_t cache; /* a state region */
};

static void *bind_layer(struct binder *binder, const void *context, const char *prefix, size_t id)
{
    (void)id;
    const struct gqa *gqa = context;
    const struct attention_shape *shape = &gqa->attention;
    struct layer *layer = binder_alloc(binder, 1, sizeof *layer);
    if (!layer)
        return NULL;
    layer->gqa = gqa;
    size_t hidden = gqa->hidden;
    size_t q_width = shape->n_heads * shape->head_dim, q_rows = q_width * (gqa->gated ? 2 : 1);
    size_t kv_width = shape->n_kv_heads * shape->head_dim;
    bind_projection(binder, &layer->q, q_rows, hidden, "%sself_attn.q_proj.weight", prefix);
    bind_projection(binder, &layer->k, kv_width, hidden, "%sself_attn.k_proj.weight", prefix);
    bind_projection(binder, &layer->v, kv_width, hidden, "%sself_attn.v_proj.weight", prefix);
    bind_projection(binder, &layer->o, hidden, q_width, "%sself_attn.o_proj.weight", prefix);
    if (config_flag(binder, "attention_bias", false)) {
        bind_vector(binder, &layer->q_bias, q_rows, "%sself_attn.q_proj.bias", prefix);
        bind_vector(binder, &layer->k_bias, kv_width, "%sself_attn.k_proj.bias", prefix);
        bind_vector(binder, &layer->v_bias, kv_width, "%sself_attn.v_proj.bias", prefix);
        bind_vector(binder, &layer->o_bias, hidden, "%sself_attn.o_proj.bias", prefix);
    }
    if (gqa->qk_norm != QK_NORM_NONE) {
        bool per_head = gqa->qk_norm == QK_NORM_PER_HEAD;
        bind_norm(binder, &layer->q_norm, per_head ? shape->head_dim : q_width,
                  "%sself_attn.q_norm.weight", prefix);
        bind_norm(binder, &layer->k_norm, per_head ? shape->head_dim : kv_width,
                  "%sself_attn.k_norm.weight", prefix);
    }
    layer->cache = bind_state(binder, attention_page_bytes(shape), ATTENTION_PAGE_POSITIONS);
    return layer;
}

/* Each buffer is [max_rows][its width]. */
struct scratch {
    float *turns, *q, *k, *v, *attended;
    float *gated_q; /* [n_heads][2][head_dim] */
    struct attention_row *rows;
};

struct row_work {
    const struct gqa *gqa;
    const struct scratch *scratch;
    const struct layer *layer;
};

static void *prepare(struct step *step, const void *context)
{
    const struct gqa *gqa = context;
    const struct attention_shape *shape = &gqa->attention;
    size_t q_width = shape->n_heads * shape->head_dim;
    struct scratch *scratch = arena_alloc(&step->arena, 1, sizeof *scratch);
    if (scratch)
        *scratch = (struct scratch){
            .turns = step_buffer(step, shape->head_dim),
            .q = step_buffer(step, q_width),
            .k = step_buffer(step, shape->n_kv_heads * shape->head_dim),
            .v = step_buffer(step, shape->n_kv_heads * shape->head_dim),
            .attended = step_buffer(step, q_width),
            .gated_q = step_buffer(step, gqa->gated ? 2 * q_width : 0),
            .rows = arena_alloc(&step->arena, step->max_rows, sizeof(struct attention_row)),
        };
    return scratch;
}

static void turns_row(struct step *step, size_t row, const void *context)
{
    const struct row_work *work = context;
    rope_turns(&work->gqa->rope, step->rows[row].position,
               work->scratch->turns + row * work->gqa->attention.head_dim);
}

static void begin(struct step *step, const void *gqa, void *scratch)
{
    step_each_row(step, turns_row, &(struct row_work){gqa, scratch, NULL});
}

static void add_bias(const struct step *step, float *rows, size_t row, const float *bias,
                     size_t width)
{
    if (bias)
        vector_add_scaled(step->compute, rows + row * width, bias, 1, width);
}

/* Norm, clip and rotation of one row's queries, keys or values; NULL leaves a stage out. */
static void finish_heads(const struct step *step, const struct gqa *gqa, float *heads,
                         size_t n_heads, const float *norm, const float *turns)
{
    size_t head_dim = gqa->attention.head_dim, width = n_heads * head_dim;
    size_t n_norms = gqa->qk_norm == QK_NORM_PER_HEAD ? n_heads : 1;
    if (norm)
        step_rms_norm(step, heads, heads, norm, gqa->eps, n_norms, width / n_norms);
    float clip = gqa->clip_qkv;
    for (size_t i = 0; clip > 0 && i < width; i++)
        heads[i] = heads[i] > clip ? clip : heads[i] < -clip ? -clip : heads[i];
    for (size_t head = 0; turns && head < n_heads; head++)
        if (gqa->rotates_neighbours)
            rope_rotate_tail(&gqa->rope, turns, heads + head * head_dim, head_dim);
        else
            rope_rotate_halves(&gqa->rope, turns, heads + head * head_dim);
}

static void finish_kv_row(struct step *step, size_t row, const void *context)
{
    const struct row_work *work = context;
    const struct gqa *gqa = work->gqa;
    const struct layer *layer = work->layer;
    const struct scratch *scratch = work->scratch;
    size_t n_kv_heads = gqa->attention.n_kv_heads, dim = gqa->attention.head_dim;
    add_bias(step, scratch->k, row, layer->k_bias, layer->k.rows);
    add_bias(step, scratch->v, row, layer->v_bias, layer->v.rows);
    finish_heads(step, gqa, scratch->k + row * n_kv_heads * dim, n_kv_heads, layer->k_norm,
                 scratch->turns + row * dim);
    finish_heads(step, gqa, scratch->v + row * n_kv_heads * dim, n_kv_heads, NULL, NULL);
    scratch->rows[row] = (struct attention_row){
        .cache = sequence_region(step->rows[row].sequence, layer->cache),
        .position = step->rows[row].position,
    };
}

static void finish_qkv_row(struct step *step, size_t row, const void *context)
{
    const struct row_work *work = context;
    const struct gqa *gqa = work->gqa;
    const struct layer *layer = work->layer;
    const struct scratch *scratch = work->scratch;
    size_t n_heads = gqa->attention.n_heads, dim = gqa->attention.head_dim;
    add_bias(step, gqa->gated ? scratch->gated_q : scratch->q, row, layer->q_bias, layer->q.rows);
    for (size_t head = row * n_heads; gqa->gated && head < (row + 1) * n_heads; head++)
        memcpy(scratch->q + head * dim, scratch->gated_q + 2 * head * dim, dim * sizeof(float));
    finish_heads(step, gqa, scratch->q + row * n_heads * dim, n_heads, layer->q_norm,
                 scratch->turns + row * dim);
    finish_kv_row(step, row, work);
}

static void gate_row(struct step *step, size_t row, const void *context)
{
    const struct row_work *work = context;
    size_t n_heads = work->gqa->attention.n_heads, dim = work->gqa->attention.head_dim;
    for (size_t head = row * n_heads; head < (row + 1) * n_heads; head++) {
        float *gate = work->scratch->gated_q + (2 * head + 1) * dim;
        float *attended = work->scratch->attended + head * dim;
        vector_sigmoid(step->compute, gate, gate, dim);
        vector_multiply(step->compute, attended, attended, gate, dim);
    }
}

static bool attend(struct step *step, const void *weights, void *memory, const float *x, float *out,
                   struct error *err)
{
    const struct layer *layer = weights;
    const struct gqa *gqa = layer->gqa;
    const struct scratch *scratch = memory;
    const struct row_work work = {gqa, scratch, layer};
    const struct product qkv[] = {
        {&layer->q, gqa->gated ? scratch->gated_q : scratch->q},
        {&layer->k, scratch->k},
        {&layer->v, scratch->v},
    };
    compute_products(step->compute, qkv, COUNT_OF(qkv), x, step->n_rows, step->precise);
    step_each_row(step, finish_qkv_row, &work);
    if (!attention_forward(step->compute, &gqa->attention, scratch->rows, step->n_rows, scratch->q,
                           scratch->k, scratch->v, scratch->attended, err))
        return false;
    if (gqa->gated)
        step_each_row(step, gate_row, &work);
    step_multiply(step, out, &layer->o, scratch->attended, step->n_rows);
    for (size_t row = 0; row < step->n_rows; row++)
        add_bias(step, out, row, layer->o_bias, gqa->hidden);
    return true;
}

static bool remember(struct step *step, const void *weights, void *memory, const float *x,
                     struct error *err)
{
    const struct layer *layer = weights;
    const struct scratch *scratch = memory;
    const struct product kv[] = {{&layer->k, scratch->k}, {&layer->v, scratch->v}};
    compute_products(step->compute, kv, COUNT_OF(kv), x, step->n_rows, step->precise);
    step_each_row(step, finish_kv_row, &(struct row_work){layer->gqa, scratch, layer});
    return attention_forward(step->compute, &layer->gqa->attention, scratch->rows, step->n_rows,
                             NULL, scratch->k, scratch->v, NULL, err);
}

static const struct mixer_kind gqa_kind = {bind_layer, prepare, begin, attend, remember};

static size_t rotated_dims(struct binder *binder, size_t head_dim, double default_share)
{
    if (default_share == 0)
        return head_dim;
    double share = config_number(binder, "partial_rotary_factor", default_share);
    const struct json *outer = binder->config;
    binder->config = json_get(outer, "rope_parameters");
    share = config_number(binder, "partial_rotary_factor", share);
    binder->config = outer;
    config_require(binder, share <= 1, "partial_rotary_factor must be at most 1");
    size_t count = (size_t)((double)head_dim * fmin(share, 1));
    return config_size(binder, "gguf_rotary_dim", count, head_dim);
}

struct gqa *gqa_configure(struct binder *binder, struct decoder *decoder,
                          struct gqa_defaults defaults)
{
    struct gqa *gqa = decoder ? binder_alloc(binder, 1, sizeof *gqa) : NULL;
    if (!gqa)
        return NULL;
    decoder->mixers[0] = (struct mixer){&gqa_kind, gqa};
    gqa->hidden = decoder->ffn.hidden;
    gqa->eps = decoder->ffn.eps;
    struct attention_shape *shape = &gqa->attention;
    shape->n_heads = config_size(binder, "num_attention_heads", REQUIRED_SIZE, MAX_HEADS);
    shape->n_kv_heads = config_size(binder, "num_key_value_heads", shape->n_heads, MAX_HEADS);
    size_t usual_dim = defaults.head_dim ? defaults.head_dim : gqa->hidden / shape->n_heads;
    shape->head_dim = config_size(binder, "head_dim", usual_dim, MAX_HEAD_DIM);
    config_require(binder, shape->n_heads % shape->n_kv_heads == 0,
                   "num_attention_heads must be a multiple of num_key_value_heads");
    config_require(binder, shape->head_dim > 0, "num_attention_heads must not exceed hidden_size");
    shape->scale = (float)(1 / sqrt((double)shape->head_dim));
    shape->cache_type = binder->request->precise ? WEIGHT_F32 : WEIGHT_F16;

    size_t n_rotated = rotated_dims(binder, shape->head_dim, defaults.rotary_share);
    struct rope_config rope = config_rope(binder, n_rotated, defaults.theta);
    rope_init(&gqa->rope, &rope);
    config_stretch_context(binder, &rope);
    return binder->failed ? NULL : gqa;
}
