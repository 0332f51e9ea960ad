#include "coordinator/api/http_server.h"

#include "engine/base/log.h"

#include <event2/buffer.h>
#include <event2/http.h>
#include <stdlib.h>
#include <strings.h>

struct http_exchange {
    struct connection *connection;
    struct evhttp_request *request;
    const struct http_route *route; /* or the nearest, for the shape of an error; or NULL */
    char *path;
    const char *body;
    size_t body_size;
    struct evbuffer *chunk;
    bool streaming;
    void (*left)(void *context);
    void *context;
};

static const char *method_of(const struct http_exchange *exchange)
{
    switch (evhttp_request_get_command(exchange->request)) {
    case EVHTTP_REQ_GET:
    case EVHTTP_REQ_HEAD:
        return "GET";
    case EVHTTP_REQ_POST:
        return "POST";
    case EVHTTP_REQ_PUT:
        return "PUT";
    case EVHTTP_REQ_DELETE:
        return "DELETE";
    case EVHTTP_REQ_OPTIONS:
        return "OPTIONS";
    default:
        return "this method";
    }
}

const char *http_path(const struct http_exchange *exchange)
{
    return exchange->path;
}

const char *http_header(const struct http_exchange *exchange, const char *name)
{
    return evhttp_find_header(evhttp_request_get_input_headers(exchange->request), name);
}

const char *http_body(const struct http_exchange *exchange, size_t *size)
{
    *size = exchange->body_size;
    return exchange->body;
}

void http_on_leaving(struct http_exchange *exchange, void (*left)(void *context), void *context)
{
    exchange->left = left;
    exchange->context = context;
}

void http_add_header(struct http_exchange *exchange, const char *name, const char *value)
{
    struct evkeyvalq *headers = evhttp_request_get_output_headers(exchange->request);
    evhttp_remove_header(headers, name);
    evhttp_add_header(headers, name, value);
}

static void exchange_free(struct http_exchange *exchange)
{
    if (exchange->chunk)
        evbuffer_free(exchange->chunk);
    free(exchange->path);
    free(exchange);
}

void http_reply(struct http_exchange *exchange, int status, const char *content_type,
                const struct buffer *body)
{
    /* evhttp would send a body even in answer to HEAD. */
    bool has_body = body && evhttp_request_get_command(exchange->request) != EVHTTP_REQ_HEAD;
    if (has_body && (body->failed || evbuffer_add(exchange->chunk, buffer_text(body), body->size)))
        status = HTTP_INTERNAL;
    else if (content_type)
        http_add_header(exchange, "Content-Type", content_type);
    if (status == 429)
        http_add_header(exchange, "Retry-After", "1");
    log_debug("%s %s: %d", method_of(exchange), exchange->path, status);
    connection_answered(exchange->connection);
    /* evhttp has no phrase for 429. */
    const char *phrase = status == 429 ? "Too Many Requests" : NULL;
    evhttp_send_reply(exchange->request, status, phrase, exchange->chunk);
    exchange_free(exchange);
}

static void append_constant(struct buffer *out, const char *key, const char *value)
{
    buffer_printf(out, value ? ",\"%s\":\"%s\"" : ",\"%s\":%s", key, value ? value : "null");
}

void http_write_openai_error(struct buffer *out, const struct api_error *error)
{
    buffer_append_text(out, "{\"error\":{\"message\":");
    json_append_string(out, error->err.message, strlen(error->err.message));
    append_constant(out, "type",
                    error->status >= 500   ? "server_error"
                    : error->status == 429 ? "rate_limit_error"
                                           : "invalid_request_error");
    append_constant(out, "param", error->param);
    append_constant(out, "code", error->code);
    buffer_append_text(out, "}}");
}

void http_fail(struct http_exchange *exchange, const struct api_error *error)
{
    struct buffer body = {0};
    if (exchange->route && exchange->route->write_error)
        exchange->route->write_error(&body, error);
    else
        http_write_openai_error(&body, error);
    http_reply(exchange, error->status, "application/json", &body);
    buffer_free(&body);
}

