#include "engine/models/trunk_blocks.h"

#include "engine/base/memory.h"
#include "engine/models/trunk_layout.h"

#include <pthread.h>

#define BLOCK_BYTES (2 * MIB)
/* A multiple of the rows that any type's scales span, so that a block of one type is whole blocks
 * of any other. */
#define ROW_UNIT 128

void trunk_blocks_add(struct buffer *blocks, size_t entry, const struct matrix *shape, int plane)
{
    size_t rows = plane_rows(shape->type, plane, shape->rows), stride = shape->strides[plane];
    size_t step = round_up(divide_up(BLOCK_BYTES, max_size(stride, 1)), ROW_UNIT);
    for (size_t row = 0; row < rows; row += step) {
        size_t n_rows = min_size(step, rows - row);
        const struct trunk_block block = {entry, row, n_rows, plane, row * stride, n_rows * stride};
        buffer_append(blocks, &block, sizeof block);
    }
}

struct crew {
    const struct trunk_work *work;
    pthread_mutex_t mutex; /* guards all below */
    const struct trunk_block *next, *end;
    struct progress progress;
    struct error *err;
    bool failed;
};

static void work_through(void *context, size_t index, size_t thread)
{
    (void)index, (void)thread;
    struct crew *crew = context;
    const struct trunk_work *work = crew->work;
    struct error err;
    uint8_t *scratch = pages_new(work->scratch_bytes);
    bool ok = scratch || error_no_memory(&err, "reading the trunk");
    pthread_mutex_lock(&crew->mutex);
    while (ok && !crew->failed && crew->next < crew->end) {
        const struct trunk_block *block = crew->next++;
        pthread_mutex_unlock(&crew->mutex);
        ok = work->task(work->context, block, scratch, &err);
        pthread_mutex_lock(&crew->mutex);
        if (ok && work->label)
            progress_advance(&crew->progress, block->size);
    }
    if (!ok && !crew->failed) {
        crew->failed = true;
        *crew->err = err;
    }
    pthread_mutex_unlock(&crew->mutex);
    pages_free(scratch, work->scratch_bytes);
}

bool trunk_work_run(struct trunk_work *work, struct pool *pool, struct error *err)
{
    struct crew crew = {.work = work, .mutex = PTHREAD_MUTEX_INITIALIZER, .err = err};
    crew.failed = !buffer_check(&work->blocks, "the trunk", err);
    if (!crew.failed && work->blocks.size > 0) {
        crew.next = (const struct trunk_block *)work->blocks.data;
        crew.end = crew.next + work->blocks.size / sizeof *crew.next;
        uint64_t bytes = 0;
        for (const struct trunk_block *block = crew.next; block < crew.end; block++)
            bytes += block->size;
        if (work->label)
            progress_start(&crew.progress, work->label, bytes, 0);
        pool_run(pool, min_size(pool_size(pool), work->max_threads), work_through, &crew);
        if (work->label)
            progress_finish(&crew.progress);
    }
    buffer_free(&work->blocks);
    return !crew.failed;
}
