/* Rows go through three parallel passes, a band at a time: absorb the key projection into each
 * query, attend in the latent space, and project the result to a value.
 *
 * The cache is a matrix with a row for each position, which serves as both keys and values. A query
 * takes its softmax a tile at a time, keeping the largest score so far. Tiles start at position 0,
 * so the queries beside it cannot change its bits. */
#include "engine/blocks/latent_attention.h"

#include "engine/kernels/workspace.h"

#include <math.h>

#define BAND_ROWS BLOCK_VECTORS
#define TASK_HEADS BLOCK_VECTORS /* the queries that share one reading of the cache */
#define TILE_POSITIONS 64
#define PANEL_ROWS 32 /* of the key projection, decoded at once */

struct attention {
    const struct compute *compute;
    const struct latent_shape *shape;
    const struct latent_up *up;
    const struct latent_batch *batch;
    size_t width;             /* of a row of the cache, padded with zeros to whole registers */
    size_t padded_rank;       /* what lies past the rank is computed and then ignored */
    size_t first_row, n_rows; /* the band */
    size_t task_heads, n_shares;
    float *vectors; /* [n_rows][n_heads][width]: each absorbed query, and then its result */
    float *scratch;
    size_t scratch_floats; /* of each thread */
};

/* The heads of one task, and their state. */
struct queries {
    size_t count;
    const void *vectors[TASK_HEADS];
    float *sums;   /* [count][padded_rank]: of latents, by weight */
    float *scores; /* [count][TILE_POSITIONS] */
    float largest[TASK_HEADS], total[TASK_HEADS];
};

static size_t cache_width(const struct latent_shape *shape)
{
    return round_up(shape->rank + shape->rope_dim, LANES);
}

size_t latent_position_bytes(const struct latent_shape *shape)
{
    return matrix_bytes(shape->cache_type, 1, cache_width(shape));
}

static void store(const struct attention *job)
{
    const struct latent_shape *shape = job->shape;
    size_t count = shape->rank + shape->rope_dim;
    for (size_t i = 0; i < job->batch->n_rows; i++) {
        const struct latent_row *row = &job->batch->rows[i];
        job->compute->isa->weights[shape->cache_type].encode(
            job->batch->latents + i * count, count,
            (uint8_t *)row->cache + row->position * latent_position_bytes(shape));
    }
}

static float *vector_of(const struct attention *job, size_t row, size_t head)
{
    return job->vectors + (row * job->shape->n_heads + head) * job->width;
}

static const float *query_of(const struct attention *job, size_t row, size_t head)
{
    const struct latent_shape *shape = job->shape;
    return job->batch->q +
           ((job->first_row + row) * shape->n_heads + head) * (shape->nope_dim + shape->rope_dim);
}

static void absorb_by_rows(const struct attention *job, size_t head, size_t thread)
{
    const struct latent_shape *shape = job->shape;
    const void *queries[BAND_ROWS];
    for (size_t row = 0; row < job->n_rows; row++)
        queries[row] = query_of(job, row, head);
    const struct multiplication keys = {
        .weights = &job->up->keys,
        .row = head * shape->rank,
        .n_rows = shape->rank,
        .segment = shape->nope_dim,
        .form = INPUT_F32,
        .inputs = queries,
        .n_vectors = job->n_rows,
        .out = vector_of(job, 0, head),
        .vector_stride = shape->n_heads * job->width,
    };
    multiply(job->compute->isa, &keys, &job->compute->scratch[thread]);
}

