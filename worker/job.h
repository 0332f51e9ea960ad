/* One Compute request on its way: pieces are computed as they become ready, cached ones first, in
 * waves short enough that the server keeps answering. One job runs at a time, and its memory
 * serves the next. Start from {.loader = ..., .compute = ...}. */
#pragma once

#include "proto/socket.h"
#include "worker/loader.h"

#define JOB_WAVE_RUNS 256

enum job_state {
    JOB_WORKING, /* advance it again at once */
    JOB_WAITING, /* for the loader's descriptor */
    JOB_DONE,
    JOB_FAILED,
};

struct job {
    struct loader *loader;
    struct compute *compute;

    struct expert_batch batch;
    struct buffer items; /* the pieces that were cached, then the rest */
    size_t n_items, n_cached, n_started, n_done;
    struct buffer inputs, sums;
    struct expert_run runs[JOB_WAVE_RUNS];
    double products_per_s; /* weights times tokens, as last measured */

    const struct piece *unreadable; /* if that is why it failed */
    size_t n_prefetched;
    double compute_s;
};

/* Checks the request, which must outlive the job, and claims the loads that hints began. */
bool job_begin(struct job *job, struct shelf *shelf, const Wire__Compute *request,
               const uint8_t *payload, size_t payload_size, struct error *err);
enum job_state job_advance(struct job *job, struct error *err);
/* Whether every read that the job needs has been given its place in the staging area. */
bool job_has_started_all(const struct job *job);
/* Replaces `out` with the packed sums of a job that is done. */
bool job_pack_sums(const struct job *job, struct buffer *out, struct error *err);
void job_free(struct job *job);
