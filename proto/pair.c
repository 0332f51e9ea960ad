/* A packet is a `struct sizes`, followed by the header and the payload if they are small. Otherwise
 * they are in a memory file whose descriptor comes with the packet, so that a message of any size
 * is sent whole or not at all. */
#include "proto/pair.h"

#include "engine/base/common.h"

#include <stdalign.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>

/* One token's sums at any model's width. Eight such packets fit the largest buffer that Linux
 * grants by default. */
#define INLINE_BYTES (48 * KIB)
#define BUFFER_BYTES (1 << 20)

struct sizes {
    uint32_t header, payload;
};

struct descriptor_room {
    alignas(struct cmsghdr) char bytes[CMSG_SPACE(sizeof(int))];
};

bool pair_open(int ends[2], struct error *err)
{
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends) != 0)
        return error_errno(err, errno, "cannot make a channel to a local worker");
    for (size_t i = 0; i < 2; i++)
        setsockopt(ends[i], SOL_SOCKET, SO_SNDBUF, &(int){BUFFER_BYTES}, sizeof(int));
    return true;
}

static bool send_by_file(int end, struct iovec parts[3])
{
    int file = memfd_create("shimmer-message", MFD_CLOEXEC);
    if (file < 0)
        return false;
    struct descriptor_room room = {0};
    struct msghdr packet = {
        .msg_iov = parts, .msg_iovlen = 1, .msg_control = &room, .msg_controllen = sizeof room};
    struct cmsghdr *control = CMSG_FIRSTHDR(&packet);
    *control = (struct cmsghdr){
        .cmsg_len = CMSG_LEN(sizeof file), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(control), &file, sizeof file);
    bool ok = writev(file, parts + 1, 2) == (ssize_t)(parts[1].iov_len + parts[2].iov_len) &&
              sendmsg(end, &packet, MSG_NOSIGNAL) >= 0;
    close(file);
    return ok;
}

bool pair_send(int end, const ProtobufCMessage *header, const void *payload, size_t payload_size)
{
    uint8_t small[4 * KIB];
    struct sizes sizes = {(uint32_t)protobuf_c_message_get_packed_size(header),
                          (uint32_t)payload_size};
    uint8_t *packed = sizes.header <= sizeof small ? small : malloc(sizes.header);
    if (!packed)
        return false;
    protobuf_c_message_pack(header, packed);
    struct iovec parts[] = {
        {&sizes, sizeof sizes}, {packed, sizes.header}, {(void *)payload, payload_size}};
    bool ok =
        sizes.header + payload_size > INLINE_BYTES
            ? send_by_file(end, parts)
            : sendmsg(end, &(struct msghdr){.msg_iov = parts, .msg_iovlen = 3}, MSG_NOSIGNAL) >= 0;
    if (packed != small)
        free(packed);
    return ok;
}

/* Leaves the header NULL if the packet is malformed. */
static void unpack(struct message *message, const ProtobufCMessageDescriptor *type,
                   struct sizes sizes, const uint8_t *body, size_t body_size, int file)
{
    size_t size = (size_t)sizes.header + sizes.payload;
    if (sizes.header > MAX_HEADER_BYTES || sizes.payload > MAX_PAYLOAD_BYTES ||
        body_size != (file < 0 ? size : 0))
        return;
    if (zmq_msg_init_size(&message->frame, size) != 0) {
        zmq_msg_init(&message->frame);
        return;
    }
    uint8_t *bytes = memcpy(zmq_msg_data(&message->frame), body, body_size);
    if (file >= 0 && pread(file, bytes, size, 0) != (ssize_t)size)
        return;
    message->header = protobuf_c_message_unpack(type, NULL, sizes.header, bytes);
    message->payload = bytes + sizes.header;
    message->payload_size = sizes.payload;
}

struct message *pair_receive(int end, const ProtobufCMessageDescriptor *type, bool *closed)
{
    struct sizes sizes = {0};
    uint8_t body[INLINE_BYTES];
    struct descriptor_room room;
    struct iovec parts[] = {{&sizes, sizeof sizes}, {body, sizeof body}};
    struct msghdr packet = {
        .msg_iov = parts, .msg_iovlen = 2, .msg_control = &room, .msg_controllen = sizeof room};
    ssize_t size = recvmsg(end, &packet, MSG_CMSG_CLOEXEC);
    if (size <= 0) {
        *closed |= size == 0 || (errno != EAGAIN && errno != EINTR);
        return NULL;
    }
    int file = -1;
    const struct cmsghdr *control = CMSG_FIRSTHDR(&packet);
    if (control && control->cmsg_type == SCM_RIGHTS)
        memcpy(&file, CMSG_DATA(control), sizeof file);
    struct message *message = calloc(1, sizeof *message);
    if (message) {
        zmq_msg_init(&message->frame);
        if ((size_t)size >= sizeof sizes)
            unpack(message, type, sizes, body, (size_t)size - sizeof sizes, file);
    }
    if (file >= 0)
        close(file);
    return message;
}
