#include "proto/socket.h"

#include "engine/base/common.h"
#include "engine/base/hash.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* What CURVE adds to a frame: a command's name, a nonce, a tag and flags. */
#define CURVE_FRAME_BYTES (8 + 8 + 16 + 1)

void *context_new(struct error *err)
{
    void *context = zmq_ctx_new();
    if (!context)
        error_errno(err, errno, "cannot start ZeroMQ");
    return context;
}

void context_free(void *context)
{
    while (context && zmq_ctx_term(context) != 0 && errno == EINTR)
        ;
}

static bool use_key(void *socket, int type, const struct cluster_key *key)
{
    const struct key_pair *own = type == ZMQ_ROUTER ? &key->worker : &key->coordinator;
    if (zmq_setsockopt(socket, ZMQ_CURVE_SECRETKEY, own->secret_key, KEY_BYTES) != 0)
        return false;
    if (type == ZMQ_ROUTER)
        return zmq_setsockopt(socket, ZMQ_CURVE_SERVER, &(int){1}, sizeof(int)) == 0 &&
               zmq_setsockopt(socket, ZMQ_ZAP_DOMAIN, "shimmer", strlen("shimmer")) == 0;
    return zmq_setsockopt(socket, ZMQ_CURVE_PUBLICKEY, own->public_key, KEY_BYTES) == 0 &&
           zmq_setsockopt(socket, ZMQ_CURVE_SERVERKEY, key->worker.public_key, KEY_BYTES) == 0;
}

void *socket_new(void *context, int type, const struct endpoint *endpoint,
                 const struct cluster_key *key, struct error *err)
{
    const struct {
        int option, value;
    } settings[] = {
        {ZMQ_LINGER, 0},
        {ZMQ_IPV6, endpoint->is_ipv6},
        /* Either way, sending to a peer that is gone fails, and is neither dropped nor kept. */
        {type == ZMQ_ROUTER ? ZMQ_ROUTER_MANDATORY : ZMQ_IMMEDIATE, 1},
        {ZMQ_SNDHWM, 256},
        {ZMQ_RCVHWM, 64},
        {ZMQ_TCP_KEEPALIVE, 1},
    };
    if (key && !zmq_has("curve")) {
        error_set(err, ERROR_UNSUPPORTED, "this libzmq cannot encrypt; install one with CURVE");
        return NULL;
    }
    const int64_t max_frame = MAX_PAYLOAD_BYTES + (key ? CURVE_FRAME_BYTES : 0);
    void *socket = zmq_socket(context, type);
    bool ok = socket && zmq_setsockopt(socket, ZMQ_MAXMSGSIZE, &max_frame, sizeof max_frame) == 0;
    for (size_t i = 0; ok && i < COUNT_OF(settings); i++)
        ok = zmq_setsockopt(socket, settings[i].option, &settings[i].value, sizeof(int)) == 0;
    if (ok && (!key || use_key(socket, type, key)))
        return socket;
    error_set(err, ERROR_NETWORK, "cannot make a socket: %s", zmq_strerror(errno));
    socket_close(socket);
    return NULL;
}

bool socket_listen(void *socket, const struct endpoint *endpoint, char *bound, size_t bound_size,
                   struct error *err)
{
    char last[128];
    size_t size = sizeof last, scheme = strlen("tcp://");
    if (zmq_bind(socket, endpoint->text) != 0 ||
        zmq_getsockopt(socket, ZMQ_LAST_ENDPOINT, last, &size) != 0)
        return error_set(err, ERROR_NETWORK, "cannot listen on %s: %s; choose another --listen",
                         endpoint->text + scheme, zmq_strerror(errno));
    snprintf(bound, bound_size, "%s", last + scheme);
    return true;
}

void *socket_connect(void *context, const struct endpoint *endpoint, const struct cluster_key *key,
                     struct error *err)
{
    void *socket = socket_new(context, ZMQ_DEALER, endpoint, key, err);
    if (socket && zmq_connect(socket, endpoint->text) != 0) {
        error_set(err, ERROR_NETWORK, "cannot connect to %s: %s", endpoint->text,
                  zmq_strerror(errno));
        socket_close(socket);
        return NULL;
    }
    return socket;
}

void socket_close(void *socket)
{
    if (socket)
        zmq_close(socket);
}

