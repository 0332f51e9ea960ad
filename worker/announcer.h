/* A thread that answers discovery's queries (beacon.h). It sends nothing unasked. */
#pragma once

#include "worker/store/clerk.h"

struct announcer;

/* Fails unless a worker that listens here could be announced. `key` may be NULL. */
bool announcer_check(const struct endpoint *endpoint, const struct cluster_key *key,
                     struct error *err);
/* `bound` is the HOST:PORT that `endpoint` became. The key must outlive the announcer. */
struct announcer *announcer_new(const struct endpoint *endpoint, const char *bound,
                                const struct worker_facts *facts, const struct cluster_key *key,
                                struct error *err);
void announcer_free(struct announcer *announcer);
