/* Rosters from the network: `--workers auto`, and the present addresses of workers that are known
 * by id. Each call may wait for answers, for under a second. */
#pragma once

#include "coordinator/cluster/roster.h"

/* Which workers are wanted. {0} takes all. */
struct discovery_filter {
    bool needs_stores;
    const uint64_t *store_ids; /* if not NULL, only those with one of these */
    size_t n_store_ids;
};

bool discovery_is_asked_for(const char *workers_option);
/* Replaces the roster by the workers that answer, in the order of their addresses. Fails if none
 * does, or if two have one id. */
bool discovery_list(struct roster *roster, const struct discovery_filter *filter,
                    struct error *err);
/* Renames the workers that have an id and have moved. One that does not answer keeps its address,
 * unless another has that now. Sends nothing if no worker has an id. */
bool discovery_refresh(struct roster *roster, struct error *err);
