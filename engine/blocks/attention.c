/* A page holds, for each KV head, its keys as [head_dim][positions] and then its values as
 * [positions][padded head_dim]. With the keys transposed, both products of attention are the same
 * kernel, and neither adds across the lanes of a register.
 *
 * A query takes its softmax a page at a time, keeping the largest score so far. What it does with a
 * page depends only on its own position, so the queries beside it cannot change its bits. */
#include "engine/blocks/attention.h"

#include "engine/kernels/workspace.h"

#include <math.h>
#include <string.h>

#define PAGE ATTENTION_PAGE_POSITIONS
/* The queries that share one reading of a page: a whole number of the mix kernels' tiles. */
#define TASK_QUERIES 48

/* Adjacent rows of one sequence. */
struct span {
    size_t row, n_rows;
};

struct attention {
    const struct isa *isa;
    const struct attention_shape *shape;
    const struct attention_row *rows;
    const float *q, *k, *v;
    float *out;
    size_t value_size, padded_dim, key_bytes, head_bytes, page_bytes;
    size_t group;                /* query heads for each KV head */
    size_t task_heads, n_shares; /* a group is cut into n_shares of task_heads */
    struct span *spans;
    size_t n_spans;
    uint8_t *scratch;
    size_t scratch_bytes; /* of each thread */
};

/* The queries of one task, [n_rows][n_heads], and their state. */
struct queries {
    const struct attention *job;
    size_t position, n_rows, n_heads;
    float *scaled; /* [TASK_QUERIES][padded_dim] */
    float *sums;   /* [TASK_QUERIES][padded_dim]: of values, by weight */
    float *scores; /* [TASK_QUERIES][PAGE] */
    float largest[TASK_QUERIES], total[TASK_QUERIES];
};

/* Positions of a page. */
struct range {
    size_t first, end;
};

static size_t head_bytes(const struct attention_shape *shape)
{
    size_t per_position = shape->head_dim + round_up(shape->head_dim, LANES);
    return matrix_bytes(shape->cache_type, PAGE, per_position);
}

size_t attention_page_bytes(const struct attention_shape *shape)
{
    return shape->n_kv_heads * head_bytes(shape);
}

static uint8_t *head_page(const struct attention *job, void *cache, size_t page, size_t kv_head)
{
    return (uint8_t *)cache + page * job->page_bytes + kv_head * job->head_bytes;
}

static inline void scatter(uint8_t *column, const uint8_t *values, size_t count, size_t size)
{
    for (size_t i = 0; i < count; i++)
        memcpy(column + i * PAGE * size, values + i * size, size);
}

static void store_task(void *context, size_t index, size_t thread)
{
    const struct attention *job = context;
    const struct attention_shape *shape = job->shape;
    const struct weight_kernels *kernels = &job->isa->weights[shape->cache_type];
    const struct span *span = &job->spans[index % job->n_spans];
    size_t kv_head = index / job->n_spans, dim = shape->head_dim, size = job->value_size;
    uint8_t *key = job->scratch + thread * job->scratch_bytes;
    for (size_t row = span->row; row < span->row + span->n_rows; row++) {
        size_t position = job->rows[row].position, slot = position % PAGE;
        size_t source = (row * shape->n_kv_heads + kv_head) * dim;
        uint8_t *keys = head_page(job, job->rows[row].cache, position / PAGE, kv_head);
        uint8_t *value = keys + job->key_bytes + slot * job->padded_dim * size;
        kernels->encode(job->k + source, dim, key);
        /* With a constant size, each copy is one move. */
        if (size == sizeof(uint16_t))
            scatter(keys + slot * size, key, dim, sizeof(uint16_t));
        else
            scatter(keys + slot * size, key, dim, sizeof(float));
        kernels->encode(job->v + source, dim, value);
        memset(value + dim * size, 0, (job->padded_dim - dim) * size);
    }
}

static size_t first_visible(const struct attention_shape *shape, size_t position)
{
    return shape->window && position >= shape->window ? position + 1 - shape->window : 0;
}

static size_t last_visible(const struct attention_shape *shape, size_t position)
{
    return shape->all_see ? shape->all_see - 1 : position;
}

