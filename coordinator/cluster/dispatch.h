/* A layer's routed experts, computed by the workers. All are asked before any is awaited, and the
 * replies are added as integers, so neither their order nor who sent them can change the result.
 * What a failed worker owed is asked of other copies. One thread owns it. */
#pragma once

#include "coordinator/cluster/members.h"
#include "engine/models/step.h"

/* Layers, of different steps, that may be with the workers at once. */
#define DISPATCH_LANES 2

/* Totals since dispatch_open; the caller may zero them. */
struct worker_stats {
    uint64_t bytes_read, cache_hits, cache_misses, prefetched;
    double elapsed_s, compute_s, drive_busy_s;
    /* While the layer waited for this worker, the last to finish. */
    double critical_compute_s, critical_drive_s;
    uint64_t n_replies;
    double latency_s; /* from each request to its reply */
};

struct dispatch;

/* The arguments must outlive the dispatch. */
struct dispatch *dispatch_open(struct members *members, const struct step *step, struct error *err);
void dispatch_close(struct dispatch *dispatch);
/* One for each link. */
struct worker_stats *dispatch_stats(struct dispatch *dispatch);
/* The rows that have been routed to each expert of each bank, bank after bank. */
const uint64_t *dispatch_expert_uses(const struct dispatch *dispatch);

/* Before each step. Forgets the layers that a failure left unfinished, whose late replies will be
 * ignored, and fails if the workers that are up do not have the whole model. */
bool dispatch_prepare(struct dispatch *dispatch, struct error *err);
bool dispatch_submit(struct dispatch *dispatch, size_t lane, const struct routed *routed,
                     struct error *err);
/* Tells the workers the first `n_routes` of each row, so that they can start to read. */
void dispatch_hint(struct dispatch *dispatch, const struct routed *guessed, size_t n_routes);
/* Fills routed->outputs. */
bool dispatch_collect(struct dispatch *dispatch, size_t lane, const struct routed *routed,
                      struct error *err);
