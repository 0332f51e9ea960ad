#include "coordinator/cluster/links.h"

#include "coordinator/cluster/keyring.h"
#include "coordinator/cluster/knock.h"
#include "proto/pair.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CONNECT_WAIT_MS 100
#define CONNECT_WAITS 30
#define WAITS_BEFORE_KNOCKING 3
#define REDIAL_S 5.0

static bool dial(struct links *links, struct link *link, struct error *err)
{
    socket_close(link->socket);
    socket_close(link->pulse);
    link->dialled_s = clock_now_s();
    link->socket = socket_connect(links->context, &link->endpoint, link->key, err);
    link->pulse =
        link->socket ? socket_connect(links->context, &link->endpoint, link->key, err) : NULL;
    return link->pulse != NULL;
}

static bool connect_link(struct links *links, size_t index, struct error *err)
{
    struct link *link = &links->items[index];
    struct endpoint endpoint = {0};
    if (is_lost_worker(link->address))
        return true;
    if (!address_resolve(link->address, false, &endpoint, err))
        return false;
    for (size_t i = 0; i < index; i++)
        if (strcmp(links->items[i].endpoint.text, endpoint.text) == 0)
            return error_set(err, ERROR_USAGE, "the worker %s is listed twice", link->address);
    link->endpoint = endpoint;
    return dial(links, link, err);
}

static struct links *links_new(size_t count, struct error *err)
{
    struct links *links = calloc(1, sizeof *links);
    if (!links) {
        error_no_memory(err, "the list of workers");
        return NULL;
    }
    links->next_id = 1;
    links->count = count;
    for (size_t i = 0; i < count; i++)
        links->items[i].pair_end = -1;
    links->context = context_new(err);
    if (links->context)
        return links;
    free(links);
    return NULL;
}

struct links *links_open(const struct roster *addresses, size_t n_optional, struct error *err)
{
    struct links *links = links_new(addresses->count, err);
    for (size_t i = 0; links && i < links->count; i++) {
        struct link *link = &links->items[i];
        memcpy(link->address, addresses->names[i], WORKER_NAME_SIZE);
        link->id = addresses->ids[i];
        link->key = addresses->is_own[i] ? keyring_local(err) : NULL;
        bool ok = addresses->is_own[i] ? link->key != NULL : keyring_cluster(&link->key, err);
        if (!ok || (!connect_link(links, i, err) && i + n_optional < links->count)) {
            links_close(links);
            return NULL;
        }
    }
    return links;
}

/* If no socket can be made, the worker is just not reached until the next time. */
static void redial(struct links *links, size_t worker)
{
    struct link *link = &links->items[worker];
    struct error ignored;
    if (*link->endpoint.text)
        dial(links, link, &ignored);
    link->n_redials++;
    link->was_silent = false;
    link->last_request_id = link->vitals.ping_id = link->vitals.pulse_id = 0;
    links->n_connect_waits = 0;
}

static void copy_link(struct links *twin, const struct links *original, size_t worker)
{
    struct link *link = &twin->items[worker];
    const struct link *model = &original->items[worker];
    memcpy(link->address, model->address, WORKER_NAME_SIZE);
    link->endpoint = model->endpoint;
    link->key = model->key;
    redial(twin, worker);
    link->n_redials = model->n_redials;
}

struct links *links_open_twin(const struct links *original, struct error *err)
{
    struct links *twin = links_new(original->count, err);
    for (size_t i = 0; twin && i < twin->count; i++)
        copy_link(twin, original, i);
    return twin;
}

void links_follow(struct links *twin, const struct links *original, size_t worker)
{
    const struct link *link = &twin->items[worker];
    if (link->was_silent || link->n_redials != original->items[worker].n_redials)
        copy_link(twin, original, worker);
}

void links_redial_if_stale(struct links *links, size_t worker)
{
    const struct link *link = &links->items[worker];
    if (clock_now_s() - link->dialled_s > REDIAL_S && !links_can_send(links, worker))
        links_redial(links, worker);
}

void links_redial(struct links *links, size_t worker)
{
    if (links->items[worker].pair_end < 0)
        redial(links, worker);
}

