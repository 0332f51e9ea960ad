#include "coordinator/api/connections.h"

#include "engine/base/buffer.h"
#include "engine/base/log.h"

#include <errno.h>
#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/event.h>
#include <event2/http.h>
#include <event2/listener.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <sys/queue.h>

#define SWEEP_US 250000
/* A request gets a second more for each of these that has arrived. */
#define SLOWEST_BYTES_PER_S (16 * KIB)
/* Requests up to this size are let in however many large ones are held. */
#define SMALL_REQUEST_BYTES (256 * KIB)
/* While others wait for a place, an idle connection keeps its own no longer than this. */
#define CROWDED_IDLE_S 1.0
#define LINGER_S 5.0
#define FAREWELL_S 2.0

const struct connection_limits default_connection_limits = {
    .max_connections = 1024,
    .body_bytes = 64 * MIB,
    .received_bytes = 512 * MIB,
    .unsent_bytes = 16 * MIB,
    /* Longer than clients keep an idle connection, so that they are the ones to close it. */
    .idle_s = 120,
    .request_s = 30,
    .stall_s = 60,
    .quiet_s = 10,
};

enum stage {
    STAGE_NEW, /* evhttp has yet to build its connection around the socket */
    STAGE_IDLE,
    STAGE_RECEIVING,
    STAGE_ANSWERING,
    STAGE_SENDING,
    /* Refused and closed for writing. Its input is still discarded for a while, since a close with
     * unread input resets the connection, and the client would never see why. */
    STAGE_LINGERING,
};

struct connection {
    LIST_ENTRY(connection) link;
    struct connections *all;
    struct bufferevent *socket; /* we hold a reference, which keeps the descriptor open */
    struct evhttp_connection *http;
    struct evhttp_request *request; /* while answering */
    struct answerer answerer;
    struct event *attend; /* for what cannot be done from inside a callback */
    struct event *discard;
    enum stage stage;
    double stage_began_s, output_moved_s;
    size_t received_bytes; /* since its latest reply */
    bool dropped, refused;
};

struct connections {
    struct event_base *loop;
    struct connection_limits limits;
    struct evhttp *http;
    struct evconnlistener *listener;
    struct event *sweep;
    LIST_HEAD(, connection) list;
    size_t count, received_bytes;
    request_handler *handle;
    void *context;
    bool closing;
};

static void enter(struct connection *connection, enum stage stage)
{
    connection->stage = stage;
    connection->stage_began_s = connection->output_moved_s = clock_now_s();
}

static void set_received(struct connection *connection, size_t bytes)
{
    connection->all->received_bytes += bytes - connection->received_bytes;
    connection->received_bytes = bytes;
}

static size_t unsent_bytes(const struct connection *connection)
{
    return evbuffer_get_length(bufferevent_get_output(connection->socket));
}

static bool is_full(const struct connections *all)
{
    return all->count >= all->limits.max_connections;
}

/* While it is off, new clients wait in the kernel's backlog. */
static void regulate_listener(struct connections *all)
{
    if (!all->listener)
        return;
    if (all->closing || is_full(all))
        evconnlistener_disable(all->listener);
    else
        evconnlistener_enable(all->listener);
}

static void release(struct connection *connection)
{
    struct connections *all = connection->all;
    LIST_REMOVE(connection, link);
    all->count--;
    if (connection->discard)
        event_free(connection->discard);
    event_free(connection->attend);
    bufferevent_decref(connection->socket);
    free(connection);
    regulate_listener(all);
}

static void discard_input(evutil_socket_t fd, short what, void *context)
{
    (void)what;
    char bytes[64 * KIB];
    ssize_t size = recv(fd, bytes, sizeof bytes, MSG_DONTWAIT);
    if (size == 0 || (size < 0 && errno != EAGAIN && errno != EINTR))
        release(context);
}