static void absorb_by_columns(const struct attention *job, size_t head, size_t thread)
{
    const struct latent_shape *shape = job->shape;
    const struct isa *isa = job->compute->isa;
    size_t q_dim = shape->nope_dim + shape->rope_dim, q_stride = shape->n_heads * q_dim;
    size_t key_row = head * (shape->nope_dim + shape->value_dim), rank = shape->rank;
    const float *q = query_of(job, 0, head);
    float *panel = job->scratch + thread * job->scratch_floats;
    for (size_t first = 0; first < shape->nope_dim; first += PANEL_ROWS) {
        size_t count = min_size(PANEL_ROWS, shape->nope_dim - first);
        for (size_t i = 0; i < count; i++) {
            float *row = panel + i * job->padded_rank;
            compute_decode_row(job->compute, &job->up->kv, key_row + first + i, row);
            memset(row + rank, 0, (job->padded_rank - rank) * sizeof *row);
        }
        isa->weights[WEIGHT_F32].mix(&(struct mix){
            .a = q + first,
            .b = panel,
            .c = vector_of(job, 0, head),
            .m = job->n_rows,
            .n = job->padded_rank,
            .k = count,
            .a_stride = q_stride,
            .b_stride = job->padded_rank,
            .c_stride = shape->n_heads * job->width,
            .add = first > 0,
        });
    }
}

/* A head's query becomes the transposed key projection times its first part, then its second. */
static void absorb_task(void *context, size_t head, size_t thread)
{
    const struct attention *job = context;
    const struct latent_shape *shape = job->shape;
    const struct isa *isa = job->compute->isa;
    size_t rank = shape->rank;
    (job->up->keys.rows ? absorb_by_rows : absorb_by_columns)(job, head, thread);
    for (size_t row = 0; row < job->n_rows; row++) {
        float *query = vector_of(job, row, head);
        size_t used = rank + shape->rope_dim;
        memcpy(query + rank, query_of(job, row, head) + shape->nope_dim,
               shape->rope_dim * sizeof *query);
        memset(query + used, 0, (job->width - used) * sizeof *query);
        isa->vectors->scale(query, query, shape->scale, NULL, used);
    }
}

/* `count` of the positions that a row sees, from the `first` of them, as one matrix. */
static struct matrix tile_of(const struct attention *job, const struct latent_row *row,
                             size_t first, size_t count, uint8_t *room)
{
    size_t size = latent_position_bytes(job->shape);
    const uint8_t *cache = row->cache;
    for (size_t i = 0; row->selected && i < count; i++)
        memcpy(room + i * size, cache + row->selected[first + i] * size, size);
    return matrix_view(job->shape->cache_type, count, job->width,
                       row->selected ? room : cache + first * size, NULL);
}

static void attend_tile(const struct attention *job, struct queries *queries,
                        const struct matrix *tile, size_t thread)
{
    const struct isa *isa = job->compute->isa;
    const struct multiplication scoring = {
        .weights = tile,
        .n_rows = tile->rows,
        .segment = tile->cols,
        .form = INPUT_F32,
        .inputs = queries->vectors,
        .n_vectors = queries->count,
        .out = queries->scores,
        .vector_stride = TILE_POSITIONS,
    };
    multiply(isa, &scoring, &job->compute->scratch[thread]);
    for (size_t i = 0; i < queries->count; i++) {
        float *scores = queries->scores + i * TILE_POSITIONS;
        float *sums = queries->sums + i * job->padded_rank;
        float largest = isa->vectors->max(scores, queries->largest[i], tile->rows), factor = 1;
        if (largest > queries->largest[i]) {
            isa->vectors->exp_sum(&factor, &queries->largest[i], largest, 1);
            isa->vectors->scale(sums, sums, factor, NULL, job->padded_rank);
            queries->largest[i] = largest;
        }
        float added = isa->vectors->exp_sum(scores, scores, largest, tile->rows);
        queries->total[i] = queries->total[i] * factor + added;
    }
    isa->weights[tile->type].mix(&(struct mix){
        .a = queries->scores,
        .b = tile->planes[PLANE_CODES],
        .c = queries->sums,
        .m = queries->count,
        .n = job->padded_rank,
        .k = tile->rows,
        .a_stride = TILE_POSITIONS,
        .b_stride = job->width,
        .c_stride = job->padded_rank,
        .add = true,
        .ahead_bytes = TILE_POSITIONS * tile->strides[PLANE_CODES],
    });
}

