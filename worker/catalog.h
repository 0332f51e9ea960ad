/* The models that a worker can serve. The server's thread owns it. */
#pragma once

#include "proto/socket.h"
#include "worker/prefetch.h"

struct catalog {
    struct prefetch *prefetch;
    struct shelf *shelves; /* a list of those that are open */
};

/* Answers the handshake: the shelf with the model's fingerprint, or an error that names both what
 * was asked for and what is here. */
struct shelf *catalog_open(struct catalog *catalog, const Wire__Open *request, struct error *err);
struct shelf *catalog_find(struct catalog *catalog, uint64_t handle, struct error *err);
void catalog_save_hot_sets(const struct catalog *catalog);
/* Closes every shelf. */
void catalog_clear(struct catalog *catalog);
