/* The HTTP server with no model behind it, and with limits small enough for a test to reach. */
#include "coordinator/api/http_server.h"
#include "coordinator/api/listener.h"

#include <event2/event.h>
#include <signal.h>

static struct event_base *loop;
static size_t n_open; /* exchanges that have been neither ended nor left */

static void reply_number(struct http_exchange *exchange, size_t number)
{
    struct buffer body = {0};
    buffer_printf(&body, "%zu", number);
    http_reply(exchange, 200, "application/json", &body);
    buffer_free(&body);
}

static void count_open(struct http_exchange *exchange, struct service *service)
{
    (void)service;
    reply_number(exchange, n_open);
}

static void count_members(struct http_exchange *exchange, struct service *service)
{
    (void)service;
    struct api_error error;
    struct json *body = http_json_body(exchange, &error);
    if (body)
        reply_number(exchange, json_count(body));
    else
        http_fail(exchange, &error);
    json_free(body);
}

static void on_leaving(void *context)
{
    (void)context;
    n_open--;
}

/* Never answers. With `events` in the body, it first streams that many of a KiB each, and with
 * `end` it then ends the stream. */
static void hold(struct http_exchange *exchange, struct service *service)
{
    (void)service;
    struct api_error error;
    struct json *body = http_json_body(exchange, &error);
    struct buffer data = {0};
    buffer_printf(&data, "%1024s", "x");
    if (json_has(body, "events"))
        http_stream_begin(exchange);
    for (int64_t i = 0; i < json_int(json_get(body, "events"), 0); i++)
        http_stream_event(exchange, "piece", &data);
    if (json_has(body, "end")) {
        http_stream_end(exchange);
    } else {
        n_open++;
        http_on_leaving(exchange, on_leaving, NULL);
    }
    buffer_free(&data);
    json_free(body);
}

static void stop(evutil_socket_t number, short what, void *context)
{
    (void)number, (void)what, (void)context;
    event_base_loopbreak(loop);
}

int main(void)
{
    static const struct http_route routes[] = {{"GET", "/open", count_open},
                                               {"POST", "/json", count_members},
                                               {"POST", "/hold", hold},
                                               {0}};
    struct http_server server = {
        (const struct http_route *const[]){routes, NULL},
        {.host = "127.0.0.1"},
        {.max_connections = 24,
         .body_bytes = 8 * MIB,
         .received_bytes = 20 * MIB,
         .unsent_bytes = 16 * MIB,
         .idle_s = 1.5,
         .request_s = 1,
         .stall_s = 1,
         .quiet_s = 0.2},
    };
    signal(SIGPIPE, SIG_IGN);
    loop = event_base_new();
    struct event *signal_event = evsignal_new(loop, SIGTERM, stop, NULL);
    struct listener listener;
    struct error err;
    if (!listener_open(&listener, server.guards.host, 0, true, &err) ||
        !http_server_open(&server, loop, listener.fd, &err))
        return exit_code_of(&err);
    event_add(signal_event, NULL);
    printf("listening on %s\n", listener.url);
    fflush(stdout);
    event_base_dispatch(loop);
    http_server_close(&server);
    listener_close(&listener);
    event_free(signal_event);
    event_base_free(loop);
    return n_open > 0;
}
