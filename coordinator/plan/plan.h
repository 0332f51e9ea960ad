/* A plan: a forecast, and what holds it back. The bottleneck is found by trying: it is the resource
 * whose doubling gains most. Plain data, for any thread. */
#pragma once

#include "coordinator/plan/forecast.h"

enum resource {
    RESOURCE_DRIVE,
    RESOURCE_NETWORK,
    RESOURCE_WORKER_CPU,
    RESOURCE_TRUNK,
    RESOURCE_COUNT,
};

struct speeds {
    double decode_tok_s, prefill_tok_s;
};

struct plan {
    /* Set by the caller. */
    const char *name;
    struct site site;
    struct workload workload;
    size_t n_copies;

    uint64_t disk_bytes[MAX_WORKERS]; /* with the further copies */
    struct forecast forecast;
    enum resource bottleneck, prefill_bottleneck;
    struct speeds doubled[RESOURCE_COUNT];
    struct speeds doubled_workers; /* zeros if a cluster cannot be that large */
    struct speeds one_worker;      /* the one with the largest share, given room for everything */
};

/* Places the experts, and fills in the rest. ERROR_NO_SPACE if they do not fit. */
bool plan_make(struct plan *plan, struct error *err);

void plan_write_text(const struct plan *plan, struct buffer *out);
void plan_write_json(const struct plan *plan, struct buffer *out);
