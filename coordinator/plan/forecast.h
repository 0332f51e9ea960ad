/* How fast a model runs on a site, by simulation. The same question gets the same answer. Plain
 * data, for any thread. */
#pragma once

#include "coordinator/plan/site.h"

/* What the model asks of the coordinator, whatever the workers. */
struct workload {
    const struct model *model;
    size_t chunk, context;
    bool needs_all_outputs; /* or else the last layer's experts get only a prompt's last token */
    enum trunk_precision precision;
    struct trunk_layout layout;
    uint64_t disk_bytes;      /* the trunk and the extras, as stored */
    uint64_t quantised_bytes; /* on disk besides */
    uint64_t trunk_bytes;     /* read for every token */
    uint64_t streamed_bytes;  /* the part of that which does not fit in RAM */
    uint64_t context_bytes, ram_bytes;
    double trunk_products; /* for each token of a prompt, so without the head */
};

/* `context` may be 0 for the default. Fails if it does not fit the coordinator's RAM. */
bool workload_settle(struct workload *workload, const struct model *whole,
                     enum trunk_precision precision, struct compute *compute, uint64_t ram_bytes,
                     size_t chunk, size_t context, struct error *err);

struct worker_forecast {
    uint64_t expert_bytes; /* of its disk: what a token may use, and so the cache may hold */
    uint64_t disk_bytes, cache_bytes; /* the cache that it can fill */
    double share, hit_rate;
    double asked; /* the part of all tokens that it has work for, in a layer */
};

struct forecast {
    double decode_tok_s, prefill_tok_s;
    double full_decode_tok_s;  /* once the context is full */
    double trunk_s;            /* of a decoded token */
    double link_prefill_tok_s; /* the most that the link's bytes allow */
    struct worker_forecast workers[MAX_WORKERS];
};

/* The site's placement must have been chosen. */
void forecast_run(struct forecast *forecast, const struct workload *workload,
                  const struct site *site);
