/* Work on the trunk a block at a time, on several threads: the way it is quantised and loaded. */
#pragma once

#include "engine/base/pool.h"
#include "engine/base/progress.h"
#include "engine/models/model.h"

/* A run of the rows of one plane of one entry. */
struct trunk_block {
    size_t entry, row, n_rows;
    int plane;
    size_t start, size; /* the same rows as bytes of the plane */
};

/* Appends the blocks of one plane. They depend on the shape alone, as stored checksums do on them.
 */
void trunk_blocks_add(struct buffer *blocks, size_t entry, const struct matrix *shape, int plane);

struct trunk_work {
    struct buffer blocks;
    size_t max_threads;
    size_t scratch_bytes; /* for each thread, page-aligned */
    bool (*task)(void *context, const struct trunk_block *block, uint8_t *scratch,
                 struct error *err);
    void *context;
    const char *label; /* of the progress, or NULL for none */
};

/* Runs the task for every block, or until one fails, and frees the blocks. */
bool trunk_work_run(struct trunk_work *work, struct pool *pool, struct error *err);
