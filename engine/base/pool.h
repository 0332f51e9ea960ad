/* A pool of threads for arithmetic. One thread owns a pool, and works as its thread 0. */
#pragma once

#include "engine/base/error.h"

#include <stddef.h>

#define POOL_MAX_THREADS 256

struct pool;

/* `thread` is below pool_size, and no two tasks run with the same value at once. */
typedef void pool_task(void *context, size_t index, size_t thread);

/* The physical cores that this process may use, given its affinity and its cgroup's quota. */
size_t pool_default_size(void);

/* With `n_threads` 0 the pool has its default size. Every thread, the caller included, is put in
 * the default floating-point mode: round to nearest, and denormals kept. */
struct pool *pool_new(size_t n_threads, struct error *err);
void pool_free(struct pool *pool);
size_t pool_size(const struct pool *pool);

/* Runs task(context, i, thread) for each i below `count`, and returns when all have ended.
 * Each thread begins with a stretch of consecutive tasks, so a task may prefetch for the next. */
void pool_run(struct pool *pool, size_t count, pool_task *task, void *context);
/* Threads spin for a moment after a run, in case another follows. Call this before waiting on
 * something else, so that they leave the cores to another process at once. */
void pool_rest(struct pool *pool);
/* Wakes the threads for a run that will begin in a moment. */
void pool_rouse(struct pool *pool);
