#include "worker/server.h"

#include "engine/base/log.h"
#include "proto/pair.h"
#include "worker/job.h"
#include "worker/lookups.h"

#include <stdlib.h>
#include <string.h>

#define MAX_QUEUED 64
#define MESSAGES_PER_TURN 64
#define HOT_SET_PERIOD_S 60.0
#define IDLE_MS 1000

struct server {
    void *socket;
    int pair_end;
    struct catalog *catalog;
    struct clerk *clerk;
    struct prefetch *prefetch;
    struct job job;
    struct lookups *lookups;
    bool job_running; /* for the first of the queue */
    double job_began_s;
    size_t n_queued;
    struct message *queue[MAX_QUEUED];
    struct buffer payload;
    struct loader_counters reported;
    uint64_t n_turns_worked;
    double hot_set_due_s; /* 0 while there is nothing new to save */
};

static const Wire__Request *request_of(const struct message *message)
{
    return (const Wire__Request *)message->header;
}

static void send_reply(struct server *server, const struct message *message, Wire__Reply *reply,
                       const struct buffer *payload)
{
    reply->version = PROTOCOL_VERSION;
    reply->id = message->header ? request_of(message)->id : 0;
    const void *bytes = payload ? payload->data : NULL;
    size_t size = payload ? payload->size : 0;
    if (message->peer.size ? !socket_send(server->socket, &message->peer, &reply->base, bytes, size)
                           : !pair_send(server->pair_end, &reply->base, bytes, size))
        log_debug("a coordinator left before its reply");
}

static void send_failure(struct server *server, const struct message *message, struct error *err)
{
    log_line(err->kind == ERROR_IO ? LOG_WARNING : LOG_DEBUG, "a request failed: %s", err->message);
    Wire__Failure failure = WIRE__FAILURE__INIT;
    failure.kind = err->kind;
    failure.message = err->message;
    if (server->job_running && message == server->queue[0] && server->job.unreadable) {
        failure.has_expert = true;
        failure.expert = server->job.unreadable->expert;
    }
    Wire__Reply reply = REPLY_WITH(FAILURE, failure, &failure);
    send_reply(server, message, &reply, NULL);
}

static void send_sums(struct server *server)
{
    const struct job *job = &server->job;
    struct loader_counters counters = loader_counters(job->loader);
    Wire__Sums sums = WIRE__SUMS__INIT;
    sums.elapsed_us = (uint64_t)((clock_now_s() - server->job_began_s) * 1e6);
    sums.compute_us = (uint64_t)(job->compute_s * 1e6);
    sums.drive_busy_us = (uint64_t)((counters.busy_s - server->reported.busy_s) * 1e6);
    sums.bytes_read = counters.bytes_read - server->reported.bytes_read;
    sums.cache_hits = job->n_cached;
    sums.cache_misses = job->n_items - job->n_cached;
    sums.prefetched = job->n_prefetched;
    server->reported = counters;
    Wire__Reply reply = REPLY_WITH(SUMS, sums, &sums);
    send_reply(server, server->queue[0], &reply, &server->payload);
}

static void dequeue(struct server *server)
{
    message_free(server->queue[0]);
    memmove(server->queue, server->queue + 1, --server->n_queued * sizeof(struct message *));
    server->job_running = false;
}

static void begin_next_job(struct server *server)
{
    while (!server->job_running && server->n_queued > 0) {
        const struct message *message = server->queue[0];
        const Wire__Compute *request = request_of(message)->compute;
        struct error err;
        struct shelf *shelf = catalog_find(server->catalog, request->handle, &err);
        server->job_began_s = clock_now_s();
        server->job_running = shelf && job_begin(&server->job, shelf, request, message->payload,
                                                 message->payload_size, &err);
        prefetch_drop_hints(server->prefetch);
        if (!server->job_running) {
            send_failure(server, message, &err);
            dequeue(server);
        }
    }
}