/* The shape suits OpenAI's clients and Anthropic's alike, since the path is not known here. */
static void refuse(struct connection *connection, int status)
{
    struct buffer body = {0}, reply = {0};
    buffer_printf(&body, "{\"type\":\"error\",\"error\":{\"type\":\"%s\",\"message\":\"",
                  status == 413   ? "request_too_large"
                  : status == 503 ? "overloaded_error"
                                  : "invalid_request_error");
    if (status == 413)
        buffer_printf(&body, "the body is over the limit of %zu MiB, or its chunks are malformed",
                      connection->all->limits.body_bytes / MIB);
    else if (status == 408)
        buffer_append_text(&body, "the request arrived too slowly; send it again");
    else if (status == 503)
        buffer_append_text(&body, "too many large requests are under way; try again shortly");
    else
        buffer_printf(&body, "the request is not valid HTTP/1.1, or its headers are over %zu KiB",
                      HTTP_HEADER_BYTES / KIB);
    buffer_append_text(&body, "\",\"param\":null,\"code\":null}}");
    buffer_printf(&reply,
                  "HTTP/1.1 %d Refused\r\nContent-Type: application/json\r\n"
                  "Content-Length: %zu\r\nConnection: close\r\n\r\n%s",
                  status, body.size, buffer_text(&body));
    connection->refused = !body.failed && !reply.failed &&
                          send(bufferevent_getfd(connection->socket), reply.data, reply.size,
                               MSG_DONTWAIT | MSG_NOSIGNAL) > 0;
    buffer_free(&body);
    buffer_free(&reply);
    evhttp_connection_free(connection->http);
}

/* The status with which to refuse a connection for what it has sent, or 0. */
static int excess_status(const struct connection *connection)
{
    const struct connections *all = connection->all;
    /* evhttp bounds the body, but neither the framing of chunks nor what follows a request. */
    if (connection->received_bytes > 2 * all->limits.body_bytes + HTTP_HEADER_BYTES)
        return 413;
    bool crowded = all->received_bytes > all->limits.received_bytes;
    return crowded && connection->received_bytes > SMALL_REQUEST_BYTES ? 503 : 0;
}

static void on_input(struct evbuffer *input, const struct evbuffer_cb_info *change, void *context)
{
    (void)input;
    struct connection *connection = context;
    if (change->n_added == 0)
        return;
    if (connection->stage == STAGE_IDLE)
        enter(connection, STAGE_RECEIVING);
    set_received(connection, connection->received_bytes + change->n_added);
    if (excess_status(connection)) {
        connection->dropped |= connection->stage != STAGE_RECEIVING;
        event_active(connection->attend, 0, 0);
    }
}

static void on_output(struct evbuffer *output, const struct evbuffer_cb_info *change, void *context)
{
    (void)output;
    struct connection *connection = context;
    if (change->n_deleted > 0 || change->orig_size == 0)
        connection->output_moved_s = clock_now_s();
    if (change->n_added > 0 && connection->stage == STAGE_RECEIVING)
        event_active(connection->attend, 0, 0);
}

/* evhttp answers what it cannot parse with a page of HTML, and has no hook for that. This finds
 * such a page before it is sent, and returns its status; or 0. */
static int own_page_status(const struct connection *connection)
{
    static const char start[] = "HTTP/1.1 ";
    struct evbuffer_iovec first;
    if (evbuffer_peek(bufferevent_get_output(connection->socket), -1, NULL, &first, 1) < 1 ||
        first.iov_len < strlen(start) + 4)
        return 0;
    long status = strtol((const char *)first.iov_base + strlen(start), NULL, 10);
    return status < 400 ? 0 : status == 413 ? 413 : 400;
}

static void on_close(struct evhttp_connection *http, void *context)
{
    (void)http;
    struct connection *connection = context;
    struct bufferevent *socket = connection->socket;
    bufferevent_disable(socket, EV_READ | EV_WRITE);
    evbuffer_remove_cb(bufferevent_get_input(socket), on_input, connection);
    evbuffer_remove_cb(bufferevent_get_output(socket), on_output, connection);
    evbuffer_drain(bufferevent_get_input(socket), SIZE_MAX);
    set_received(connection, 0);
    event_del(connection->attend);
    connection->http = NULL;
    if (connection->answerer.left)
        connection->answerer.left(connection->answerer.context);
    /* When it is the client that closes, evhttp leaves an unanswered request to us. */
    if (connection->request && !evhttp_request_get_connection(connection->request))
        evhttp_request_free(connection->request);

    if (connection->refused)
        connection->discard = event_new(connection->all->loop, bufferevent_getfd(socket),
                                        EV_READ | EV_PERSIST, discard_input, connection);
    if (connection->discard && event_add(connection->discard, NULL) == 0)
        enter(connection, STAGE_LINGERING);
    else
        release(connection);
}

