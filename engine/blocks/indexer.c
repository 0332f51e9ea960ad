#include "engine/blocks/indexer.h"

#include "engine/blocks/key_tile.h"

#include <math.h>

/* The keys that one task scores: a lone row in a long context still spreads over the threads. */
#define TASK_KEYS 512
#define DIGIT_BITS 8
#define DIGITS (1 << DIGIT_BITS)

/* The rows that are scored together. */
struct job {
    const struct compute *compute;
    const struct indexer_shape *shape;
    enum indexer_role role;
    const struct indexer_row *rows;
    size_t row_tasks, row_floats;
    float *tiles;  /* one for each thread */
    float *scores; /* [rows][row_floats]: of the entries in reach */
};

/* The entries that a row may choose from. Only the newest block can be partly filled. */
static size_t count_in_reach(const struct job *job, const struct indexer_row *row)
{
    if (job->role != INDEXER_HELD || row->n_keys == 0)
        return row->n_keys;
    size_t size = job->shape->block_size, last = row->blocks->count - 1;
    return last * size + min_size(size, row->n_keys - row->blocks->ids[last] * size);
}

static size_t entry_in_reach(const struct job *job, const struct indexer_row *row, size_t index)
{
    size_t size = job->shape->block_size;
    return job->role == INDEXER_HELD ? row->blocks->ids[index / size] * size + index % size : index;
}

static bool drops_blocks(const struct job *job, const struct indexer_row *row)
{
    return job->role == INDEXER_NOMINATES &&
           divide_up(row->n_keys, job->shape->block_size) > job->shape->top_blocks;
}

/* While everything is kept, nothing needs a score. */
static size_t count_to_score(const struct job *job, const struct indexer_row *row)
{
    size_t count = count_in_reach(job, row);
    return count > job->shape->top_k || drops_blocks(job, row) ? count : 0;
}

static void score_tile(const struct job *job, const struct indexer_row *row, size_t thread,
                       const struct key_tile *tile, float *scores)
{
    const struct indexer_shape *shape = job->shape;
    memset(scores, 0, tile->n_keys * sizeof *scores);
    for (size_t first = 0; first < shape->n_heads; first += TILE_HEADS) {
        size_t n_heads = min_size(TILE_HEADS, shape->n_heads - first);
        key_tile_score(job->compute, thread, tile, row->queries + first * shape->head_dim, n_heads);
        for (size_t head = 0; head < n_heads; head++) {
            float *products = tile->scores + head * TILE_KEYS;
            /* The whole row, since a loop of fixed length is vectorised. */
            for (size_t i = 0; i < TILE_KEYS; i++)
                products[i] = products[i] < 0 ? 0 : products[i];
            job->compute->isa->vectors->add_scaled(scores, products, row->weights[first + head],
                                                   tile->n_keys);
        }
    }
}

static void score_task(void *context, size_t index, size_t thread)
{
    const struct job *job = context;
    const struct packing *packing = &job->shape->key_packing;
    const struct indexer_row *row = &job->rows[index / job->row_tasks];
    float *scores = job->scores + index / job->row_tasks * job->row_floats;
    size_t first = index % job->row_tasks * TASK_KEYS, key_bytes = packing_bytes(packing);
    size_t end = min_size(first + TASK_KEYS, count_to_score(job, row));
    struct key_tile tile =
        key_tile_in(job->tiles + thread * key_tile_floats(packing->width), packing->width);
    for (; first < end; first += TILE_KEYS) {
        tile.n_keys = min_size(TILE_KEYS, end - first);
        for (size_t i = 0; i < tile.n_keys; i++)
            packing_decode(job->compute, packing,
                           row->keys + entry_in_reach(job, row, first + i) * key_bytes,
                           tile.keys + i * tile.stride);
        score_tile(job, row, thread, &tile, scores + first);
    }
}

/* Orders as the scores do, and gives NaN the lowest place. */
static uint32_t rank_of(float score)
{
    uint32_t bits;
    memcpy(&bits, &score, sizeof bits);
    return isnan(score) ? 0 : bits >> 31 ? ~bits : bits | 1U << 31;
}

