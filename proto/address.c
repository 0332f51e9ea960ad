#include "proto/address.h"

#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool split(char *text, const char **host, const char **port)
{
    char *after = text;
    *host = text;
    if (text[0] == '[') {
        after = strchr(text, ']');
        if (!after || (after[1] && after[1] != ':'))
            return false;
        *after++ = '\0';
        (*host)++;
    }
    strsep(&after, ":");
    *port = after ? after : DEFAULT_PORT;
    size_t digits = strspn(*port, "0123456789");
    return **host && digits >= 1 && digits <= 5 && !(*port)[digits] &&
           strtol(*port, NULL, 10) <= 65535;
}

bool address_resolve(const char *address, bool to_listen, struct endpoint *endpoint,
                     struct error *err)
{
    char text[300];
    const char *host, *port;
    if (snprintf(text, sizeof text, "%s", address) >= (int)sizeof text ||
        !split(text, &host, &port) || (!to_listen && strtol(port, NULL, 10) == 0))
        return error_set(
            err, ERROR_USAGE,
            "'%.100s' is not an address; write HOST:PORT, as in 192.0.2.1:" DEFAULT_PORT, address);
    if (to_listen && strcmp(host, "*") == 0)
        host = "0.0.0.0";
    struct addrinfo *found;
    int code = getaddrinfo(host, port, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (code != 0)
        return error_set(err, ERROR_NETWORK, "cannot find the host of %s: %s", address,
                         gai_strerror(code));
    /* Both ends prefer IPv4, so that they agree on what a name such as localhost means. */
    const struct addrinfo *chosen = found;
    while (chosen->ai_family != AF_INET && chosen->ai_next)
        chosen = chosen->ai_next;
    char number[64] = "";
    getnameinfo(chosen->ai_addr, chosen->ai_addrlen, number, sizeof number, NULL, 0,
                NI_NUMERICHOST);
    endpoint->is_ipv6 = chosen->ai_family == AF_INET6;
    endpoint->is_loopback = strncmp(number, "127.", 4) == 0 || strcmp(number, "::1") == 0;
    memcpy(&endpoint->raw, chosen->ai_addr, chosen->ai_addrlen);
    freeaddrinfo(found);
    int port_number = (int)strtol(port, NULL, 10);
    snprintf(endpoint->text, sizeof endpoint->text,
             endpoint->is_ipv6 ? "tcp://[%s]:%d" : "tcp://%s:%d", number, port_number);
    return true;
}
