/* The service's state and totals as JSON, for /health, the dashboard and MCP. Call it on the event
 * loop's thread. */
#pragma once

#include "coordinator/api/service.h"

/* "ok"; "degraded" if a worker is down and the others do its work; or "failing". */
const char *status_health(const struct scheduler_status *status);
/* Appends the members of an object, without its braces. */
void status_append_members(struct buffer *out, const struct service *service,
                           const struct scheduler_status *status);
