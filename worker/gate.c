#include "worker/gate.h"

#include "engine/base/common.h"
#include "engine/base/log.h"

#include <pthread.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>

#define ZAP_ENDPOINT "inproc://zeromq.zap.01"
/* A coordinator with the wrong key tries ten times a second for as long as it runs. */
#define LOG_PERIOD_S 10.0

/* The frames of a request in ZeroMQ's authentication protocol. */
enum {
    ZAP_VERSION,
    ZAP_ID,
    ZAP_DOMAIN,
    ZAP_ADDRESS,
    ZAP_IDENTITY,
    ZAP_MECHANISM,
    ZAP_PUBLIC_KEY,
    ZAP_FRAMES,
};

struct gate {
    const struct cluster_key *key;
    void *context, *socket;
    pthread_t thread;
    bool has_thread;

    /* The thread's own. */
    void *zap, *monitor;
    double next_log_s;
    size_t n_unlogged;
};

static void log_refusal(struct gate *gate, const char *who, const char *why)
{
    if (clock_now_s() < gate->next_log_s) {
        gate->n_unlogged++;
        return;
    }
    char more[64] = "";
    if (gate->n_unlogged > 0)
        snprintf(more, sizeof more, " (and %zu more since the last such line)", gate->n_unlogged);
    log_warning("refused %s: %s%s", who, why, more);
    gate->n_unlogged = 0;
    gate->next_log_s = clock_now_s() + LOG_PERIOD_S;
}

/* CURVE has proved that the peer holds the secret half of the public key that it shows. */
static void judge_peer(struct gate *gate)
{
    char frames[ZAP_FRAMES][64] = {0};
    size_t sizes[ZAP_FRAMES] = {0}, count = 0;
    for (int more = 1; more; count++) {
        size_t at = min_size(count, ZAP_FRAMES - 1);
        int size = zmq_recv(gate->zap, frames[at], sizeof frames[at] - 1, ZMQ_DONTWAIT);
        if (size < 0 || zmq_getsockopt(gate->zap, ZMQ_RCVMORE, &more, &(size_t){sizeof more}) != 0)
            return;
        sizes[at] = min_size((size_t)size, sizeof frames[at] - 1);
    }
    bool admitted =
        gate->key && count == ZAP_FRAMES && strcmp(frames[ZAP_MECHANISM], "CURVE") == 0 &&
        sizes[ZAP_PUBLIC_KEY] == KEY_BYTES &&
        sodium_memcmp(frames[ZAP_PUBLIC_KEY], gate->key->coordinator.public_key, KEY_BYTES) == 0;
    if (!admitted)
        log_refusal(gate, frames[ZAP_ADDRESS], "its key is not this cluster's coordinator key");
    /* The version, the id, the status, then an empty reason, user and metadata. */
    const char *const reply[] = {"1.0", frames[ZAP_ID], admitted ? "200" : "400", "", "", ""};
    for (size_t i = 0; i < COUNT_OF(reply); i++)
        zmq_send(gate->zap, reply[i], i == ZAP_ID ? sizes[ZAP_ID] : strlen(reply[i]),
                 i + 1 < COUNT_OF(reply) ? ZMQ_SNDMORE : 0);
}

/* Most strangers fail before they can be judged, and ZeroMQ does not say who they were. */
static void note_failed_handshake(struct gate *gate)
{
    struct socket_event event;
    if (!socket_next_event(gate->monitor, &event))
        return;
    const char *why = "it does not follow the protocol";
    if (event.value == ZMQ_PROTOCOL_ERROR_ZMTP_CRYPTOGRAPHIC)
        why = "it has another cluster key";
    else if (event.value == ZMQ_PROTOCOL_ERROR_ZMTP_MECHANISM_MISMATCH)
        why =
            gate->key ? "it has no cluster key" : "it has a cluster key, and this worker has none";
    log_refusal(gate, "a connection", why);
}

/* Until the context is shut down. */
static void *keep_gate(void *context)
{
    struct gate *gate = context;
    zmq_pollitem_t events[] = {{.socket = gate->zap, .events = ZMQ_POLLIN},
                               {.socket = gate->monitor, .events = ZMQ_POLLIN}};
    while (zmq_poll(events, COUNT_OF(events), -1) >= 0 || errno == EINTR) {
        if (events[0].revents)
            judge_peer(gate);
        if (events[1].revents)
            note_failed_handshake(gate);
    }
    return NULL;
}

static bool start(struct gate *gate, const struct endpoint *endpoint, char *bound,
                  size_t bound_size, struct error *err)
{
    gate->context = context_new(err);
    if (!gate->context)
        return false;
    /* Before listening: while nobody is bound here, ZeroMQ admits any key. */
    gate->zap = zmq_socket(gate->context, ZMQ_REP);
    if (!gate->zap || zmq_setsockopt(gate->zap, ZMQ_LINGER, &(int){0}, sizeof(int)) != 0 ||
        zmq_bind(gate->zap, ZAP_ENDPOINT) != 0)
        return error_set(err, ERROR_NETWORK, "cannot check keys: %s", zmq_strerror(errno));
    gate->socket = socket_new(gate->context, ZMQ_ROUTER, endpoint, gate->key, err);
    if (gate->socket)
        gate->monitor =
            socket_watch(gate->context, gate->socket, ZMQ_EVENT_HANDSHAKE_FAILED_PROTOCOL, err);
    if (!gate->monitor)
        return false;
    int code = pthread_create(&gate->thread, NULL, keep_gate, gate);
    gate->has_thread = code == 0;
    return gate->has_thread ? socket_listen(gate->socket, endpoint, bound, bound_size, err)
                            : error_errno(err, code, "cannot start the thread that checks keys");
}

struct gate *gate_open(const struct endpoint *endpoint, const struct cluster_key *key, char *bound,
                       size_t bound_size, struct error *err)
{
    struct gate *gate = calloc(1, sizeof *gate);
    if (!gate) {
        error_no_memory(err, "the listening socket");
        return NULL;
    }
    gate->key = key;
    if (start(gate, endpoint, bound, bound_size, err))
        return gate;
    gate_close(gate);
    return NULL;
}

void gate_close(struct gate *gate)
{
    if (!gate)
        return;
    socket_close_watched(gate->socket);
    if (gate->has_thread) {
        zmq_ctx_shutdown(gate->context);
        pthread_join(gate->thread, NULL);
    }
    socket_close(gate->monitor);
    socket_close(gate->zap);
    context_free(gate->context);
    free(gate);
}

void *gate_socket(const struct gate *gate)
{
    return gate->socket;
}
