/* The server's listening socket. It is opened before the model is, so that a port in use is
 * reported at once, and clients that come early wait. */
#pragma once

#include "engine/base/error.h"

struct listener {
    int fd;
    char url[128]; /* with the port that it got */
};

/* `host` is a name or an address, IPv6 with or without brackets. Port 0 takes any that is free.
 * With `loopback_only`, any other address is ERROR_USAGE. */
bool listener_open(struct listener *listener, const char *host, int port, bool loopback_only,
                   struct error *err);
void listener_close(struct listener *listener);