/* Finds the lowest rank among the best `top` a digit at a time, in time linear in `count`. */
static void keep_best(const float *scores, size_t count, size_t top, struct selection *kept)
{
    kept->count = 0;
    if (count <= top) {
        for (; kept->count < count; kept->count++)
            kept->ids[kept->count] = (uint32_t)kept->count;
        return;
    }
    uint32_t lowest = 0, known = 0;
    size_t n_ties = top; /* still to be taken among the ranks that begin as `lowest` does */
    for (int shift = 32 - DIGIT_BITS; shift >= 0; shift -= DIGIT_BITS) {
        uint32_t tally[DIGITS] = {0}, digit = DIGITS - 1;
        for (size_t i = 0; i < count; i++) {
            uint32_t rank = rank_of(scores[i]);
            if ((rank & known) == lowest)
                tally[rank >> shift & (DIGITS - 1)]++;
        }
        for (; digit > 0 && tally[digit] < n_ties; digit--)
            n_ties -= tally[digit];
        lowest |= digit << shift;
        known |= (DIGITS - 1U) << shift;
    }
    for (size_t i = 0; i < count; i++) {
        uint32_t rank = rank_of(scores[i]);
        bool takes_tie = rank == lowest && n_ties > 0;
        n_ties -= takes_tie;
        if (rank > lowest || takes_tie)
            kept->ids[kept->count++] = (uint32_t)i;
    }
}

/* Overwrites the entries' scores with the blocks'. */
static void nominate(const struct job *job, const struct indexer_row *row, float *scores)
{
    size_t size = job->shape->block_size, n_blocks = divide_up(row->n_keys, size);
    if (n_blocks == 0) {
        row->blocks->count = 0;
        return;
    }
    for (size_t block = 0; drops_blocks(job, row) && block + 1 < n_blocks; block++)
        scores[block] = job->compute->isa->vectors->max(scores + block * size, -INFINITY, size);
    keep_best(scores, n_blocks - 1, job->shape->top_blocks - 1, row->blocks);
    row->blocks->ids[row->blocks->count++] = (uint32_t)(n_blocks - 1);
}

static void select_task(void *context, size_t index, size_t thread)
{
    (void)thread;
    const struct job *job = context;
    const struct indexer_row *row = &job->rows[index];
    float *scores = job->scores + index * job->row_floats;
    struct selection *entries = row->entries;
    keep_best(scores, count_in_reach(job, row), job->shape->top_k, entries);
    for (size_t i = 0; i < entries->count; i++)
        entries->ids[i] = (uint32_t)entry_in_reach(job, row, entries->ids[i]);
    if (job->role == INDEXER_NOMINATES)
        nominate(job, row, scores);
}

bool indexer_select(struct compute *compute, const struct indexer_shape *shape,
                    enum indexer_role role, const struct indexer_row *rows, size_t n_rows,
                    struct error *err)
{
    struct job job = {.compute = compute, .shape = shape, .role = role, .row_floats = TASK_KEYS};
    size_t longest = 0, n_threads = pool_size(compute->pool);
    for (size_t row = 0; row < n_rows; row++)
        longest = max_size(longest, count_to_score(&job, &rows[row]));
    while (job.row_floats < longest)
        job.row_floats *= 2;
    job.row_tasks = divide_up(longest, TASK_KEYS);

    size_t together = min_size(n_rows, n_threads);
    size_t tile_floats = n_threads * key_tile_floats(shape->head_dim);
    if (!work_area_reserve(&compute->work,
                           (tile_floats + together * job.row_floats) * sizeof(float),
                           "the indexer's scores", err))
        return false;
    job.tiles = compute->work.bytes;
    job.scores = job.tiles + tile_floats;
    for (size_t first = 0; first < n_rows; first += together) {
        size_t count = min_size(together, n_rows - first);
        job.rows = rows + first;
        pool_run(compute->pool, count * job.row_tasks, score_task, &job);
        pool_run(compute->pool, count, select_task, &job);
    }
    return true;
}
