/* The worker's loop. One thread receives requests, keeps the drives busy and leads the arithmetic.
 * Handing each layer's request to another thread and back would cost more than a cached layer
 * takes, so the loop instead does its work in short turns and looks at the socket between them. */
#pragma once

#include "worker/catalog.h"
#include "worker/store/clerk.h"

/* Serves until `stop_fd` is readable. `pair_end` (pair.h) may be -1. */
bool server_run(void *socket, int pair_end, int stop_fd, struct catalog *catalog,
                struct clerk *clerk, struct compute *compute, struct error *err);
