#include "proto/socket.h"

#include "engine/base/common.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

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

static void *socket_new(void *context, int type, const struct endpoint *endpoint, struct error *err)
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
    const int64_t max_frame = MAX_PAYLOAD_BYTES;
    void *socket = zmq_socket(context, type);
    bool ok = socket && zmq_setsockopt(socket, ZMQ_MAXMSGSIZE, &max_frame, sizeof max_frame) == 0;
    for (size_t i = 0; ok && i < COUNT_OF(settings); i++)
        ok = zmq_setsockopt(socket, settings[i].option, &settings[i].value, sizeof(int)) == 0;
    if (ok)
        return socket;
    error_set(err, ERROR_NETWORK, "cannot make a socket: %s", zmq_strerror(errno));
    socket_close(socket);
    return NULL;
}

void *socket_listen(void *context, const struct endpoint *endpoint, char *bound, size_t bound_size,
                    struct error *err)
{
    void *socket = socket_new(context, ZMQ_ROUTER, endpoint, err);
    if (!socket)
        return NULL;
    char last[128];
    size_t size = sizeof last, scheme = strlen("tcp://");
    if (zmq_bind(socket, endpoint->text) != 0 ||
        zmq_getsockopt(socket, ZMQ_LAST_ENDPOINT, last, &size) != 0) {
        error_set(err, ERROR_NETWORK, "cannot listen on %s: %s; choose another --listen",
                  endpoint->text + scheme, zmq_strerror(errno));
        socket_close(socket);
        return NULL;
    }
    snprintf(bound, bound_size, "%s", last + scheme);
    return socket;
}

void *socket_connect(void *context, const struct endpoint *endpoint, struct error *err)
{
    void *socket = socket_new(context, ZMQ_DEALER, endpoint, err);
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
