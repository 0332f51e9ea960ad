#include "coordinator/api/http_server.h"
#include "coordinator/api/listener.h"
#include "coordinator/api/mcp.h"
#include "coordinator/api/service.h"
#include "coordinator/cli/commands.h"
#include "coordinator/cli/shared_options.h"
#include "engine/base/log.h"

#include <event2/event.h>
#include <stdlib.h>
#include <sys/resource.h>

/* Descriptors that clients must leave for the model's files, the workers and the prefix cache. */
#define RESERVED_DESCRIPTORS 512

struct serve_options {
    int64_t port;
    bool insecure, mcp;
    struct guards guards;
    struct scheduler_options scheduler;
    struct runner_options runner;
};

#define FIELD(name) offsetof(struct serve_options, name)
static const struct option_spec specs[] = {
    {"host", 0, OPTION_TEXT, FIELD(guards.host), "ADDRESS", "listen here (default 127.0.0.1)"},
    {"port", 0, OPTION_INT, FIELD(port), "N", "the port; 0 for any (default 8080)", 0, 65535},
    {"api-key", 0, OPTION_TEXT, FIELD(guards.api_key), "KEY",
     "what clients must send (default: $SHIMMER_API_KEY)"},
    {"insecure", 0, OPTION_FLAG, FIELD(insecure), .help = "serve other machines without a key"},
    {"allow-host", 0, OPTION_LIST, FIELD(guards.hosts), "NAME",
     "another name that clients may call this server; may be repeated"},
    {"allow-origin", 0, OPTION_LIST, FIELD(guards.origins), "ORIGIN",
     "let web pages from there use the server; may be repeated"},
    {"mcp", 0, OPTION_FLAG, FIELD(mcp), .help = "speak MCP on stdin and stdout, and open no port"},
    {"parallel", 0, OPTION_INT, FIELD(scheduler.parallel), "N",
     "requests that run at once (default 4)", 1, SCHEDULER_MAX_SLOTS},
    {"queue", 0, OPTION_INT, FIELD(scheduler.queue), "N",
     "requests that may wait besides (default 64)", 0, 65536},
    {"prefix-cache", 0, OPTION_SIZE, FIELD(scheduler.memory_bytes), "SIZE",
     "RAM for what earlier requests computed; 0 for none"},
    {"prefix-cache-disk", 0, OPTION_SIZE, FIELD(scheduler.disk_bytes), "SIZE",
     "disk for the same, kept across restarts; 0 for none"},
    {0},
};

static const struct http_route *const routes[] = {
    monitoring_routes, openai_routes, anthropic_routes, mcp_routes, dashboard_routes, NULL,
};

static const int stop_signals[] = {SIGINT, SIGTERM};

struct serving {
    struct listener listener;
    struct event_base *loop;
    struct service *service;
    struct http_server server;
    struct event *signals[COUNT_OF(stop_signals)];
};

/* Leaves the signals as they were, so that a second one ends a shutdown that takes too long. */
static void unwatch_signals(struct serving *serving)
{
    for (size_t i = 0; i < COUNT_OF(stop_signals); i++) {
        if (serving->signals[i])
            event_free(serving->signals[i]);
        serving->signals[i] = NULL;
    }
}

static void on_signal(evutil_socket_t number, short what, void *loop)
{
    (void)number, (void)what;
    log_info("shutting down");
    event_base_loopbreak(loop);
}

static void log_from_libevent(int severity, const char *message)
{
    log_line(severity >= EVENT_LOG_ERR ? LOG_ERROR : LOG_DEBUG, "libevent: %s", message);
}

static bool open_service(struct serving *serving, const char *model,
                         const struct serve_options *options, struct error *err)
{
    signal(SIGPIPE, SIG_IGN);
    event_set_log_callback(log_from_libevent);
    serving->loop = event_base_new();
    if (!serving->loop)
        return error_set(err, ERROR_IO, "cannot start the event loop; check `ulimit -n`");
    serving->service =
        service_open(serving->loop, model, &options->runner, &options->scheduler, err);
    if (!serving->service)
        return false;
    /* Not before: the loop could not act on a signal during a long load or download. */
    for (size_t i = 0; i < COUNT_OF(stop_signals); i++) {
        serving->signals[i] =
            evsignal_new(serving->loop, stop_signals[i], on_signal, serving->loop);
        if (!serving->signals[i] || event_add(serving->signals[i], NULL) != 0)
            return error_set(err, ERROR_IO, "cannot watch for signals");
    }
    return true;
}

/* Raises the limit on descriptors as far as is needed and allowed. */
static size_t affordable_connections(size_t wanted)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) != 0)
        return wanted;
    struct rlimit raised = {min_size(wanted + RESERVED_DESCRIPTORS, limit.rlim_max),
                            limit.rlim_max};
    if (raised.rlim_cur > limit.rlim_cur && setrlimit(RLIMIT_NOFILE, &raised) == 0)
        limit = raised;
    return min_size(wanted, limit.rlim_cur - min_size(RESERVED_DESCRIPTORS, limit.rlim_cur / 2));
}

static bool serve_http(struct serving *serving, const char *model,
                       const struct serve_options *options, struct error *err)
{
    const struct guards *guards = &options->guards;
    if (!guards_check(guards, err) ||
        !listener_open(&serving->listener, guards->host, (int)options->port,
                       !guards->api_key && !options->insecure, err) ||
        !open_service(serving, model, options, err))
        return false;
    struct http_server *server = &serving->server;
    *server = (struct http_server){routes, *guards, default_connection_limits, serving->service};
    server->limits.max_connections = affordable_connections(server->limits.max_connections);
    if (!http_server_open(server, serving->loop, serving->listener.fd, err))
        return false;
    printf("listening on %s\n", serving->listener.url);
    fflush(stdout);
    return event_base_dispatch(serving->loop) >= 0 ||
           error_set(err, ERROR_IO, "the event loop failed");
}

static bool serve_main(int argc, char **argv, struct error *err)
{
    static const struct usage usage = {"shimmer serve", "MODEL",
                                       "Serves the model to OpenAI, Anthropic and MCP clients."};
    const char *key = getenv("SHIMMER_API_KEY");
    struct serve_options options = {
        .port = 8080,
        .guards = {.api_key = key && *key ? key : NULL, .host = "127.0.0.1"},
        .scheduler = {.parallel = 4, .queue = 64, .memory_bytes = -1, .disk_bytes = -1},
        .runner = runner_defaults,
    };
    const struct option_group groups[] = {{specs, &options}, {runner_specs, &options.runner}, {0}};
    const char *model;
    enum options_result parsed = options_parse(&usage, groups, argc, argv, &model, err);
    if (parsed != OPTIONS_RUN)
        return parsed == OPTIONS_DONE;

    struct serving serving = {.listener.fd = -1};
    bool ok = options.mcp ? open_service(&serving, model, &options, err) &&
                                mcp_serve_stdio(serving.service, err)
                          : serve_http(&serving, model, &options, err);
    unwatch_signals(&serving);
    /* The service goes first, so that those whom it was answering are told why it stopped. */
    if (serving.service)
        service_close(serving.service);
    http_server_close(&serving.server);
    listener_close(&serving.listener);
    if (serving.loop)
        event_base_free(serving.loop);
    return ok;
}

const struct command serve_command = {"serve", "serve a model to OpenAI, Anthropic and MCP clients",
                                      serve_main};
