/* The client of one MCP server on stdio, current or of the versions that begin with `initialize`.
 * Calls wait for their answer. A server that has failed is started again by the next call. */
#pragma once

#include "coordinator/mcp/child.h"

/* Set the first three fields, which are borrowed, and zero the rest. */
struct mcp_client {
    const char *command;
    double timeout_s; /* for an answer, or for word of progress */
    const volatile sig_atomic_t *interrupted;

    struct child child;
    bool uses_handshake;
    int64_t last_id;
};

/* Returns a JSON array of the tools on all of the server's pages, which the caller frees. */
struct json *mcp_client_list_tools(struct mcp_client *client, struct error *err);
/* Appends the result as text, which is the tool's account of its own failure if `*is_error`. */
bool mcp_client_call(struct mcp_client *client, const char *name, const struct json *arguments,
                     struct buffer *text, bool *is_error, struct error *err);
void mcp_client_close(struct mcp_client *client);
