#include "coordinator/api/listener.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/in.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static bool is_loopback(const struct sockaddr *address)
{
    if (address->sa_family == AF_INET)
        return ntohl(((const struct sockaddr_in *)address)->sin_addr.s_addr) >> 24 == 127;
    return IN6_IS_ADDR_LOOPBACK(&((const struct sockaddr_in6 *)address)->sin6_addr);
}

static bool listen_at(struct listener *listener, const struct addrinfo *address)
{
    int on = 1, off = 0;
    bool is_ipv6 = address->ai_family == AF_INET6;
    int fd = listener->fd =
        socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return false;
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    if (is_ipv6) /* so that "::" takes IPv4 too, whatever the system's default */
        setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof off);
    struct sockaddr_storage bound;
    socklen_t size = sizeof bound;
    char host[80], port[8];
    if (bind(fd, address->ai_addr, address->ai_addrlen) != 0 || listen(fd, SOMAXCONN) != 0 ||
        getsockname(fd, (struct sockaddr *)&bound, &size) != 0 ||
        getnameinfo((struct sockaddr *)&bound, size, host, sizeof host, port, sizeof port,
                    NI_NUMERICHOST | NI_NUMERICSERV) != 0)
        return false;
    snprintf(listener->url, sizeof listener->url, is_ipv6 ? "http://[%s]:%s" : "http://%s:%s", host,
             port);
    return true;
}

bool listener_open(struct listener *listener, const char *host, int port, bool loopback_only,
                   struct error *err)
{
    listener->fd = -1;
    char name[256], service[16];
    bool bracketed = host[0] == '[';
    snprintf(name, sizeof name, "%.*s", (int)strcspn(host + bracketed, "]"), host + bracketed);
    snprintf(service, sizeof service, "%d", port);
    struct addrinfo *found;
    int code = getaddrinfo(name, service, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (code != 0)
        return error_set(err, ERROR_USAGE,
                         "--host takes an address or name of this machine, without a port, "
                         "not '%s': %s",
                         host, gai_strerror(code));
    /* Of a name's addresses, the IPv4 one is what every client tries. */
    const struct addrinfo *address = found;
    while (address->ai_family != AF_INET && address->ai_next)
        address = address->ai_next;

    bool ok = true;
    if (loopback_only && !is_loopback(address->ai_addr))
        ok = error_set(err, ERROR_USAGE,
                       "other machines can reach %s, so set a key with --api-key or "
                       "$SHIMMER_API_KEY, or let anyone in with --insecure",
                       host);
    else if (!listen_at(listener, address))
        ok = error_errno(err, errno, "choose another --%s: cannot listen on %s port %d",
                         errno == EADDRINUSE || errno == EACCES ? "port" : "host", host, port);
    freeaddrinfo(found);
    if (!ok)
        listener_close(listener);
    return ok;
}

void listener_close(struct listener *listener)
{
    if (listener->fd >= 0)
        close(listener->fd);
    listener->fd = -1;
}