void http_stream_begin(struct http_exchange *exchange)
{
    http_add_header(exchange, "Content-Type", "text/event-stream; charset=utf-8");
    http_add_header(exchange, "Cache-Control", "no-cache");
    http_add_header(exchange, "X-Accel-Buffering", "no");
    /* A stream to an HTTP/1.0 client ends by closing. Asked to keep that connection, evhttp would
     * announce an empty body. For HTTP/1.1 the header says nothing. */
    const char *wish = http_header(exchange, "Connection");
    if (wish && strcasecmp(wish, "close") != 0)
        evhttp_remove_header(evhttp_request_get_input_headers(exchange->request), "Connection");
    exchange->streaming = true;
    log_debug("%s %s: streaming", method_of(exchange), exchange->path);
    evhttp_send_reply_start(exchange->request, HTTP_OK, NULL);
}

static void send_chunk(struct http_exchange *exchange, bool is_whole)
{
    /* A stream with a piece missing must not look complete. */
    if (!is_whole)
        connection_drop(exchange->connection);
    if (connection_keeps_up(exchange->connection))
        evhttp_send_reply_chunk(exchange->request, exchange->chunk);
    evbuffer_drain(exchange->chunk, SIZE_MAX);
}

void http_stream_event(struct http_exchange *exchange, const char *name, const struct buffer *data)
{
    struct evbuffer *chunk = exchange->chunk;
    send_chunk(exchange, !data->failed &&
                             (!name || evbuffer_add_printf(chunk, "event: %s\n", name) > 0) &&
                             evbuffer_add_printf(chunk, "data: %s\n\n", buffer_text(data)) > 0);
}

void http_stream_end(struct http_exchange *exchange)
{
    connection_answered(exchange->connection);
    evhttp_send_reply_end(exchange->request);
    exchange_free(exchange);
}

static void on_quiet(void *context)
{
    struct http_exchange *exchange = context;
    if (exchange->streaming)
        send_chunk(exchange, evbuffer_add_printf(exchange->chunk, ": keep-alive\n\n") > 0);
}

static void on_left(void *context)
{
    struct http_exchange *exchange = context;
    log_debug("%s: the client left", exchange->path);
    if (exchange->left)
        exchange->left(exchange->context);
    exchange_free(exchange);
}

/* Sets the exchange's route, and lists the methods that its path has. False if the route is only
 * the nearest. */
static bool find_route(const struct http_server *server, struct http_exchange *exchange,
                       struct buffer *methods)
{
    bool found = false;
    for (const struct http_route *const *table = server->tables; *table; table++) {
        for (const struct http_route *route = *table; route->path; route++) {
            size_t size = strcspn(route->path, "*");
            if (strncmp(exchange->path, route->path, size) != 0)
                continue;
            bool has_path = route->path[size] || !exchange->path[size];
            if (has_path)
                buffer_printf(methods, "%s%s", methods->size ? ", " : "", route->method);
            if (!found && (has_path || !exchange->route))
                exchange->route = route;
            found |= has_path && strcmp(route->method, method_of(exchange)) == 0;
        }
    }
    return found;
}

static bool check_source(const struct guards *guards, struct http_exchange *exchange,
                         struct api_error *error)
{
    const char *host = http_header(exchange, "Host"), *origin = http_header(exchange, "Origin");
    const char *shared_with;
    if (!guards_allow_host(guards, host))
        return api_refuse(error, 403, "host_not_allowed", NULL,
                          "the server is not known as '%.200s'; use its address, or start it with "
                          "--allow-host or --api-key",
                          host);
    if (!guards_allow_origin(guards, origin, host, &shared_with))
        return api_refuse(error, 403, "origin_not_allowed", NULL,
                          "pages from '%.200s' may not use the server; start it with "
                          "--allow-origin to let them",
                          origin);
    if (guards->origins.count > 0)
        http_add_header(exchange, "Vary", "Origin");
    if (shared_with) {
        http_add_header(exchange, "Access-Control-Allow-Origin", shared_with);
        http_add_header(exchange, "Access-Control-Expose-Headers", "*");
    }
    return true;
}