/* libevent 2.1 announces no new connection, but makes it the argument of its socket's callbacks. */
static void adopt(struct connection *connection)
{
    void *http = NULL;
    bufferevent_getcb(connection->socket, NULL, NULL, NULL, &http);
    if (!http) {
        release(connection);
        return;
    }
    connection->http = http;
    evhttp_connection_set_closecb(http, on_close, connection);
    bufferevent_set_timeouts(connection->socket, NULL, NULL);
    int fd = bufferevent_getfd(connection->socket), on = 1;
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &on, sizeof on);
    enter(connection, STAGE_IDLE);
    if (!evbuffer_add_cb(bufferevent_get_input(connection->socket), on_input, connection) ||
        !evbuffer_add_cb(bufferevent_get_output(connection->socket), on_output, connection))
        evhttp_connection_free(http);
}

static void attend(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct connection *connection = context;
    if (connection->stage == STAGE_NEW) {
        adopt(connection);
    } else if (connection->dropped) {
        evhttp_connection_free(connection->http);
    } else if (connection->stage == STAGE_RECEIVING) {
        int status = own_page_status(connection);
        status = status ? status : excess_status(connection);
        if (status)
            refuse(connection, status);
    }
}

static struct bufferevent *on_accept(struct event_base *loop, void *context)
{
    struct connections *all = context;
    struct connection *connection = calloc(1, sizeof *connection);
    struct event *event = connection ? event_new(loop, -1, 0, attend, connection) : NULL;
    struct bufferevent *socket =
        event ? bufferevent_socket_new(loop, -1, BEV_OPT_CLOSE_ON_FREE) : NULL;
    if (!socket) {
        if (event)
            event_free(event);
        free(connection);
        return NULL; /* evhttp then makes a socket of its own, whose requests get a 503. */
    }
    *connection = (struct connection){.all = all, .socket = socket, .attend = event};
    bufferevent_incref(socket);
    LIST_INSERT_HEAD(&all->list, connection, link);
    all->count++;
    regulate_listener(all);
    event_active(event, 0, 0);
    return socket;
}

/* Out of descriptors, the listener would stay readable and spin. The next sweep turns it on. */
static void on_accept_error(struct evconnlistener *listener, void *http)
{
    (void)http;
    static double warned_s = -1e9;
    if (clock_now_s() - warned_s > 60) {
        log_warning("cannot accept a connection, so clients wait: %s", strerror(errno));
        warned_s = clock_now_s();
    }
    evconnlistener_disable(listener);
}

static void on_sent(struct evhttp_request *request, void *context)
{
    (void)request;
    struct connection *connection = context;
    set_received(connection, evbuffer_get_length(bufferevent_get_input(connection->socket)));
    enter(connection, connection->received_bytes ? STAGE_RECEIVING : STAGE_IDLE);
}

static void on_request(struct evhttp_request *request, void *context)
{
    struct connections *all = context;
    struct connection *connection = LIST_FIRST(&all->list);
    while (connection && connection->http != evhttp_request_get_connection(request))
        connection = LIST_NEXT(connection, link);
    if (!connection) {
        evhttp_send_error(request, HTTP_SERVUNAVAIL, NULL);
        return;
    }
    enter(connection, STAGE_ANSWERING);
    connection->request = request;
    evhttp_request_set_on_complete_cb(request, on_sent, connection);
    /* evhttp stops reading until a reply begins, and would not see the client leave. Read on, with
     * its parser unhooked, as it does itself during a reply. EV_CLOSED would miss a reset. */
    bufferevent_data_cb on_written;
    bufferevent_event_cb on_event;
    bufferevent_getcb(connection->socket, NULL, &on_written, &on_event, NULL);
    bufferevent_setcb(connection->socket, NULL, on_written, on_event, connection->http);
    bufferevent_enable(connection->socket, EV_READ);
    all->handle(all->context, connection, request);
}

