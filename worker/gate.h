/* The worker's listening socket, and a thread that decides who may connect to it and logs those
 * that it refuses. The thread that opens a gate owns the socket, and closes the gate. */
#pragma once

#include "proto/socket.h"

struct gate;

/* With a NULL key anyone may connect. The key must outlive the gate. `bound` is as for
 * socket_listen. */
struct gate *gate_open(const struct endpoint *endpoint, const struct cluster_key *key, char *bound,
                       size_t bound_size, struct error *err);
void gate_close(struct gate *gate);
void *gate_socket(const struct gate *gate);
