#include "coordinator/cluster/links.h"

#include "proto/pair.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CONNECT_WAIT_MS 100
#define CONNECT_WAITS 30
#define PING_PERIOD_S 0.25
/* A worker answers pings between turns of a tenth of a second, so this much silence is a fault.
 * A slow link earns more time for the bytes that it has to carry first. */
#define SILENCE_S 5.0
#define SLOWEST_LINK_BYTES_PER_S 500e3
/* A worker that answers pings and gets nowhere has a hung drive. */
#define STUCK_S 30.0

static bool connect_link(struct links *links, size_t index, struct endpoint endpoints[MAX_WORKERS],
                         struct error *err)
{
    struct link *link = &links->items[index];
    if (!address_resolve(link->address, false, &endpoints[index], err))
        return false;
    for (size_t i = 0; i < index; i++)
        if (strcmp(endpoints[i].text, endpoints[index].text) == 0)
            return error_set(err, ERROR_USAGE, "the worker %s is listed twice", link->address);
    link->socket = socket_connect(links->context, &endpoints[index], err);
    return link->socket != NULL;
}

struct links *links_open(const struct roster *addresses, size_t n_optional, struct error *err)
{
    struct links *links = calloc(1, sizeof *links);
    if (!links) {
        error_no_memory(err, "the list of workers");
        return NULL;
    }
    links->next_id = 1;
    links->count = addresses->count;
    for (size_t i = 0; i < links->count; i++)
        links->items[i].pair_end = -1;
    links->context = context_new(err);
    struct endpoint endpoints[MAX_WORKERS] = {0};
    bool ok = links->context != NULL;
    for (size_t i = 0; ok && i < links->count; i++) {
        memcpy(links->items[i].address, addresses->names[i], WORKER_NAME_SIZE);
        ok = connect_link(links, i, endpoints, err) || i + n_optional >= links->count;
    }
    if (!ok) {
        links_close(links);
        return NULL;
    }
    return links;
}

void links_close(struct links *links)
{
    if (!links)
        return;
    for (size_t i = 0; i < links->count; i++) {
        socket_close(links->items[i].socket);
        if (links->items[i].pair_end >= 0)
            close(links->items[i].pair_end);
    }
    context_free(links->context);
    free(links);
}

void links_use_pair(struct links *links, size_t worker, int end)
{
    struct link *link = &links->items[worker];
    socket_close(link->socket);
    link->socket = NULL;
    link->pair_end = end;
}

static zmq_pollitem_t poll_item(const struct link *link, short events)
{
    return (zmq_pollitem_t){.socket = link->socket, .fd = link->pair_end, .events = events};
}

static struct message *receive(struct link *link)
{
    return link->pair_end >= 0
               ? pair_receive(link->pair_end, &wire__reply__descriptor, &link->pair_closed)
               : socket_receive(link->socket, false, &wire__reply__descriptor);
}

static bool refuse_closed(const struct link *link, struct error *err)
{
    return error_set(err, ERROR_NETWORK,
                     "worker %s closed the connection; see its log, and start it again",
                     link->address);
}

static bool try_send(struct links *links, struct link *link, Wire__Request *request,
                     const void *payload, size_t payload_size)
{
    request->version = PROTOCOL_VERSION;
    request->id = links->next_id++;
    if (link->pair_end >= 0
            ? !pair_send(link->pair_end, &request->base, payload, payload_size)
            : !socket_send(link->socket, NULL, &request->base, payload, payload_size))
        return false;
    link->bytes_sent += wire__request__get_packed_size(request) + payload_size;
    return true;
}

bool links_ask(struct links *links, size_t worker, Wire__Request *request, const void *payload,
               size_t payload_size, struct error *err)
{
    struct link *link = &links->items[worker];
    /* All connect at once, so several that are down cost no more waiting than one. Time is counted
     * in waits, since a pause of this whole machine says nothing about a worker. */
    size_t own_waits = 0, *n_waits = link->last_request_id ? &own_waits : &links->n_connect_waits;
    bool has_route = link->socket || link->pair_end >= 0;
    while (!has_route || !try_send(links, link, request, payload, payload_size)) {
        if (link->pair_end >= 0 && errno != EAGAIN)
            return errno == EPIPE || errno == ECONNRESET
                       ? refuse_closed(link, err)
                       : error_errno(err, errno, "worker %s cannot be sent to", link->address);
        if (!has_route || ++*n_waits > CONNECT_WAITS)
            return error_set(err, ERROR_NETWORK,
                             "worker %s cannot be reached; check that shimmer-worker runs there, "
                             "and that its --listen address is this one",
                             link->address);
        zmq_pollitem_t writable = poll_item(link, ZMQ_POLLOUT);
        zmq_poll(&writable, 1, CONNECT_WAIT_MS);
    }
    if (link->n_awaited++ == 0) {
        link->heard_s = link->pinged_s = link->progressed_s = clock_now_s();
        link->awaited_bytes = 0;
    }
    link->awaited_bytes += payload_size;
    link->last_request_id = request->id;
    return true;
}

void links_tell(struct links *links, size_t worker, Wire__Request *request)
{
    try_send(links, &links->items[worker], request, NULL, 0);
}

bool links_are_awaited(const struct links *links)
{
    for (size_t i = 0; i < links->count; i++)
        if (links->items[i].n_awaited > 0)
            return true;
    return false;
}

void links_abandon(struct links *links)
{
    links->oldest_wanted_id = links->next_id;
    for (size_t i = 0; i < links->count; i++)
        links->items[i].n_awaited = 0;
}

