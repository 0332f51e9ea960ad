/* Finds out whether a key is why a worker cannot be reached. ZeroMQ keeps trying in silence, so
 * this makes connections of its own. It waits for under a second. */
#pragma once

#include "proto/socket.h"

/* True, with an error that says which end has what, if the worker is there and the keys do not
 * agree. `key` may be NULL. */
bool knock_blames_key(void *context, const struct endpoint *endpoint, const struct cluster_key *key,
                      const char *name, struct error *err);
