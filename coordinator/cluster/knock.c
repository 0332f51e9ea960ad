#include "coordinator/cluster/knock.h"

#include "engine/base/common.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#define WAIT_MS 200

/* What each end of a ZMTP 3 connection begins with. */
struct greeting {
    uint8_t signature[10], major, minor;
    char mechanism[20];
    uint8_t rest[32];
};

static bool is_ready(int fd, short events, double deadline_s)
{
    int left_ms = (int)((deadline_s - clock_now_s()) * 1000);
    return left_ms > 0 && poll(&(struct pollfd){fd, events}, 1, left_ms) > 0;
}

/* A worker hangs up as soon as it reads another mechanism than its own, often before it has named
 * that. So ours is held back until then, and is sent only to show in the worker's log. */
static bool exchange_greetings(int fd, const struct greeting *ours, struct greeting *theirs)
{
    const size_t opening = offsetof(struct greeting, minor);
    double deadline_s = clock_now_s() + 2 * WAIT_MS / 1e3;
    if (send(fd, ours, opening, MSG_NOSIGNAL) != (ssize_t)opening)
        return false;
    for (size_t size = 0; size < sizeof *theirs;) {
        ssize_t got = is_ready(fd, POLLIN, deadline_s)
                          ? recv(fd, (char *)theirs + size, sizeof *theirs - size, 0)
                          : -1;
        if (got <= 0)
            return false;
        size += (size_t)got;
    }
    send(fd, (const char *)ours + opening, sizeof *ours - opening, MSG_NOSIGNAL);
    return theirs->signature[0] == 0xFF && theirs->major >= 3;
}

static bool greet(const struct endpoint *endpoint, bool has_key, struct greeting *theirs)
{
    struct greeting ours = {{0xFF, [9] = 0x7F}, 3, 0, "NULL"};
    if (has_key)
        memcpy(ours.mechanism, "CURVE", sizeof "CURVE");
    int fd = socket(endpoint->raw.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return false;
    bool ok =
        (connect(fd, &endpoint->raw.any, sizeof endpoint->raw) == 0 || errno == EINPROGRESS) &&
        is_ready(fd, POLLOUT, clock_now_s() + WAIT_MS / 1e3) &&
        exchange_greetings(fd, &ours, theirs);
    close(fd);
    return ok;
}

static bool handshake_fails(void *context, const struct endpoint *endpoint,
                            const struct cluster_key *key)
{
    const int outcomes = ZMQ_EVENT_HANDSHAKE_SUCCEEDED | ZMQ_EVENT_HANDSHAKE_FAILED_NO_DETAIL |
                         ZMQ_EVENT_HANDSHAKE_FAILED_PROTOCOL | ZMQ_EVENT_HANDSHAKE_FAILED_AUTH;
    struct error ignored;
    struct socket_event event;
    void *socket = socket_new(context, ZMQ_DEALER, endpoint, key, &ignored);
    void *monitor = socket ? socket_watch(context, socket, outcomes, &ignored) : NULL;
    bool fails = monitor && zmq_connect(socket, endpoint->text) == 0 &&
                 zmq_poll(&(zmq_pollitem_t){monitor, .events = ZMQ_POLLIN}, 1, WAIT_MS) > 0 &&
                 socket_next_event(monitor, &event) && event.kind != ZMQ_EVENT_HANDSHAKE_SUCCEEDED;
    socket_close_watched(socket);
    socket_close(monitor);
    return fails;
}

bool knock_blames_key(void *context, const struct endpoint *endpoint, const struct cluster_key *key,
                      const char *name, struct error *err)
{
    struct greeting theirs;
    if (!greet(endpoint, key != NULL, &theirs))
        return false;
    bool is_keyed = strncmp(theirs.mechanism, "CURVE", sizeof theirs.mechanism) == 0;
    if (is_keyed && !key)
        error_format(err, ERROR_NETWORK,
                     "worker %s needs the cluster key, and there is none here; give --key-file, or "
                     "copy the key to " SYSTEM_KEY_FILE,
                     name);
    else if (!is_keyed && key)
        error_format(err, ERROR_NETWORK,
                     "worker %s has no cluster key, and this machine uses the key %s; copy the key "
                     "there, and restart the worker with --key-file",
                     name, key->fingerprint);
    else if (key && handshake_fails(context, endpoint, key))
        error_format(err, ERROR_NETWORK,
                     "worker %s has another cluster key than this machine's %s; its log names its "
                     "own. Copy one key file to both, and restart the worker",
                     name, key->fingerprint);
    else
        return false;
    return true;
}
