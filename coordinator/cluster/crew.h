/* The workers of one command, connected. Those named local/1, local/2 and so on are started on
 * this machine, and end with the coordinator however it ends. Open a crew from the main thread:
 * the kernel ties them to the thread that did. */
#pragma once

#include "coordinator/cluster/links.h"

#include <sys/types.h>

struct crew_settings {
    size_t n_optional; /* as for links_open */
    /* For the local workers. */
    const char *model; /* a checkpoint to serve in place; if NULL, each has its own store */
    const char *isa;   /* may be NULL */
    size_t threads;    /* for all of them together; 0 for one for each core */
    uint64_t cache_bytes;
};

/* Start from {0}. */
struct crew {
    struct links *links; /* in the roster's order */
    size_t n_local;
    pid_t pids[MAX_WORKERS];
};

/* Returns when the local workers are listening. Close the crew even if this fails. */
bool crew_open(struct crew *crew, const struct roster *roster, const struct crew_settings *settings,
               struct error *err);
void crew_close(struct crew *crew);