void links_readdress(struct links *links, size_t worker, const char *address)
{
    struct link *link = &links->items[worker];
    struct error ignored;
    if (!address_resolve(address, false, &link->endpoint, &ignored))
        return;
    snprintf(link->address, sizeof link->address, "%s", address);
    redial(links, worker);
}

void links_close(struct links *links)
{
    if (!links)
        return;
    for (size_t i = 0; i < links->count; i++) {
        socket_close(links->items[i].socket);
        socket_close(links->items[i].pulse);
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
    socket_close(link->pulse);
    link->socket = link->pulse = NULL;
    if (link->pair_end >= 0)
        close(link->pair_end);
    link->pair_end = end;
    link->pair_closed = false;
}

static zmq_pollitem_t poll_item(const struct link *link, short events)
{
    return (zmq_pollitem_t){.socket = link->socket, .fd = link->pair_end, .events = events};
}

static bool has_route(const struct link *link)
{
    return link->socket || (link->pair_end >= 0 && !link->pair_closed);
}

static bool is_expendable(const struct links *links, size_t worker)
{
    return links->expendable && links->expendable[worker];
}

struct message *links_take(struct links *links, size_t worker)
{
    struct link *link = &links->items[worker];
    if (!has_route(link))
        return NULL;
    return link->socket
               ? socket_receive(link->socket, false, &wire__reply__descriptor)
               : pair_receive(link->pair_end, &wire__reply__descriptor, &link->pair_closed);
}

bool links_can_send(const struct links *links, size_t worker)
{
    zmq_pollitem_t writable = poll_item(&links->items[worker], ZMQ_POLLOUT);
    return has_route(&links->items[worker]) && zmq_poll(&writable, 1, 0) != 0;
}

bool links_wait(const struct links *links, const bool *wanted, const bool *asked, long timeout_ms)
{
    zmq_pollitem_t events[MAX_WORKERS];
    int n_events = 0;
    for (size_t i = 0; i < links->count; i++)
        if (wanted[i] && has_route(&links->items[i]))
            events[n_events++] = poll_item(&links->items[i], asked[i] ? ZMQ_POLLIN : ZMQ_POLLOUT);
    return zmq_poll(events, n_events, timeout_ms) > 0;
}

bool links_refuse_reply(struct links *links, size_t worker, struct error *err)
{
    links->refusal = (struct refusal){0};
    return error_set(err, ERROR_INVALID,
                     "worker %s sent a malformed reply; check that it is a shimmer-worker of this "
                     "release",
                     links->items[worker].address);
}

bool links_blame_key(const struct links *links, size_t worker, struct error *err)
{
    const struct link *link = &links->items[worker];
    return link->socket &&
           knock_blames_key(links->context, &link->endpoint, link->key, link->address, err);
}

bool links_refuse_absence(const struct links *links, size_t worker, struct error *err)
{
    if (links->items[worker].pair_closed)
        return links_refuse_closed(links, worker, err);
    if (links_blame_key(links, worker, err))
        return false;
    if (links->items[worker].id)
        return error_set(err, ERROR_NETWORK,
                         "worker %s cannot be reached; check that shimmer-worker runs on its "
                         "machine, with --announce",
                         links->items[worker].address);
    return error_set(err, ERROR_NETWORK,
                     "worker %s cannot be reached; check that shimmer-worker runs there, and that "
                     "its --listen address is this one",
                     links->items[worker].address);
}

bool links_refuse_closed(const struct links *links, size_t worker, struct error *err)
{
    const struct link *link = &links->items[worker];
    return error_set(err, ERROR_NETWORK, "worker %s closed the connection; %s", link->address,
                     link->pair_end >= 0 ? "it is a local one, so if memory ran out, lower --cache"
                                         : "see its log, and start it again");
}

bool links_refuse_silence(const struct links *links, size_t worker, double seconds,
                          struct error *err)
{
    return error_set(err, ERROR_NETWORK,
                     "worker %s has been silent for %.0f s; check its machine and the network",
                     links->items[worker].address, seconds);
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
    size_t n_tries = 0;
    while (!has_route(link) || !try_send(links, link, request, payload, payload_size)) {
        link->pair_closed |= link->pair_end >= 0 && (errno == EPIPE || errno == ECONNRESET);
        if (link->pair_end >= 0 && !link->pair_closed && errno != EAGAIN)
            return error_errno(err, errno, "worker %s cannot be sent to", link->address);
        if (link->last_request_id && link->socket && is_expendable(links, worker))
            return links_refuse_closed(links, worker, err);
        if (!has_route(link) || ++*n_waits > CONNECT_WAITS)
            return links_refuse_absence(links, worker, err);
        if (++n_tries == WAITS_BEFORE_KNOCKING && links_blame_key(links, worker, err))
            return false;
        zmq_pollitem_t writable = poll_item(link, ZMQ_POLLOUT);
        zmq_poll(&writable, 1, CONNECT_WAIT_MS);
    }
    if (link->n_awaited++ == 0) {
        vitals_begin(&link->vitals, clock_now_s());
        link->awaited_bytes = 0;
    }
    link->awaited_bytes += payload_size;
    link->last_request_id = request->id;
    return true;
}

bool links_tell(struct links *links, size_t worker, Wire__Request *request)
{
    struct link *link = &links->items[worker];
    if (!has_route(link) || !try_send(links, link, request, NULL, 0))
        return false;
    link->last_request_id = link->last_request_id ? link->last_request_id : request->id;
    return true;
}

bool links_are_awaited(const struct links *links)
{
    for (size_t i = 0; i < links->count; i++)
        if (links->items[i].n_awaited > 0)
            return true;
    return false;
}

void links_abandon_one(struct links *links, size_t worker)
{
    links->items[worker].oldest_wanted_id = links->next_id;
    links->items[worker].n_awaited = 0;
}

void links_abandon(struct links *links)
{
    for (size_t i = 0; i < links->count; i++)
        links_abandon_one(links, i);
}

bool links_check_reply(struct links *links, size_t worker, const struct message *message,
                       Wire__Reply__BodyCase expected, struct error *err)
{
    const Wire__Reply *reply = reply_of(message);
    if (reply && reply->body_case == WIRE__REPLY__BODY_FAILURE) {
        const Wire__Failure *failure = reply->failure;
        links->refusal = (struct refusal){reply->id, failure->has_expert, failure->expert};
        /* A worker's complaint is never this program's usage error. */
        uint32_t kind = failure->kind;
        return error_set(err, kind > ERROR_USAGE && kind <= ERROR_NETWORK ? kind : ERROR_INVALID,
                         "worker %s: %s", links->items[worker].address, failure->message);
    }
    return (reply && reply->version == PROTOCOL_VERSION &&
            (expected == ANY_REPLY || reply->body_case == expected)) ||
           links_refuse_reply(links, worker, err);
}

static void hear_pulses(struct link *link)
{
    for (struct message *message;
         link->pulse && (message = socket_receive(link->pulse, false, &wire__reply__descriptor));) {
        const Wire__Reply *reply = reply_of(message);
        if (reply && reply->body_case == WIRE__REPLY__BODY_PONG &&
            reply->id == link->vitals.pulse_id)
            vitals_hear_pong(&link->vitals, reply->id, reply->pong->progress, clock_now_s());
        message_free(message);
    }
}

/* One ping at a time on each connection: more would only fill the queue of a stopped worker. */
static bool send_pings(struct links *links, size_t worker, double now_s)
{
    struct link *link = &links->items[worker];
    Wire__Ping ping = WIRE__PING__INIT;
    Wire__Request request = REQUEST_WITH(PING, ping, &ping);
    if (link->vitals.ping_id ? !links_can_send(links, worker)
                             : !try_send(links, link, &request, NULL, 0))
        return false;
    link->vitals.ping_id = link->vitals.ping_id ? link->vitals.ping_id : request.id;
    request.version = PROTOCOL_VERSION;
    request.id = links->next_id++;
    if (link->pulse && !link->vitals.pulse_id &&
        socket_send(link->pulse, NULL, &request.base, NULL, 0))
        link->vitals.pulse_id = request.id;
    link->vitals.pinged_s = now_s;
    return true;
}

static bool check_health(struct links *links, size_t worker, struct error *err)
{
    struct link *link = &links->items[worker];
    struct vitals *vitals = &link->vitals;
    if (link->pair_closed)
        return links_refuse_closed(links, worker, err);
    if (vitals->pulse_id)
        hear_pulses(link);
    double now_s = clock_now_s();
    size_t bytes_in_flight = 0;
    for (size_t i = 0; i < links->count; i++)
        bytes_in_flight += links->items[i].n_awaited ? links->items[i].awaited_bytes : 0;
    switch (vitals_judge(vitals, is_expendable(links, worker), bytes_in_flight, now_s)) {
    case VITALS_SILENT:
        link->was_silent = true;
        return links_refuse_silence(links, worker, now_s - vitals->heard_s, err);
    case VITALS_STUCK:
        link->was_silent = vitals->ping_id && vitals->ordered_s < vitals->heard_s - LINK_SILENCE_S;
        return error_set(err, ERROR_IO,
                         "worker %s has made no progress for %.0f s; check its drive",
                         link->address, now_s - vitals->progressed_s);
    case VITALS_PING:
        return send_pings(links, worker, now_s) || links_refuse_closed(links, worker, err);
    case VITALS_FINE:
        break;
    }
    return true;
}

enum verdict {
    REPLY_WANTED,
    REPLY_CONSUMED,
    REPLY_BAD,
};

static enum verdict judge(struct links *links, size_t worker, const struct message *message,
                          Wire__Reply__BodyCase expected, struct error *err)
{
    struct link *link = &links->items[worker];
    const Wire__Reply *reply = reply_of(message);
    double now_s = clock_now_s();
    if (reply)
        link->bytes_received += wire__reply__get_packed_size(reply) + message->payload_size;
    if (reply && reply->id != 0 && reply->id < link->oldest_wanted_id) {
        vitals_hear_reply(&link->vitals, now_s);
        return REPLY_CONSUMED;
    }
    if (reply && reply->body_case == WIRE__REPLY__BODY_PONG) {
        vitals_hear_pong(&link->vitals, reply->id, reply->pong->progress, now_s);
        /* Replies keep their order, so whatever was asked before this ping is lost. */
        if (reply->pong->owes_reply || reply->id < link->last_request_id)
            return REPLY_CONSUMED;
        error_set(err, ERROR_NETWORK, "worker %s lost a request; it may have restarted",
                  link->address);
        link->n_awaited = 0;
        return REPLY_BAD;
    }
    link->awaited_bytes -= link->awaited_bytes / link->n_awaited--;
    vitals_hear_reply(&link->vitals, now_s);
    return links_check_reply(links, worker, message, expected, err) ? REPLY_WANTED : REPLY_BAD;
}

struct message *links_await(struct links *links, Wire__Reply__BodyCase expected, size_t *worker,
                            struct error *err)
{
    links->refusal = (struct refusal){0};
    for (;;) {
        zmq_pollitem_t events[2 * MAX_WORKERS];
        int n_events = 0;
        for (*worker = 0; *worker < links->count; ++*worker) {
            struct link *link = &links->items[*worker];
            if (link->n_awaited == 0)
                continue;
            struct message *message = links_take(links, *worker);
            enum verdict verdict =
                message ? judge(links, *worker, message, expected, err) : REPLY_CONSUMED;
            if (verdict == REPLY_WANTED)
                return message;
            message_free(message);
            if (verdict == REPLY_BAD)
                return NULL;
            /* Only once all that has come is read. */
            if (!message && !check_health(links, *worker, err)) {
                link->n_awaited = 0;
                return NULL;
            }
            events[n_events++] = poll_item(link, ZMQ_POLLIN);
            if (link->vitals.pulse_id && !message)
                events[n_events++] = (zmq_pollitem_t){.socket = link->pulse, .events = ZMQ_POLLIN};
        }
        double before = clock_now_s();
        zmq_poll(events, n_events, (long)(VITALS_PERIOD_S * 1000 / 2));
        /* If this process was itself stopped, the workers are not to blame for the gap. */
        double overslept = clock_now_s() - before - VITALS_PERIOD_S;
        for (size_t i = 0; overslept > 0 && i < links->count; i++)
            vitals_excuse(&links->items[i].vitals, overslept);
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
