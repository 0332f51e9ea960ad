/* The tools that the MCP server offers. A result is the members of a CallToolResult, as JSON text;
 * a tool's failure is a result too, so that the calling model can read it and try again. */
#pragma once

#include "coordinator/api/service.h"
#include "engine/base/json.h"

/* Called on the event loop's thread, and never before `start` has returned. */
struct mcp_listener {
    /* `progress` grows with each call. `message` needs no escaping in JSON. */
    void (*progress)(void *context, size_t progress, const char *message);
    /* Takes over `result`. The job is gone. */
    void (*finish)(void *context, struct buffer *result);
    void *context;
};

struct mcp_job;

struct mcp_tool {
    const char *name;
    const char *definition; /* its other members in a list of tools */
    /* Returns a job, or else NULL with `result` filled. */
    struct mcp_job *(*start)(struct service *service, const struct json *arguments,
                             struct mcp_listener listener, struct buffer *result);
};

/* A JSON array, always in the same order. */
void mcp_tools_append_list(struct buffer *out);
const struct mcp_tool *mcp_tool_find(const char *name);
/* Stops the work. The listener is not called again, and the job is gone. */
void mcp_job_cancel(struct mcp_job *job);
