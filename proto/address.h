/* HOST:PORT as people type it, turned into a ZeroMQ endpoint. */
#pragma once

#include "engine/base/error.h"

#include <netinet/in.h>

#define DEFAULT_PORT "7575"

struct endpoint {
    char text[96]; /* "tcp://192.0.2.1:7575" */
    bool is_ipv6, is_loopback;
    union {
        struct sockaddr any;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
    } raw;
};

/* Takes "host:port", "[v6]:port" or a host alone. To listen, the host may be "*" and the port 0.
 * A malformed address is ERROR_USAGE. */
bool address_resolve(const char *address, bool to_listen, struct endpoint *endpoint,
                     struct error *err);