static void attend_task(void *context, size_t index, size_t thread)
{
    const struct attention *job = context;
    size_t in_band = job->n_rows - 1 - index / job->n_shares; /* the longest come first */
    size_t head = index % job->n_shares * job->task_heads;
    const struct latent_row *row = &job->batch->rows[job->first_row + in_band];
    struct queries queries = {.count = min_size(job->task_heads, job->shape->n_heads - head)};
    queries.sums = job->scratch + thread * job->scratch_floats;
    queries.scores = queries.sums + TASK_HEADS * job->padded_rank;
    uint8_t *room = (uint8_t *)(queries.scores + (size_t)TASK_HEADS * TILE_POSITIONS);
    memset(queries.sums, 0, queries.count * job->padded_rank * sizeof(float));
    for (size_t i = 0; i < queries.count; i++) {
        queries.vectors[i] = vector_of(job, in_band, head + i);
        queries.largest[i] = -INFINITY;
    }

    size_t n_seen = row->selected ? row->n_selected : row->position + 1;
    for (size_t first = 0; first < n_seen; first += TILE_POSITIONS) {
        struct matrix tile =
            tile_of(job, row, first, min_size(TILE_POSITIONS, n_seen - first), room);
        attend_tile(job, &queries, &tile, thread);
    }
    for (size_t i = 0; i < queries.count; i++)
        job->compute->isa->vectors->scale(vector_of(job, in_band, head + i),
                                          queries.sums + i * job->padded_rank, 1 / queries.total[i],
                                          NULL, job->shape->rank);
}

static void project_task(void *context, size_t head, size_t thread)
{
    const struct attention *job = context;
    const struct latent_shape *shape = job->shape;
    const void *results[BAND_ROWS];
    for (size_t row = 0; row < job->n_rows; row++)
        results[row] = vector_of(job, row, head);
    size_t key_rows = job->up->keys.rows ? 0 : shape->nope_dim;
    const struct multiplication values = {
        .weights = &job->up->kv,
        .row = head * (key_rows + shape->value_dim) + key_rows,
        .n_rows = shape->value_dim,
        .segment = shape->rank,
        .form = INPUT_F32,
        .inputs = results,
        .n_vectors = job->n_rows,
        .out = job->batch->out + (job->first_row * shape->n_heads + head) * shape->value_dim,
        .vector_stride = shape->n_heads * shape->value_dim,
    };
    multiply(job->compute->isa, &values, &job->compute->scratch[thread]);
}

bool latent_attention_forward(struct compute *compute, const struct latent_shape *shape,
                              const struct latent_up *up, const struct latent_batch *batch,
                              struct error *err)
{
    struct attention job = {
        .compute = compute,
        .shape = shape,
        .up = up,
        .batch = batch,
        .width = cache_width(shape),
        .padded_rank = round_up(shape->rank, LANES),
    };
    /* The sums, the scores and a gathered tile. A panel needs less than the sums. */
    job.scratch_floats =
        TASK_HEADS * (job.padded_rank + TILE_POSITIONS) + TILE_POSITIONS * job.width;
    size_t n_threads = pool_size(compute->pool);
    size_t n_floats = n_threads * job.scratch_floats + BAND_ROWS * shape->n_heads * job.width;
    if (!work_area_reserve(&compute->work, n_floats * sizeof(float), "attention's scratch", err))
        return false;
    job.scratch = compute->work.bytes;
    job.vectors = job.scratch + n_threads * job.scratch_floats;

    store(&job);
    for (; batch->q && job.first_row < batch->n_rows; job.first_row += job.n_rows) {
        job.n_rows = min_size(BAND_ROWS, batch->n_rows - job.first_row);
        /* The heads of a row stay together, unless that would leave threads idle. */
        size_t n_shares =
            max_size(divide_up(shape->n_heads, TASK_HEADS), divide_up(n_threads, job.n_rows));
        job.task_heads = divide_up(shape->n_heads, n_shares);
        job.n_shares = divide_up(shape->n_heads, job.task_heads);
        pool_run(compute->pool, shape->n_heads, absorb_task, &job);
        pool_run(compute->pool, job.n_rows * job.n_shares, attend_task, &job);
        pool_run(compute->pool, shape->n_heads, project_task, &job);
    }
    return true;
}
