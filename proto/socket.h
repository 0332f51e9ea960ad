/* Sockets and framing. A coordinator has one DEALER for each worker; a worker has one ROUTER.
 * Nothing here blocks. Each socket belongs to one thread. */
#pragma once

#include "proto/address.h"
#include "proto/key.h"
#include "wire.pb-c.h"

#include <zmq.h>

#define PROTOCOL_VERSION 1
#define MAX_HEADER_BYTES ((size_t)4 << 20)
#define MAX_PAYLOAD_BYTES ((size_t)288 << 20)
#define MAX_DRIVES 16 /* of one worker */
/* Of one Compute. Its sums then fit a payload even if they need all their bits. */
#define MAX_COMPUTE_ROWS 4096
#define MAX_COMPUTE_VALUES ((size_t)32 << 20)

/* Who a ROUTER's message is from, or for. */
struct peer {
    uint8_t id[255];
    uint8_t size;
};

/* A received message. The payload may have any alignment. */
struct message {
    struct peer peer;
    ProtobufCMessage *header; /* NULL if the message was malformed */
    const uint8_t *payload;
    size_t payload_size;
    zmq_msg_t frame;
};

void *context_new(struct error *err);
/* Accepts NULL. Its sockets must be closed. */
void context_free(void *context);

/* A worker's ZMQ_ROUTER or a coordinator's ZMQ_DEALER, which is encrypted unless `key` is NULL. A
 * DEALER then talks only to the key's workers; whom a ROUTER admits is for worker/gate.h to say. */
void *socket_new(void *context, int type, const struct endpoint *endpoint,
                 const struct cluster_key *key, struct error *err);
/* `bound` receives HOST:PORT, with the port that was chosen if 0 was asked for. */
bool socket_listen(void *socket, const struct endpoint *endpoint, char *bound, size_t bound_size,
                   struct error *err);
/* A new DEALER. */
void *socket_connect(void *context, const struct endpoint *endpoint, const struct cluster_key *key,
                     struct error *err);
void socket_close(void *socket);

struct socket_event {
    uint16_t kind; /* a ZMQ_EVENT_ */
    uint32_t value;
};

/* Returns a monitor: a socket on which these events arrive. They must be read, or the whole context
 * stalls. Close it after the socket that it watches, and that one with socket_close_watched. */
void *socket_watch(void *context, void *socket, int events, struct error *err);
bool socket_next_event(void *monitor, struct socket_event *event);
void socket_close_watched(void *socket);

/* Queues a message; `peer` is NULL on a DEALER. False if the other side is not connected, or has
 * stopped reading. */
bool socket_send(void *socket, const struct peer *peer, const ProtobufCMessage *header,
                 const void *payload, size_t payload_size);
/* The next message, with a header of the given type, or NULL if none is waiting. */
struct message *socket_receive(void *socket, bool is_router,
                               const ProtobufCMessageDescriptor *type);
void message_free(struct message *message);

bool peer_equal(const struct peer *a, const struct peer *b);

/* Initialisers for a header with its body: REQUEST_WITH(PING, ping, &ping). */
#define REQUEST_WITH(CASE, member, body)                                                           \
    {                                                                                              \
        PROTOBUF_C_MESSAGE_INIT(&wire__request__descriptor),                                       \
            .body_case = WIRE__REQUEST__BODY_##CASE, .member = (body)                              \
    }
#define REPLY_WITH(CASE, member, body)                                                             \
    {                                                                                              \
        PROTOBUF_C_MESSAGE_INIT(&wire__reply__descriptor), .body_case = WIRE__REPLY__BODY_##CASE,  \
                                                           .member = (body)                        \
    }