/* What one of the task's rows sees of a page. It may be nothing: first >= end. */
static struct range visible(const struct queries *queries, size_t row, size_t page)
{
    size_t position = queries->position + row, start = page * PAGE;
    size_t first = max_size(first_visible(queries->job->shape, position), start);
    size_t last = last_visible(queries->job->shape, position);
    size_t end = min_size(max_size(last + 1, start), start + PAGE);
    return (struct range){first - start, end - start};
}

/* Turns a query's scores into weights, and scales what it has summed if one is the largest yet. */
static void weigh(struct queries *queries, size_t query, struct range range)
{
    const struct vector_kernels *kernels = queries->job->isa->vectors;
    size_t count = range.end - range.first, dim = queries->job->padded_dim;
    float *scores = queries->scores + query * PAGE + range.first;
    float largest = kernels->max(scores, queries->largest[query], count);
    if (largest > queries->largest[query] && queries->total[query] > 0) {
        float *sums = queries->sums + query * dim, unused;
        float factor = kernels->exp_sum(&unused, &queries->largest[query], largest, 1);
        kernels->scale(sums, sums, factor, NULL, dim);
        queries->total[query] *= factor;
    }
    queries->largest[query] = largest;
    queries->total[query] += kernels->exp_sum(scores, scores, largest, count);
}

/* Adds the values of a range to the queries of n_rows rows. Stale values are left out, not given
 * a weight of zero, because they may be NaN. */
static void add_values(const struct queries *queries, const uint8_t *values, size_t row,
                       size_t n_rows, struct range range, size_t ahead_bytes)
{
    const struct attention *job = queries->job;
    size_t query = row * queries->n_heads;
    if (range.first >= range.end)
        return;
    job->isa->weights[job->shape->cache_type].mix(&(struct mix){
        .a = queries->scores + query * PAGE + range.first,
        .b = values + range.first * job->padded_dim * job->value_size,
        .c = queries->sums + query * job->padded_dim,
        .m = n_rows * queries->n_heads,
        .n = job->padded_dim,
        .k = range.end - range.first,
        .a_stride = PAGE,
        .b_stride = job->padded_dim,
        .c_stride = job->padded_dim,
        .add = true,
        .ahead_bytes = ahead_bytes,
    });
}

static void attend_page(struct queries *queries, const uint8_t *keys, size_t page, bool last)
{
    const struct attention *job = queries->job;
    size_t ahead_bytes = last ? 0 : job->page_bytes;
    struct range earliest = visible(queries, 0, page);
    struct range latest = visible(queries, queries->n_rows - 1, page);
    job->isa->weights[job->shape->cache_type].mix(&(struct mix){
        .a = queries->scaled,
        .b = keys,
        .c = queries->scores,
        .m = queries->n_rows * queries->n_heads,
        .n = round_up(latest.end, 2 * (size_t)LANES),
        .k = job->shape->head_dim,
        .a_stride = job->padded_dim,
        .b_stride = PAGE,
        .c_stride = PAGE,
        .ahead_bytes = ahead_bytes,
    });

    /* The rows take the positions that they all see together, and those before and after alone. */
    const uint8_t *values = keys + job->key_bytes;
    struct range shared = {latest.first, earliest.end};
    if (shared.first >= shared.end)
        shared = (struct range){PAGE, PAGE};
    for (size_t row = 0; row < queries->n_rows; row++) {
        struct range range = visible(queries, row, page);
        if (range.first >= range.end)
            continue;
        for (size_t head = 0; head < queries->n_heads; head++)
            weigh(queries, row * queries->n_heads + head, range);
        range.end = min_size(range.end, shared.first);
        add_values(queries, values, row, 1, range, 0);
    }
    add_values(queries, values, 0, queries->n_rows, shared, ahead_bytes);
    for (size_t row = 0; row < queries->n_rows && shared.end < latest.end; row++)
        add_values(queries, values, row, 1,
                   (struct range){shared.end, visible(queries, row, page).end}, 0);
}

