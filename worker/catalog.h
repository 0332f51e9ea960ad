/* The models that a worker can serve: one checkpoint in place, or those in its stores, which are
 * opened when first asked for. The server's thread owns it. */
#pragma once

#include "worker/prefetch.h"
#include "worker/store/store.h"

struct catalog {
    struct prefetch *prefetch;
    const struct store *store; /* without drives if the worker serves in place */
    struct shelf *shelves;     /* a list of those that are open */
};

/* Answers the handshake: the shelf of that model, or an error that names both what was asked for
 * and what is here. */
struct shelf *catalog_open(struct catalog *catalog, const Wire__Open *request, struct error *err);
struct shelf *catalog_find(struct catalog *catalog, uint64_t handle, struct error *err);
/* Closes a shelf, if it is open. No job may be using it. */
void catalog_close(struct catalog *catalog, uint64_t handle);
void catalog_save_hot_sets(const struct catalog *catalog);
/* Closes every shelf. */
void catalog_clear(struct catalog *catalog);
