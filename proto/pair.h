/* The channel between a coordinator and a worker that it started: an inherited pair of Unix sockets
 * that carries the messages of socket.h. ZeroMQ hands each message to a thread of its own on both
 * sides, and with experts in RAM those four hand-offs took a fifth of a small model's layer.
 * Nothing here blocks. Each end belongs to one thread. */
#pragma once

#include "proto/socket.h"

/* Both ends are closed on exec. */
bool pair_open(int ends[2], struct error *err);
/* False if the other side is gone, or has stopped reading. */
bool pair_send(int end, const ProtobufCMessage *header, const void *payload, size_t payload_size);
/* The next message, whose peer is empty, or NULL. Sets `*closed` if no more can come. */
struct message *pair_receive(int end, const ProtobufCMessageDescriptor *type, bool *closed);
