/* The connections to a set of workers: requests, replies, and noticing who has failed.
 * One thread owns them. Every error begins with the worker's address. */
#pragma once

#include "coordinator/cluster/roster.h"
#include "coordinator/cluster/vitals.h"
#include "engine/base/common.h"
#include "proto/socket.h"

#define ANY_REPLY WIRE__REPLY__BODY__NOT_SET

struct link {
    char address[WORKER_NAME_SIZE];
    struct endpoint endpoint;      /* its text is empty if there is none */
    const struct cluster_key *key; /* or NULL */
    uint64_t id;                   /* as in the roster */
    uint64_t n_redials;
    double dialled_s;
    bool was_silent; /* it was given up on for that, so the connection may be dead */
    void *socket;
    int pair_end; /* used instead of the socket, unless it is -1 */
    bool pair_closed;
    void *pulse; /* a second connection, whose pings have no requests to queue behind */
    uint64_t bytes_sent, bytes_received;

    size_t n_awaited;     /* replies */
    size_t awaited_bytes; /* roughly, of the requests for them */
    uint64_t last_request_id, oldest_wanted_id;
    struct vitals vitals;
};

/* What a worker's reply said had failed. */
struct refusal {
    uint64_t id; /* of the request; 0 if it was the link that failed */
    bool has_expert;
    uint32_t expert;
};

struct links {
    void *context;
    size_t n_connect_waits;
    uint64_t next_id;
    /* For each worker, whether others can do its work, so that it is given up on sooner. Or NULL.
     */
    const bool *expendable;
    struct refusal refusal; /* behind the latest error */
    size_t count;
    struct link items[MAX_WORKERS];
};

/* Connecting goes on in the background. A bad address among the last `n_optional` is no error
 * here: that worker just cannot be reached. */
struct links *links_open(const struct roster *addresses, size_t n_optional, struct error *err);
/* Further connections to the same workers. links_follow keeps one in step with the original, and
 * replaces one that fell silent. */
struct links *links_open_twin(const struct links *original, struct error *err);
void links_follow(struct links *twin, const struct links *original, size_t worker);
/* For a worker of which nothing is awaited: makes its connections afresh if they have been down for
 * a while. ZeroMQ gives up for good on a peer that once came with a key too many or too few. */
void links_redial_if_stale(struct links *links, size_t worker);
/* The same at once. */
void links_redial(struct links *links, size_t worker);
/* The same, to a new address, which is numeric. */
void links_readdress(struct links *links, size_t worker, const char *address);
void links_close(struct links *links);
/* From now on the worker is reached through this end of a pair (pair.h), which the links close. */
void links_use_pair(struct links *links, size_t worker, int end);

/* Sends a request whose reply links_await will return, and gives the request its id. */
bool links_ask(struct links *links, size_t worker, Wire__Request *request, const void *payload,
               size_t payload_size, struct error *err);
/* Sends a request whose reply, if any, is not awaited, if it can go at once. */
bool links_tell(struct links *links, size_t worker, Wire__Request *request);
bool links_are_awaited(const struct links *links);

/* Waits for the next reply from any worker; the caller frees it. NULL if it is a failure or not of
 * the expected kind, or if a worker that owes a reply is gone, silent or stuck. Either way
 * `*worker` says which it was. */
struct message *links_await(struct links *links, Wire__Reply__BodyCase expected, size_t *worker,
                            struct error *err);
/* Waits for all replies, and discards them. */
bool links_await_all(struct links *links, Wire__Reply__BodyCase expected, struct error *err);
/* Stops waiting for what was asked so far. Late replies will be ignored. */
void links_abandon(struct links *links);
void links_abandon_one(struct links *links, size_t worker);

/* For workers of which nothing is awaited. Any message that has come, or NULL. */
struct message *links_take(struct links *links, size_t worker);
bool links_can_send(const struct links *links, size_t worker);
/* Waits until one of the `wanted` workers has a message if it was `asked`, or can be sent one if it
 * was not. False if the time ran out. */
bool links_wait(const struct links *links, const bool *wanted, const bool *asked, long timeout_ms);

static inline const Wire__Reply *reply_of(const struct message *message)
{
    return (const Wire__Reply *)message->header;
}

/* Fails if the message is a failure, or is not of the expected kind. */
bool links_check_reply(struct links *links, size_t worker, const struct message *message,
                       Wire__Reply__BodyCase expected, struct error *err);
/* For a worker that has not connected: true, with an error, if a key is why. See knock.h. */
bool links_blame_key(const struct links *links, size_t worker, struct error *err);
/* Each sets an error: for a reply that makes no sense, a worker that never connected, one that has
 * gone, and one that does not answer. */
bool links_refuse_reply(struct links *links, size_t worker, struct error *err);
bool links_refuse_absence(const struct links *links, size_t worker, struct error *err);
bool links_refuse_closed(const struct links *links, size_t worker, struct error *err);
bool links_refuse_silence(const struct links *links, size_t worker, double seconds,
                          struct error *err);