bool links_refuse_reply(const struct links *links, size_t worker, struct error *err)
{
    return error_set(err, ERROR_INVALID,
                     "worker %s sent a malformed reply; check that it is a shimmer-worker of this "
                     "release",
                     links->items[worker].address);
}

static double silence_limit_s(const struct links *links)
{
    size_t bytes_in_flight = 0;
    for (size_t i = 0; i < links->count; i++)
        bytes_in_flight += links->items[i].n_awaited ? links->items[i].awaited_bytes : 0;
    return fmin(SILENCE_S + (double)bytes_in_flight / SLOWEST_LINK_BYTES_PER_S, STUCK_S);
}

static bool check_health(struct links *links, struct link *link, struct error *err)
{
    if (link->pair_closed)
        return refuse_closed(link, err);
    double now = clock_now_s();
    if (now - link->heard_s < PING_PERIOD_S)
        return true;
    /* One ping at a time: more would only fill the queue of a worker that is stopped. */
    bool answered = link->heard_s >= link->pinged_s;
    if (!answered && now - link->pinged_s > silence_limit_s(links))
        return error_set(err, ERROR_NETWORK,
                         "worker %s has been silent for %.0f s; check its machine and the network",
                         link->address, now - link->heard_s);
    Wire__Ping ping = WIRE__PING__INIT;
    Wire__Request request = REQUEST_WITH(PING, ping, &ping);
    zmq_pollitem_t writable = poll_item(link, ZMQ_POLLOUT);
    if (answered ? !try_send(links, link, &request, NULL, 0) : zmq_poll(&writable, 1, 0) == 0)
        return refuse_closed(link, err);
    if (answered)
        link->pinged_s = now;
    return true;
}

enum verdict {
    REPLY_WANTED,
    REPLY_CONSUMED,
    REPLY_BAD,
};

static enum verdict judge_pong(struct link *link, const Wire__Reply *reply, struct error *err)
{
    if (reply->pong->progress != link->progress)
        link->progressed_s = link->heard_s;
    link->progress = reply->pong->progress;
    /* Replies keep their order, so whatever was asked before this ping is lost. */
    if (!reply->pong->owes_reply && reply->id > link->last_request_id)
        error_set(err, ERROR_NETWORK, "worker %s lost a request; it may have restarted",
                  link->address);
    /* By the time of the ping: its answer may have lain here while this program was busy. */
    else if (link->pinged_s - link->progressed_s > STUCK_S)
        error_set(err, ERROR_IO, "worker %s has made no progress for %.0f s; check its drive",
                  link->address, link->pinged_s - link->progressed_s);
    else
        return REPLY_CONSUMED;
    link->n_awaited = 0;
    return REPLY_BAD;
}

static enum verdict judge(struct links *links, size_t worker, const struct message *message,
                          Wire__Reply__BodyCase expected, struct error *err)
{
    struct link *link = &links->items[worker];
    const Wire__Reply *reply = reply_of(message);
    link->heard_s = clock_now_s();
    if (reply) {
        link->bytes_received += wire__reply__get_packed_size(reply) + message->payload_size;
        if (reply->id != 0 && reply->id < links->oldest_wanted_id)
            return REPLY_CONSUMED;
        if (reply->body_case == WIRE__REPLY__BODY_PONG)
            return judge_pong(link, reply, err);
    }
    link->awaited_bytes -= link->awaited_bytes / link->n_awaited--;
    link->progressed_s = link->heard_s;
    if (reply && reply->body_case == WIRE__REPLY__BODY_FAILURE) {
        /* A worker's complaint is never this program's usage error. */
        uint32_t kind = reply->failure->kind;
        error_set(err, kind > ERROR_USAGE && kind <= ERROR_NETWORK ? kind : ERROR_INVALID,
                  "worker %s: %s", link->address, reply->failure->message);
        return REPLY_BAD;
    }
    if (reply && reply->version == PROTOCOL_VERSION &&
        (expected == ANY_REPLY || reply->body_case == expected))
        return REPLY_WANTED;
    links_refuse_reply(links, worker, err);
    return REPLY_BAD;
}

struct message *links_await(struct links *links, Wire__Reply__BodyCase expected, size_t *worker,
                            struct error *err)
{
    for (;;) {
        zmq_pollitem_t events[MAX_WORKERS];
        int n_events = 0;
        for (*worker = 0; *worker < links->count; ++*worker) {
            struct link *link = &links->items[*worker];
            if (link->n_awaited == 0)
                continue;
            struct message *message = receive(link);
            enum verdict verdict =
                message ? judge(links, *worker, message, expected, err) : REPLY_CONSUMED;
            if (verdict == REPLY_WANTED)
                return message;
            message_free(message);
            if (verdict == REPLY_BAD)
                return NULL;
            if (!check_health(links, link, err)) {
                link->n_awaited = 0;
                return NULL;
            }
            events[n_events++] = poll_item(link, ZMQ_POLLIN);
        }
        double before = clock_now_s();
        zmq_poll(events, n_events, (long)(PING_PERIOD_S * 1000 / 2));
        /* If this process was itself stopped, the workers are not to blame for the gap. */
        double overslept = clock_now_s() - before - PING_PERIOD_S;
        for (size_t i = 0; overslept > 0 && i < links->count; i++) {
            links->items[i].heard_s += overslept;
            links->items[i].pinged_s += overslept;
            links->items[i].progressed_s += overslept;
        }
    }
}

bool links_await_all(struct links *links, Wire__Reply__BodyCase expected, struct error *err)
{
    while (links_are_awaited(links)) {
        size_t worker;
        struct message *message = links_await(links, expected, &worker, err);
        if (!message)
            return false;
        message_free(message);
    }
    return true;
}