/* Returns whether there is more to do without waiting. */
static bool take_turn(struct server *server)
{
    if (!server->job_running) {
        prefetch_start_hints(server->prefetch);
        loader_pump(server->job.loader);
        return prefetch_warm(server->prefetch);
    }
    if (job_has_started_all(&server->job))
        prefetch_start_hints(server->prefetch);
    struct error err;
    enum job_state state = job_advance(&server->job, &err);
    if (state == JOB_WAITING)
        return false;
    server->n_turns_worked++;
    if (state == JOB_WORKING)
        return true;
    bool ok = state == JOB_DONE && job_pack_sums(&server->job, &server->payload, &err);
    pool_rest(compute_pool(server->job.compute));
    if (ok)
        send_sums(server);
    else
        send_failure(server, server->queue[0], &err);
    if (server->hot_set_due_s == 0)
        server->hot_set_due_s = clock_now_s() + HOT_SET_PERIOD_S;
    dequeue(server);
    begin_next_job(server);
    return true;
}

/* ---- Handlers. One that keeps the message sets *message to NULL. ---- */

static bool on_ping(struct server *server, struct message **message, struct error *err)
{
    (void)err;
    Wire__Pong pong = WIRE__PONG__INIT;
    pong.owes_reply = clerk_owes(server->clerk, &(*message)->peer) ||
                      lookups_owe(server->lookups, &(*message)->peer);
    for (size_t i = 0; i < server->n_queued; i++)
        pong.owes_reply |= peer_equal(&server->queue[i]->peer, &(*message)->peer);
    pong.progress = server->n_turns_worked + clerk_progress(server->clerk) +
                    lookups_progress(server->lookups) +
                    loader_counters(server->job.loader).bytes_read;
    Wire__Reply reply = REPLY_WITH(PONG, pong, &pong);
    send_reply(server, *message, &reply, NULL);
    return true;
}

static bool on_open(struct server *server, struct message **message, struct error *err)
{
    const Wire__Open *open = request_of(*message)->open;
    const struct shelf *shelf = catalog_open(server->catalog, open, err);
    if (!shelf)
        return false;
    struct buffer held = {0};
    size_t n_banks = shelf->n_banks - (open->draft_banks ? 0 : shelf->n_unasked_banks);
    for (size_t bank = 0; bank < n_banks; bank++)
        for (size_t expert = 0; expert < shelf->banks[bank].n_experts; expert++)
            buffer_append(&held, &(uint64_t){shelf_slices(shelf, bank, expert)}, sizeof(uint64_t));
    Wire__Opened opened = WIRE__OPENED__INIT;
    opened.handle = shelf->handle;
    Wire__Reply reply = REPLY_WITH(OPENED, opened, &opened);
    bool ok = buffer_check(&held, "a reply", err);
    if (ok)
        send_reply(server, *message, &reply, &held);
    buffer_free(&held);
    server->reported = loader_counters(server->job.loader);
    return ok;
}

static bool on_compute(struct server *server, struct message **message, struct error *err)
{
    if (server->n_queued == MAX_QUEUED)
        return error_set(err, ERROR_NO_MEMORY, "it already has %d requests waiting", MAX_QUEUED);
    pool_rouse(compute_pool(server->job.compute));
    server->queue[server->n_queued++] = *message;
    *message = NULL;
    /* At once, so that a hint which follows is not taken for one about this job. */
    begin_next_job(server);
    return true;
}

static bool on_hint(struct server *server, struct message **message, struct error *err)
{
    const Wire__Hint *hint = request_of(*message)->hint;
    const struct shelf *shelf = catalog_find(server->catalog, hint->handle, err);
    if (shelf && hint->bank < shelf->n_banks && !shelf->banks[hint->bank].table_rows)
        prefetch_hint(server->prefetch, shelf, hint->bank, hint->experts, hint->n_experts);
    return true;
}

static bool on_lookup(struct server *server, struct message **message, struct error *err)
{
    if (!lookups_submit(server->lookups, *message, err))
        return false;
    *message = NULL;
    return true;
}

static bool (*const handlers[])(struct server *, struct message **, struct error *) = {
    [WIRE__REQUEST__BODY_PING] = on_ping,       [WIRE__REQUEST__BODY_OPEN] = on_open,
    [WIRE__REQUEST__BODY_COMPUTE] = on_compute, [WIRE__REQUEST__BODY_HINT] = on_hint,
    [WIRE__REQUEST__BODY_LOOKUP] = on_lookup,
};

