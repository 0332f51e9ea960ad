/* Worker processes on this machine, which end with the coordinator however it ends. Start them
 * from the main thread: the kernel ties them to the thread that did. */
#pragma once

#include "coordinator/cluster/links.h"
#include "engine/base/buffer.h"

#include <sys/types.h>

struct local_settings {
    size_t count;
    const char *model; /* the checkpoint folder to serve in place */
    const char *isa;   /* may be NULL */
    size_t threads;    /* for all of them together */
    uint64_t cache_bytes;
};

/* Start from {0}. */
struct local_workers {
    size_t count;
    pid_t pids[MAX_WORKERS];
    struct buffer addresses; /* as links_open takes them */
};

/* Returns when all are listening. Stop them even if this fails. */
bool local_workers_start(struct local_workers *workers, const struct local_settings *settings,
                         struct error *err);
void local_workers_stop(struct local_workers *workers);
