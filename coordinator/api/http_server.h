/* The HTTP server: it checks each request and hands it to its route. It belongs to the event loop's
 * thread, and the program must ignore SIGPIPE. */
#pragma once

#include "coordinator/api/connections.h"
#include "coordinator/api/guards.h"
#include "coordinator/api/http.h"

/* The caller fills the first part, and keeps it all in place until the server is closed. */
struct http_server {
    const struct http_route *const *tables; /* ends with NULL; the first match wins */
    struct guards guards;
    struct connection_limits limits;
    struct service *service; /* passed to handlers */

    struct connections *connections;
    bool closing;
};

extern const struct http_route monitoring_routes[], dashboard_routes[];

bool http_server_open(struct http_server *server, struct event_base *loop, int listening_fd,
                      struct error *err);
/* Gives replies that have been ended a moment to go out. It calls no handler, so the service may
 * be closed first. */
void http_server_close(struct http_server *server);
