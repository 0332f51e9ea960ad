/* MCP's JSON-RPC, for every transport and both eras of the protocol. A request is current if its
 * `_meta` names a version, and otherwise follows the rules of 2025; no state is kept for either.
 * Everything here runs on the event loop's thread. */
#pragma once

#include "coordinator/api/service.h"
#include "coordinator/mcp/protocol.h"

/* What is received gets either one `reply`, or `begin`, any number of `send`s, and `end`. */
struct mcp_transport {
    /* `status` is HTTP's. `message` is empty if nothing is owed. */
    void (*reply)(void *context, int status, const struct buffer *message);
    void (*begin)(void *context);
    void (*send)(void *context, const struct buffer *message);
    void (*end)(void *context);
    /* Only for HTTP: a header of the request, and word that it is a client's `initialize`. */
    const char *(*header)(void *context, const char *name);
    void (*greet)(void *context);
};

/* Takes one message or batch. `sender` tells clients apart, as far as the transport can: a call is
 * cancelled only by a notification from its own sender. */
void mcp_receive(struct service *service, const struct mcp_transport *transport, void *context,
                 const char *sender, const char *text, size_t size);
/* Stops the calls that came with this context, and does not use it again. */
void mcp_abandon(void *context);
/* Appends an error that answers no request in particular. */
void mcp_append_error(struct buffer *out, enum mcp_code code, const char *message);