static void attend_task(void *context, size_t index, size_t thread)
{
    const struct attention *job = context;
    const struct attention_shape *shape = job->shape;
    const struct vector_kernels *kernels = job->isa->vectors;
    /* A head's tasks follow each other, to find its pages in the caches; the longest come first. */
    const struct span *span = &job->spans[job->n_spans - 1 - index % job->n_spans];
    size_t kv_head = index / job->n_spans / job->n_shares;
    size_t in_group = index / job->n_spans % job->n_shares * job->task_heads;
    size_t dim = shape->head_dim, padded_dim = job->padded_dim;
    float *scratch = (float *)(job->scratch + thread * job->scratch_bytes);
    struct queries queries = {
        .job = job,
        .position = job->rows[span->row].position,
        .n_rows = span->n_rows,
        .n_heads = min_size(job->task_heads, job->group - in_group),
        .scaled = scratch,
        .sums = scratch + TASK_QUERIES * padded_dim,
        .scores = scratch + TASK_QUERIES * padded_dim * 2,
    };
    size_t n_queries = queries.n_rows * queries.n_heads, offsets[TASK_QUERIES];
    for (size_t i = 0; i < n_queries; i++) {
        size_t row = span->row + i / queries.n_heads;
        size_t head = kv_head * job->group + in_group + i % queries.n_heads;
        offsets[i] = (row * shape->n_heads + head) * dim;
        kernels->scale(queries.scaled + i * padded_dim, job->q + offsets[i], shape->scale, NULL,
                       dim);
        queries.largest[i] = -INFINITY;
    }
    memset(queries.sums, 0, n_queries * padded_dim * sizeof(float));

    size_t last = last_visible(shape, queries.position + queries.n_rows - 1) / PAGE;
    for (size_t page = first_visible(shape, queries.position) / PAGE; page <= last; page++)
        attend_page(&queries, head_page(job, job->rows[span->row].cache, page, kv_head), page,
                    page == last);
    for (size_t i = 0; i < n_queries; i++)
        kernels->scale(job->out + offsets[i], queries.sums + i * padded_dim, 1 / queries.total[i],
                       NULL, dim);
}

static void cut_spans(struct attention *job, size_t n_rows, size_t most_rows)
{
    const struct attention_row *rows = job->rows;
    for (size_t row = 0; row < n_rows; row++) {
        bool continues = row > 0 && rows[row].cache == rows[row - 1].cache &&
                         rows[row].position == rows[row - 1].position + 1;
        if (continues && job->spans[job->n_spans - 1].n_rows < most_rows)
            job->spans[job->n_spans - 1].n_rows++;
        else
            job->spans[job->n_spans++] = (struct span){row, 1};
    }
}

bool attention_forward(struct compute *compute, const struct attention_shape *shape,
                       const struct attention_row *rows, size_t n_rows, const float *q,
                       const float *k, const float *v, float *out, struct error *err)
{
    if (n_rows == 0)
        return true;
    struct attention job = {
        .isa = compute->isa,
        .shape = shape,
        .rows = rows,
        .q = q,
        .k = k,
        .v = v,
        .value_size = matrix_bytes(shape->cache_type, 1, 1),
        .padded_dim = round_up(shape->head_dim, LANES),
        .key_bytes = matrix_bytes(shape->cache_type, shape->head_dim, PAGE),
        .head_bytes = head_bytes(shape),
        .page_bytes = attention_page_bytes(shape),
        .group = shape->n_heads / shape->n_kv_heads,
    };
    job.out = out;
    size_t n_threads = pool_size(compute->pool);
    job.scratch_bytes =
        round_up(TASK_QUERIES * (2 * job.padded_dim + PAGE) * sizeof(float), CACHE_LINE);
    if (!work_area_reserve(&compute->work,
                           n_threads * job.scratch_bytes + n_rows * sizeof *job.spans,
                           "attention's scratch", err))
        return false;
    job.scratch = compute->work.bytes;
    job.spans = (struct span *)(job.scratch + n_threads * job.scratch_bytes);

    size_t most_heads = min_size(job.group, TASK_QUERIES);
    cut_spans(&job, n_rows, TASK_QUERIES / most_heads);
    size_t n_tasks = job.n_spans * shape->n_kv_heads;
    if (k)
        pool_run(compute->pool, n_tasks, store_task, &job);
    if (!q)
        return true;
    /* The heads of a group stay together, unless that would leave threads idle. */
    job.task_heads = min_size(most_heads, divide_up(job.group, divide_up(n_threads, n_tasks)));
    job.n_shares = divide_up(job.group, job.task_heads);
    pool_run(compute->pool, n_tasks * job.n_shares, attend_task, &job);
    return true;
}