void *socket_watch(void *context, void *socket, int events, struct error *err)
{
    char name[64];
    snprintf(name, sizeof name, "inproc://events-%" PRIx64, random_id());
    void *monitor = zmq_socket(context, ZMQ_PAIR);
    if (monitor && zmq_socket_monitor(socket, name, events) == 0 && zmq_connect(monitor, name) == 0)
        return monitor;
    error_set(err, ERROR_NETWORK, "cannot watch a socket: %s", zmq_strerror(errno));
    socket_close(monitor);
    return NULL;
}

bool socket_next_event(void *monitor, struct socket_event *event)
{
    uint8_t bytes[sizeof event->kind + sizeof event->value];
    if (zmq_recv(monitor, bytes, sizeof bytes, ZMQ_DONTWAIT) != sizeof bytes)
        return false;
    memcpy(&event->kind, bytes, sizeof event->kind);
    memcpy(&event->value, bytes + sizeof event->kind, sizeof event->value);
    /* The second frame is the socket's own endpoint. */
    return zmq_recv(monitor, bytes, sizeof bytes, ZMQ_DONTWAIT) >= 0;
}

void socket_close_watched(void *socket)
{
    /* Closing goes on in the background, where an event with no reader would block. */
    if (socket)
        zmq_socket_monitor(socket, NULL, 0);
    socket_close(socket);
}

static bool send_frame(void *socket, zmq_msg_t *frame, int flags)
{
    int result;
    do
        result = zmq_msg_send(frame, socket, flags | ZMQ_DONTWAIT);
    while (result < 0 && errno == EINTR);
    return result >= 0;
}

bool socket_send(void *socket, const struct peer *peer, const ProtobufCMessage *header,
                 const void *payload, size_t payload_size)
{
    /* All frames are made first: a message that is begun cannot be taken back. */
    const size_t sizes[] = {peer ? peer->size : 0, protobuf_c_message_get_packed_size(header),
                            payload_size};
    zmq_msg_t frames[3];
    size_t n_made = 0;
    while (n_made < 3 && zmq_msg_init_size(&frames[n_made], sizes[n_made]) == 0)
        n_made++;
    bool ok = n_made == 3;
    if (ok) {
        if (peer)
            memcpy(zmq_msg_data(&frames[0]), peer->id, peer->size);
        protobuf_c_message_pack(header, zmq_msg_data(&frames[1]));
        if (payload_size > 0)
            memcpy(zmq_msg_data(&frames[2]), payload, payload_size);
    }
    for (size_t i = peer ? 0 : 1; ok && i < 3; i++)
        ok = send_frame(socket, &frames[i], i < 2 ? ZMQ_SNDMORE : 0);
    while (n_made > 0)
        zmq_msg_close(&frames[--n_made]);
    return ok;
}

static bool receive_frame(void *socket, zmq_msg_t *frame)
{
    int result;
    do
        result = zmq_msg_recv(frame, socket, ZMQ_DONTWAIT);
    while (result < 0 && errno == EINTR);
    return result >= 0;
}

struct message *socket_receive(void *socket, bool is_router, const ProtobufCMessageDescriptor *type)
{
    struct message *message = calloc(1, sizeof *message);
    if (!message)
        return NULL;
    zmq_msg_t *frame = &message->frame;
    zmq_msg_init(frame);
    /* Frames count as on a ROUTER: the peer, the header, the payload. The last one is kept. */
    size_t first = is_router ? 0 : 1, index = first;
    for (bool more = true; more && receive_frame(socket, frame); index++) {
        size_t size = zmq_msg_size(frame);
        if (index == 0) {
            message->peer.size = (uint8_t)min_size(size, sizeof message->peer.id);
            memcpy(message->peer.id, zmq_msg_data(frame), message->peer.size);
        } else if (index == 1 && size <= MAX_HEADER_BYTES) {
            message->header = protobuf_c_message_unpack(type, NULL, size, zmq_msg_data(frame));
        }
        more = zmq_msg_more(frame);
    }
    if (index == first) {
        message_free(message);
        return NULL;
    }
    if (index != 3) {
        protobuf_c_message_free_unpacked(message->header, NULL);
        message->header = NULL;
    }
    message->payload = zmq_msg_data(frame);
    message->payload_size = zmq_msg_size(frame);
    return message;
}

void message_free(struct message *message)
{
    if (!message)
        return;
    protobuf_c_message_free_unpacked(message->header, NULL);
    zmq_msg_close(&message->frame);
    free(message);
}

bool peer_equal(const struct peer *a, const struct peer *b)
{
    return a->size == b->size && memcmp(a->id, b->id, a->size) == 0;
}
