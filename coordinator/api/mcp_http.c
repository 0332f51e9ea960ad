/* MCP's streamable HTTP transport, at /mcp. */
#include "coordinator/api/completion.h"
#include "coordinator/api/mcp_dispatch.h"

#include <stdio.h>

static void reply(void *exchange, int status, const struct buffer *message)
{
    http_reply(exchange, status, "application/json", message);
}

static void begin(void *exchange)
{
    /* A stream cannot be resumed, so the work of a client of 2025 stops with it too. */
    http_on_leaving(exchange, mcp_abandon, exchange);
    http_stream_begin(exchange);
}

static void send_event(void *exchange, const struct buffer *message)
{
    http_stream_event(exchange, "message", message);
}

static void end(void *exchange)
{
    http_stream_end(exchange);
}

static const char *header(void *exchange, const char *name)
{
    return http_header(exchange, name);
}

/* A client of 2025 cancels by a bare id, in a request of its own. There are no sessions to say
 * whose id that is, so it gets a cookie, of which the server remembers nothing. */
static void greet(void *exchange)
{
    char id[25], cookie[96];
    completion_random_id(id);
    snprintf(cookie, sizeof cookie, "shimmer_mcp=%s; HttpOnly; SameSite=Strict", id);
    http_add_header(exchange, "Set-Cookie", cookie);
}

static void write_error(struct buffer *out, const struct api_error *error)
{
    mcp_append_error(out, error->status < 500 ? MCP_INVALID_REQUEST : MCP_INTERNAL_ERROR,
                     error->err.message);
}

static void handle_post(struct http_exchange *exchange, struct service *service)
{
    static const struct mcp_transport transport = {reply, begin, send_event, end, header, greet};
    static const char *const traits[] = {"Cookie", "User-Agent", "X-Forwarded-For"};
    struct buffer sender = {0};
    for (size_t i = 0; i < COUNT_OF(traits); i++) {
        const char *value = http_header(exchange, traits[i]);
        buffer_printf(&sender, "%s\n", value ? value : "");
    }
    size_t size;
    const char *body = http_body(exchange, &size);
    if (sender.failed)
        reply(exchange, 500, &sender);
    else
        mcp_receive(service, &transport, exchange, sender.data, body ? body : "", size);
    buffer_free(&sender);
}

const struct http_route mcp_routes[] = {
    {"POST", "/mcp", handle_post, write_error},
    {0},
};
