/* The workers of one command, connected. Those named local/1, local/2 and so on are started on
 * this machine, and end with the coordinator however it ends. The kernel ties each to the thread
 * that started it: so open a crew from the main thread, and revive from the one that uses it. */
#pragma once

#include "coordinator/cluster/links.h"
#include "engine/base/file.h"

#include <sys/types.h>

struct crew_settings {
    size_t n_optional; /* as for links_open */
    /* For the local workers. */
    const char *model; /* a checkpoint to serve in place; if NULL, each has its own store */
    const char *isa;   /* may be NULL; it must outlive the crew */
    size_t threads;    /* for all of them together; 0 for one for each core */
    uint64_t cache_bytes;
};

struct local_worker {
    unsigned number;      /* N of local/N; 0 for a worker that is not local */
    pid_t pid;            /* 0 while there is no process */
    bool is_starting;     /* it has yet to say where it listens */
    int output, pair_end; /* while it is starting */
    double started_s, pause_s;
};

/* Start from {0}. */
struct crew {
    struct links *links; /* in the roster's order */
    struct crew_settings settings;
    struct path model; /* that the settings point to */
    size_t n_local;
    struct local_worker locals[MAX_WORKERS]; /* in the roster's order */
};

/* Returns when the local workers are listening. Close the crew even if this fails. */
bool crew_open(struct crew *crew, const struct roster *roster, const struct crew_settings *settings,
               struct error *err);
/* Takes a local worker that has died one stage towards running again, on a new link, and never
 * waits. Call it often for any worker that is down. */
void crew_revive(struct crew *crew, size_t worker);
void crew_close(struct crew *crew);
