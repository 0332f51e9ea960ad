#include "coordinator/api/guards.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <openssl/crypto.h>
#include <openssl/sha.h>
#include <strings.h>
#include <unistd.h>

#define NAME_SIZE 256

static bool is_one_word(const char *text)
{
    for (const char *at = text; *at; at++)
        if (!isgraph((unsigned char)*at))
            return false;
    return *text != '\0';
}

/* What follows "scheme://", or NULL. */
static const char *authority_of(const char *origin)
{
    const char *mark = strstr(origin, "://");
    return mark ? mark + 3 : NULL;
}

bool guards_check(const struct guards *guards, struct error *err)
{
    if (guards->api_key && !is_one_word(guards->api_key))
        return error_set(err, ERROR_USAGE,
                         "the API key must be printable ASCII, without spaces, and not empty");
    for (size_t i = 0; i < guards->origins.count; i++) {
        const char *origin = guards->origins.items[i], *authority = authority_of(origin);
        if (strcmp(origin, "*") != 0 &&
            (!is_one_word(origin) || !authority || !*authority || strchr(authority, '/')))
            return error_set(err, ERROR_USAGE,
                             "--allow-origin takes '*', or an origin with no path or last slash "
                             "such as http://localhost:3000; not '%s'",
                             origin);
    }
    for (size_t i = 0; i < guards->hosts.count; i++)
        if (!is_one_word(guards->hosts.items[i]) || strpbrk(guards->hosts.items[i], ":/"))
            return error_set(err, ERROR_USAGE,
                             "--allow-host takes a name with no scheme or port, not '%s'",
                             guards->hosts.items[i]);
    return true;
}

static bool is_this_machine(const char *name)
{
    char own[NAME_SIZE] = "";
    if (gethostname(own, sizeof own - 1) != 0)
        return false;
    size_t size = strlen(own);
    return strncasecmp(name, own, size) == 0 &&
           (!name[size] || strcasecmp(name + size, ".local") == 0);
}

/* A web page can reach a private server by pointing a name of its own at it. Addresses, and names
 * that nobody can register, cannot be used that way; and a key defeats it whatever the name. */
bool guards_allow_host(const struct guards *guards, const char *host)
{
    static const char *const reserved[] = {"localhost", "host.docker.internal",
                                           "host.containers.internal"};
    if (!host || guards->api_key)
        return true;
    bool is_ipv6 = host[0] == '[';
    char name[NAME_SIZE];
    snprintf(name, sizeof name, "%.*s", (int)strcspn(host + is_ipv6, is_ipv6 ? "]" : ":"),
             host + is_ipv6);
    struct in6_addr address;
    if (inet_pton(is_ipv6 ? AF_INET6 : AF_INET, name, &address) == 1)
        return true;
    for (size_t i = 0; i < COUNT_OF(reserved); i++)
        if (strcasecmp(name, reserved[i]) == 0)
            return true;
    for (size_t i = 0; i < guards->hosts.count; i++)
        if (strcasecmp(name, guards->hosts.items[i]) == 0)
            return true;
    return strcasecmp(name, guards->host) == 0 || is_this_machine(name);
}

/* Digests are compared, so that the time taken tells nothing of the key or its length. */
static bool is_key(const char *given, const char *key)
{
    unsigned char digests[2][SHA256_DIGEST_LENGTH];
    return SHA256((const unsigned char *)given, strlen(given), digests[0]) &&
           SHA256((const unsigned char *)key, strlen(key), digests[1]) &&
           CRYPTO_memcmp(digests[0], digests[1], sizeof digests[0]) == 0;
}

bool guards_allow_key(const struct guards *guards, const char *authorization, const char *api_key)
{
    static const char scheme[] = "Bearer ";
    if (!guards->api_key || (api_key && is_key(api_key, guards->api_key)))
        return true;
    if (!authorization || strncasecmp(authorization, scheme, strlen(scheme)) != 0)
        return false;
    const char *token = authorization + strlen(scheme);
    return is_key(token + strspn(token, " "), guards->api_key);
}

bool guards_allow_origin(const struct guards *guards, const char *origin, const char *host,
                         const char **shared_with)
{
    *shared_with = NULL;
    if (!origin)
        return true;
    for (size_t i = 0; i < guards->origins.count; i++) {
        const char *allowed = guards->origins.items[i];
        if (strcmp(allowed, "*") == 0 || strcasecmp(allowed, origin) == 0) {
            *shared_with = allowed[0] == '*' ? "*" : origin;
            return true;
        }
    }
    /* The scheme is not compared, since a proxy may have taken TLS off. */
    const char *authority = authority_of(origin);
    return host && authority && strcasecmp(authority, host) == 0;
}