static bool handle(struct server *server, struct message **message, struct error *err)
{
    const Wire__Request *request = request_of(*message);
    if (!request)
        return error_set(err, ERROR_INVALID, "the request is malformed");
    if (request->version != PROTOCOL_VERSION)
        return error_set(err, ERROR_UNSUPPORTED,
                         "it speaks protocol version %d and the coordinator version %u; install "
                         "the same release on both",
                         PROTOCOL_VERSION, request->version);
    if (clerk_handles(request)) {
        if (!clerk_submit(server->clerk, *message, err))
            return false;
        *message = NULL;
        return true;
    }
    if ((size_t)request->body_case >= COUNT_OF(handlers) || !handlers[request->body_case])
        return error_set(err, ERROR_UNSUPPORTED, "it does not know this request; upgrade it");
    return handlers[request->body_case](server, message, err);
}

static bool serve(struct server *server, struct message *message)
{
    if (!message)
        return false;
    struct error err;
    if (!handle(server, &message, &err))
        send_failure(server, message, &err);
    message_free(message);
    return true;
}

static void serve_socket(struct server *server)
{
    for (int i = 0; i < MESSAGES_PER_TURN; i++)
        if (!serve(server, socket_receive(server->socket, true, &wire__request__descriptor)))
            return;
}

/* Returns the descriptor to go on watching, or -1. */
static int serve_pair(struct server *server)
{
    bool closed = false;
    for (int i = 0; i < MESSAGES_PER_TURN; i++)
        if (!serve(server, pair_receive(server->pair_end, &wire__request__descriptor, &closed)))
            break;
    return closed ? -1 : server->pair_end;
}

/* A job on the shelf starts again on the new files. */
static void close_changed_shelf(struct server *server, uint64_t handle)
{
    if (server->job_running && request_of(server->queue[0])->compute->handle == handle)
        server->job_running = false;
    lookups_pause(server->lookups);
    catalog_close(server->catalog, handle);
    begin_next_job(server);
}

static void answer_errand(struct server *server, struct errand *errand)
{
    if (errand->changed_spread_id)
        close_changed_shelf(server, errand->changed_spread_id);
    if (errand->ok)
        send_reply(server, errand->message, &errand->reply, &errand->payload);
    else
        send_failure(server, errand->message, &errand->err);
    errand_free(errand);
}

static void save_hot_sets_if_due(struct server *server)
{
    if (server->hot_set_due_s == 0 || clock_now_s() < server->hot_set_due_s || server->job_running)
        return;
    catalog_save_hot_sets(server->catalog);
    server->hot_set_due_s = 0;
}

bool server_run(void *socket, int pair_end, int stop_fd, struct catalog *catalog,
                struct clerk *clerk, struct compute *compute, struct error *err)
{
    struct loader *loader = catalog->prefetch->loader;
    struct server server = {socket, pair_end, catalog, clerk, catalog->prefetch, {loader, compute}};
    server.lookups = lookups_new(catalog, err);
    if (!server.lookups)
        return false;
    zmq_pollitem_t events[] = {
        {.fd = stop_fd, .events = ZMQ_POLLIN},
        {.socket = socket, .events = ZMQ_POLLIN},
        {.fd = clerk_ready_fd(clerk), .events = ZMQ_POLLIN},
        {.fd = lookups_ready_fd(server.lookups), .events = ZMQ_POLLIN},
        {.fd = loader_ready_fd(loader), .events = ZMQ_POLLIN},
        {.fd = pair_end, .events = ZMQ_POLLIN},
    };
    bool ok = true;
    while (ok && !events[0].revents) {
        if (events[1].revents)
            serve_socket(&server);
        if (events[5].revents)
            events[5].fd = serve_pair(&server);
        for (struct errand *errand; events[2].revents && (errand = clerk_collect(clerk));)
            answer_errand(&server, errand);
        for (struct errand *errand; (errand = lookups_advance(server.lookups));)
            answer_errand(&server, errand);
        bool busy = take_turn(&server);
        save_hot_sets_if_due(&server);
        if (!busy)
            pool_rest(compute_pool(compute));
        long timeout_ms = busy || lookups_are_ready(server.lookups) ? 0 : IDLE_MS;
        if (zmq_poll(events, COUNT_OF(events), timeout_ms) < 0 && errno != EINTR)
            ok = error_set(err, ERROR_NETWORK, "cannot wait for requests: %s", zmq_strerror(errno));
    }
    if (server.hot_set_due_s != 0)
        catalog_save_hot_sets(catalog);
    while (server.n_queued > 0)
        dequeue(&server);
    lookups_free(server.lookups);
    job_free(&server.job);
    buffer_free(&server.payload);
    return ok;
}
