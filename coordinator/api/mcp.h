/* The Model Context Protocol's server, on stdio here and over HTTP through mcp_routes. */
#pragma once

#include "coordinator/api/service.h"

/* Runs the service's loop until stdin ends or something else breaks the loop. Calls that are under
 * way then are cancelled, but those of a file on stdin are all answered, one after another. */
bool mcp_serve_stdio(struct service *service, struct error *err);
