/* The datagrams of discovery: a coordinator broadcasts a query, and each worker with the same key
 * answers it. docs/discovery.md gives the layout. */
#pragma once

#include "proto/socket.h"

#define BEACON_PORT 7575

enum beacon_kind {
    BEACON_QUERY = 1,
    BEACON_ANSWER = 2,
};

/* A query is as long as an answer, so answering amplifies nothing. */
struct beacon {
    char magic[7];
    uint8_t kind;
    uint8_t nonce[16]; /* the query's, so that an old answer cannot be played again */

    /* Zero in a query. */
    struct in_addr host;
    in_port_t port; /* in network order, as the host is */
    uint8_t n_ids, has_stores;
    uint64_t process; /* tells two workers that have one id from one that has two addresses */
    uint64_t ids[MAX_DRIVES]; /* of its stores; any of them identifies the worker */

    uint8_t tag[32];
};

/* A UDP socket that may broadcast and never blocks, or -1. */
int beacon_socket(struct error *err);
/* Fills in the magic, the kind and the tag. */
void beacon_seal(struct beacon *beacon, enum beacon_kind kind, const struct cluster_key *key);
/* `size` is that of the whole datagram. */
bool beacon_is_genuine(const struct beacon *beacon, size_t size, enum beacon_kind kind,
                       const struct cluster_key *key);
bool beacon_has_id(const struct beacon *beacon, uint64_t id);