/* Browsers send no key with this. */
static void answer_preflight(struct http_exchange *exchange, const char *methods)
{
    http_add_header(exchange, "Allow", methods);
    http_add_header(exchange, "Access-Control-Allow-Methods", methods);
    /* The wildcard does not cover Authorization. */
    http_add_header(exchange, "Access-Control-Allow-Headers", "Authorization, *");
    http_add_header(exchange, "Access-Control-Max-Age", "600");
    http_reply(exchange, HTTP_NOCONTENT, NULL, NULL);
}

/* False if the exchange is still to be ended, with `error`. */
static bool dispatch(struct http_server *server, struct http_exchange *exchange,
                     struct buffer *methods, struct api_error *error)
{
    bool found = find_route(server, exchange, methods);
    if (!check_source(&server->guards, exchange, error))
        return false;
    if (!found && methods->size > 0 && strcmp(method_of(exchange), "OPTIONS") == 0) {
        answer_preflight(exchange, methods->data);
        return true;
    }
    if (!(found && exchange->route->is_public) &&
        !guards_allow_key(&server->guards, http_header(exchange, "Authorization"),
                          http_header(exchange, "x-api-key"))) {
        http_add_header(exchange, "WWW-Authenticate", "Bearer");
        return api_refuse(error, 401, "invalid_api_key", NULL,
                          "the API key is missing or wrong; send it as 'Authorization: Bearer KEY' "
                          "or 'x-api-key: KEY'");
    }
    if (methods->size == 0)
        return api_refuse(error, 404, "unknown_url", NULL,
                          "there is nothing at %.200s; the APIs' paths begin with one /v1",
                          exchange->path);
    if (!found) {
        http_add_header(exchange, "Allow", methods->data);
        return api_refuse(error, 405, "method_not_allowed", NULL, "%.200s takes %s, not %s",
                          exchange->path, methods->data, method_of(exchange));
    }
    if (server->closing)
        return api_refuse(error, 503, NULL, NULL, "the server is shutting down");
    exchange->route->handle(exchange, server->service);
    return true;
}

static char *decode_path(const struct evhttp_request *request)
{
    const char *encoded = evhttp_uri_get_path(evhttp_request_get_evhttp_uri(request));
    size_t size = 0;
    char *path = evhttp_uridecode(encoded ? encoded : "", 0, &size);
    /* Cut at a NUL, it would pass for another path. */
    for (size_t at = 0; path && at < size; at++)
        path[at] = path[at] ? path[at] : '?';
    return path;
}

static void on_request(void *context, struct connection *connection, struct evhttp_request *request)
{
    struct evbuffer *input = evhttp_request_get_input_buffer(request);
    size_t size = evbuffer_get_length(input);
    struct http_exchange *exchange = malloc(sizeof *exchange);
    if (!exchange) {
        connection_drop(connection);
        return;
    }
    *exchange = (struct http_exchange){
        .connection = connection,
        .request = request,
        .path = decode_path(request),
        /* With a NUL after it, as a buffer has. */
        .body = evbuffer_add(input, "", 1) == 0 ? (const char *)evbuffer_pullup(input, -1) : NULL,
        .body_size = size,
        .chunk = evbuffer_new(),
    };
    if (!exchange->path || !exchange->body || !exchange->chunk) {
        exchange_free(exchange);
        connection_drop(connection);
        return;
    }
    connection_set_answerer(connection, (struct answerer){on_quiet, on_left, exchange});
    struct buffer methods = {0};
    struct api_error error = {0};
    if (!dispatch(context, exchange, &methods, &error))
        http_fail(exchange, &error);
    buffer_free(&methods);
}

bool http_server_open(struct http_server *server, struct event_base *loop, int listening_fd,
                      struct error *err)
{
    server->connections =
        connections_open(loop, listening_fd, &server->limits, on_request, server, err);
    return server->connections != NULL;
}

void http_server_close(struct http_server *server)
{
    server->closing = true;
    connections_close(server->connections);
    server->connections = NULL;
}