static void enforce_deadlines(struct connection *connection, double now_s)
{
    const struct connection_limits *limits = &connection->all->limits;
    double stage_s = now_s - connection->stage_began_s;
    double still_s = now_s - connection->output_moved_s;
    switch (connection->stage) {
    case STAGE_NEW:
        break;
    case STAGE_IDLE:
        if (stage_s > limits->idle_s || (is_full(connection->all) && stage_s > CROWDED_IDLE_S))
            evhttp_connection_free(connection->http);
        break;
    case STAGE_RECEIVING:
        if (stage_s > limits->request_s + (double)connection->received_bytes / SLOWEST_BYTES_PER_S)
            refuse(connection, 408);
        break;
    case STAGE_ANSWERING:
    case STAGE_SENDING:
        if (unsent_bytes(connection) > 0 && still_s > limits->stall_s)
            connection_drop(connection);
        else if (!unsent_bytes(connection) && still_s > limits->quiet_s &&
                 connection->answerer.quiet)
            connection->answerer.quiet(connection->answerer.context);
        break;
    case STAGE_LINGERING:
        if (stage_s > LINGER_S)
            release(connection);
        break;
    }
}

static void sweep(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct connections *all = context;
    double now_s = clock_now_s();
    for (struct connection *at = LIST_FIRST(&all->list), *next; at; at = next) {
        next = LIST_NEXT(at, link);
        enforce_deadlines(at, now_s);
    }
    regulate_listener(all);
}

struct connections *connections_open(struct event_base *loop, int listening_fd,
                                     const struct connection_limits *limits,
                                     request_handler *handle, void *context, struct error *err)
{
    struct connections *all = calloc(1, sizeof *all);
    if (!all) {
        error_no_memory(err, "the server");
        return NULL;
    }
    *all = (struct connections){loop, *limits, .handle = handle, .context = context};
    all->http = evhttp_new(loop);
    all->sweep = event_new(loop, -1, EV_PERSIST, sweep, all);
    all->listener = evconnlistener_new(loop, NULL, NULL, LEV_OPT_CLOSE_ON_EXEC, 0, listening_fd);
    if (!all->http || !all->sweep || !all->listener ||
        event_add(all->sweep, &(struct timeval){0, SWEEP_US}) != 0 ||
        !evhttp_bind_listener(all->http, all->listener)) {
        if (all->listener)
            evconnlistener_free(all->listener);
        connections_close(all);
        error_no_memory(err, "the server");
        return NULL;
    }
    evconnlistener_set_error_cb(all->listener, on_accept_error);
    evhttp_set_bevcb(all->http, on_accept, all);
    evhttp_set_gencb(all->http, on_request, all);
    evhttp_set_allowed_methods(all->http, UINT16_MAX);
    evhttp_set_default_content_type(all->http, NULL);
    evhttp_set_max_headers_size(all->http, HTTP_HEADER_BYTES);
    evhttp_set_max_body_size(all->http, (ev_ssize_t)limits->body_bytes);
    return all;
}

static bool has_work_left(const struct connections *all)
{
    for (struct connection *at = LIST_FIRST(&all->list); at; at = LIST_NEXT(at, link))
        if (at->stage == STAGE_SENDING || at->stage == STAGE_NEW)
            return true;
    return false;
}

void connections_close(struct connections *all)
{
    if (!all)
        return;
    all->closing = true;
    if (all->count > 0)
        regulate_listener(all);
    for (double end_s = clock_now_s() + FAREWELL_S; has_work_left(all) && clock_now_s() < end_s;)
        event_base_loop(all->loop, EVLOOP_ONCE);
    all->listener = NULL; /* evhttp frees it before the connections */
    if (all->http)
        evhttp_free(all->http);
    /* Those that are left were lingering. */
    for (struct connection *at = LIST_FIRST(&all->list), *next; at; at = next) {
        next = LIST_NEXT(at, link);
        release(at);
    }
    if (all->sweep)
        event_free(all->sweep);
    free(all);
}

void connection_set_answerer(struct connection *connection, struct answerer answerer)
{
    connection->answerer = answerer;
}

void connection_answered(struct connection *connection)
{
    connection->answerer = (struct answerer){0};
    connection->request = NULL;
    connection->stage = STAGE_SENDING;
}

bool connection_keeps_up(struct connection *connection)
{
    if (unsent_bytes(connection) > connection->all->limits.unsent_bytes)
        connection_drop(connection);
    return !connection->dropped;
}

void connection_drop(struct connection *connection)
{
    connection->dropped = true;
    event_active(connection->attend, 0, 0);
}
