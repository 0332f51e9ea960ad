/* A layer's routed experts, computed by the workers. All are asked before any is awaited, and the
 * replies are added as integers, so their order cannot change the result. One thread owns it. */
#pragma once

#include "coordinator/cluster/links.h"
#include "engine/models/step.h"

/* Layers, of different steps, that may be with the workers at once. */
#define DISPATCH_LANES 2

/* What the handshake names. */
struct model_identity {
    const char *name;
    uint64_t fingerprint;
    uint64_t spread_id; /* 0 if any copy of the model will do */
};

/* Totals since dispatch_open; the caller may zero them. */
struct worker_stats {
    uint64_t bytes_read, cache_hits, cache_misses, prefetched;
    double elapsed_s, compute_s, drive_busy_s;
    /* While the layer waited for this worker, the last to finish. */
    double critical_compute_s, critical_drive_s;
};

struct dispatch;

/* Shakes hands with every worker, and checks that between them they hold every slice. The
 * arguments must outlive the dispatch. */
struct dispatch *dispatch_open(struct links *links, const struct model_identity *identity,
                               const struct step *step, struct error *err);
void dispatch_close(struct dispatch *dispatch);
/* One for each link. */
struct worker_stats *dispatch_stats(struct dispatch *dispatch);
/* What a worker calls the model, and the worker to ask for a slice. */
uint64_t dispatch_handle(const struct dispatch *dispatch, size_t worker);
size_t dispatch_owner(const struct dispatch *dispatch, size_t bank, size_t expert, size_t slice);

/* Forgets the layers that a failure left unfinished. Their late replies will be ignored. */
void dispatch_reset(struct dispatch *dispatch);
bool dispatch_submit(struct dispatch *dispatch, size_t lane, const struct routed *routed,
                     struct error *err);
/* Tells the workers the first `n_routes` of each row, so that they can start to read. */
void dispatch_hint(struct dispatch *dispatch, const struct routed *guessed, size_t n_routes);
/* Fills routed->outputs. */
bool dispatch_collect(struct dispatch *dispatch, size_t lane, const struct routed *routed,
                      struct error *err);
