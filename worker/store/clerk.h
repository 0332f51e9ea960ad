/* A thread for the requests that wait on a drive: reports, probes, and all that `spread`, `verify`
 * and `rm` ask. It does them in order while the server goes on computing and answering pings. The
 * server's thread makes every call here. */
#pragma once

#include "worker/errand.h"
#include "worker/store/store.h"

/* What a report says of the worker itself. The pointers must outlive the clerk. */
struct worker_facts {
    const struct store *store;
    const char *in_place; /* or NULL */
    const char *isa;
    size_t n_threads, cache_bytes;
};

struct clerk;

struct clerk *clerk_new(const struct worker_facts *facts, struct error *err);
/* Waits for the errand in hand, and drops the rest. */
void clerk_free(struct clerk *clerk);

bool clerk_handles(const Wire__Request *request);
/* Takes the message, unless it fails. */
bool clerk_submit(struct clerk *clerk, struct message *message, struct error *err);
/* Readable when an errand is done. */
int clerk_ready_fd(const struct clerk *clerk);
/* The oldest errand if it is done, else NULL. Free it with errand_free. */
struct errand *clerk_collect(struct clerk *clerk);

bool clerk_owes(const struct clerk *clerk, const struct peer *peer);
uint64_t clerk_progress(const struct clerk *clerk);
