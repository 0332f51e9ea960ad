/* A head takes its softmax a tile at a time, over the window and then the entries, keeping the
 * largest score so far. The tiles depend only on the row, so its neighbours cannot change its
 * bits. */
#include "engine/blocks/sparse_attention.h"

#include "engine/blocks/key_tile.h"

#include <math.h>

struct job {
    const struct compute *compute;
    const struct sparse_attention_shape *shape;
    const float *sinks;
    const struct sparse_attention_row *rows;
    float *heads;
    size_t task_heads, n_shares; /* a row's heads are cut into n_shares of task_heads */
    size_t scratch_floats;       /* of each thread */
};

struct softmax {
    float largest, total;
};

static size_t window_count(const struct job *job, const struct sparse_attention_row *row)
{
    return min_size(job->shape->window, row->window.position + 1);
}

static void gather(const struct job *job, const struct sparse_attention_row *row, size_t first,
                   const struct key_tile *tile)
{
    const struct sparse_attention_shape *shape = job->shape;
    size_t n_window = window_count(job, row), entry_bytes = packing_bytes(&shape->entry_packing);
    for (size_t i = first; i < first + tile->n_keys; i++) {
        float *key = tile->keys + (i - first) * tile->stride;
        if (i < n_window) {
            packing_decode(job->compute, &shape->window_packing, history_item(&row->window, i),
                           key);
        } else {
            size_t entry = row->chosen ? row->chosen[i - n_window] : i - n_window;
            packing_decode(job->compute, &shape->entry_packing, row->entries + entry * entry_bytes,
                           key);
        }
        memset(key + tile->width, 0, (tile->stride - tile->width) * sizeof *key);
    }
}

/* Turns a head's scores into weights, and scales what it has summed if one is the largest yet. */
static void weigh(const struct vector_kernels *kernels, const struct key_tile *tile, size_t head,
                  struct softmax *softmax, float *sums)
{
    float *scores = tile->scores + head * TILE_KEYS;
    float largest = kernels->max(scores, softmax->largest, tile->n_keys);
    if (largest > softmax->largest) {
        float unused, factor = kernels->exp_sum(&unused, &softmax->largest, largest, 1);
        kernels->scale(sums, sums, factor, NULL, tile->stride);
        *softmax = (struct softmax){largest, softmax->total * factor};
    }
    softmax->total += kernels->exp_sum(scores, scores, largest, tile->n_keys);
}

static void attend_task(void *context, size_t index, size_t thread)
{
    const struct job *job = context;
    const struct sparse_attention_shape *shape = job->shape;
    const struct isa *isa = job->compute->isa;
    size_t row_id = index / job->n_shares, first_head = index % job->n_shares * job->task_heads;
    size_t n_heads = min_size(job->task_heads, shape->n_heads - first_head), dim = shape->head_dim;
    const struct sparse_attention_row *row = &job->rows[row_id];
    float *heads = job->heads + (row_id * shape->n_heads + first_head) * dim;
    float *scratch = (float *)job->compute->work.bytes + thread * job->scratch_floats;
    float *sums = scratch + key_tile_floats(dim);
    struct key_tile tile = key_tile_in(scratch, dim);

    struct softmax softmax[TILE_HEADS];
    for (size_t head = 0; head < n_heads; head++)
        softmax[head] = (struct softmax){job->sinks[first_head + head], 1};
    memset(sums, 0, n_heads * tile.stride * sizeof *sums);
    isa->vectors->scale(heads, heads, 1 / sqrtf((float)dim), NULL, n_heads * dim);

    size_t count = window_count(job, row) + row->n_chosen;
    for (size_t first = 0; first < count; first += TILE_KEYS) {
        tile.n_keys = min_size(TILE_KEYS, count - first);
        gather(job, row, first, &tile);
        key_tile_score(job->compute, thread, &tile, heads, n_heads);
        for (size_t head = 0; head < n_heads; head++)
            weigh(isa->vectors, &tile, head, &softmax[head], sums + head * tile.stride);
        isa->weights[WEIGHT_F32].mix(&(struct mix){
            .a = tile.scores,
            .b = tile.keys,
            .c = sums,
            .m = n_heads,
            .n = tile.stride,
            .k = tile.n_keys,
            .a_stride = TILE_KEYS,
            .b_stride = tile.stride,
            .c_stride = tile.stride,
            .add = true,
        });
    }
    for (size_t head = 0; head < n_heads; head++)
        isa->vectors->scale(heads + head * dim, sums + head * tile.stride, 1 / softmax[head].total,
                            NULL, dim);
}

bool sparse_attention_forward(struct compute *compute, const struct sparse_attention_shape *shape,
                              const float *sinks, const struct sparse_attention_row *rows,
                              size_t n_rows, float *heads, struct error *err)
{
    if (n_rows == 0)
        return true;
    size_t n_threads = pool_size(compute->pool), dim = shape->head_dim;
    struct job job = {
        .compute = compute,
        .shape = shape,
        .sinks = sinks,
        .rows = rows,
        /* Heads share the unpacking of a tile, unless that would leave threads idle. */
        .task_heads = min_size(TILE_HEADS, divide_up(shape->n_heads, divide_up(n_threads, n_rows))),
        .scratch_floats = key_tile_floats(dim) + TILE_HEADS * round_up(dim, LANES),
    };
    job.heads = heads;
    job.n_shares = divide_up(shape->n_heads, job.task_heads);
    if (!work_area_reserve(&compute->work, n_threads * job.scratch_floats * sizeof(float),
                           "attention's scratch", err))
        return false;
    pool_run(compute->pool, n_rows * job.n_shares, attend_task, &job);
    return true;
}
