#include "coordinator/cluster/seeker.h"

#include "coordinator/cluster/keyring.h"
#include "engine/base/common.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

struct seeker *seeker_new(struct error *err)
{
    const struct cluster_key *key;
    if (!keyring_cluster(&key, err))
        return NULL;
    if (!key) {
        error_set(err, ERROR_USAGE,
                  "finding workers on the network needs their cluster key; give --key-file, or "
                  "copy the key to " SYSTEM_KEY_FILE);
        return NULL;
    }
    struct seeker *seeker = calloc(1, sizeof *seeker);
    if (!seeker) {
        error_no_memory(err, "finding workers");
        return NULL;
    }
    seeker->key = key;
    seeker->fd = beacon_socket(err);
    seeker_forget(seeker);
    if (seeker->fd >= 0)
        return seeker;
    free(seeker);
    return NULL;
}

void seeker_free(struct seeker *seeker)
{
    if (seeker)
        close(seeker->fd);
    free(seeker);
}

void seeker_forget(struct seeker *seeker)
{
    seeker->count = 0;
    randombytes_buf(seeker->query.nonce, sizeof seeker->query.nonce);
    beacon_seal(&seeker->query, BEACON_QUERY, seeker->key);
}

static bool is_lan(const struct ifaddrs *interface)
{
    const unsigned flags = IFF_UP | IFF_BROADCAST;
    return (interface->ifa_flags & flags) == flags && interface->ifa_addr &&
           interface->ifa_addr->sa_family == AF_INET;
}

static in_addr_t host_of(const struct sockaddr *address)
{
    return ((const struct sockaddr_in *)address)->sin_addr.s_addr;
}

bool seeker_ask(struct seeker *seeker)
{
    struct ifaddrs *all;
    if (getifaddrs(&all) != 0)
        return false;
    bool sent = false;
    for (const struct ifaddrs *each = all; each; each = each->ifa_next) {
        if (!is_lan(each))
            continue;
        const struct sockaddr_in everyone = {
            AF_INET, htons(BEACON_PORT), {host_of(each->ifa_addr) | ~host_of(each->ifa_netmask)}};
        sent |= sendto(seeker->fd, &seeker->query, sizeof seeker->query, 0,
                       (const struct sockaddr *)&everyone, sizeof everyone) > 0;
    }
    freeifaddrs(all);
    return sent;
}

static void note(struct seeker *seeker, const struct beacon *answer)
{
    for (size_t i = 0; i < seeker->count; i++)
        if (memcmp(seeker->items[i].answer.tag, answer->tag, sizeof answer->tag) == 0)
            return;
    if (seeker->count == MAX_SIGHTINGS)
        return;
    struct sighting *sighting = &seeker->items[seeker->count++];
    char host[INET_ADDRSTRLEN];
    sighting->answer = *answer;
    inet_ntop(AF_INET, &answer->host, host, sizeof host);
    snprintf(sighting->address, sizeof sighting->address, "%s:%u", host, ntohs(answer->port));
}

void seeker_collect(struct seeker *seeker)
{
    /* Bounded, so that a flood cannot hold up a step. */
    for (size_t i = 0; i < 2 * MAX_SIGHTINGS; i++) {
        struct beacon answer;
        ssize_t size = recv(seeker->fd, &answer, sizeof answer, MSG_TRUNC);
        if (size < 0)
            return;
        if (beacon_is_genuine(&answer, (size_t)size, BEACON_ANSWER, seeker->key) &&
            memcmp(answer.nonce, seeker->query.nonce, sizeof answer.nonce) == 0)
            note(seeker, &answer);
    }
}

/* Of this machine's interface to the host. 0 if it does not say, as Wi-Fi does not. */
static uint32_t megabits_to(int fd, struct in_addr host)
{
    struct ifaddrs *all;
    if (getifaddrs(&all) != 0)
        return 0;
    uint32_t best = 0;
    for (const struct ifaddrs *each = all; each; each = each->ifa_next) {
        if (!is_lan(each) || ((host_of(each->ifa_addr) ^ host.s_addr) & host_of(each->ifa_netmask)))
            continue;
        struct ethtool_cmd settings = {.cmd = ETHTOOL_GSET};
        struct ifreq request = {.ifr_data = (void *)&settings};
        snprintf(request.ifr_name, sizeof request.ifr_name, "%s", each->ifa_name);
        uint32_t speed = ioctl(fd, SIOCETHTOOL, &request) == 0 ? ethtool_cmd_speed(&settings) : 0;
        if (speed != (uint32_t)SPEED_UNKNOWN && speed > best)
            best = speed;
    }
    freeifaddrs(all);
    return best;
}

static bool is_better(int fd, struct in_addr host, struct in_addr other)
{
    uint32_t speed = megabits_to(fd, host), other_speed = megabits_to(fd, other);
    return speed != other_speed ? speed > other_speed : ntohl(host.s_addr) < ntohl(other.s_addr);
}

const struct sighting *seeker_find(const struct seeker *seeker, uint64_t id, const char *known)
{
    const struct sighting *best = NULL, *end = seeker->items + seeker->count;
    for (const struct sighting *each = seeker->items; known && each < end; each++)
        if (beacon_has_id(&each->answer, id) && strcmp(each->address, known) == 0)
            return each;
    for (const struct sighting *each = seeker->items; each < end; each++)
        if (beacon_has_id(&each->answer, id) &&
            (!best || is_better(seeker->fd, each->answer.host, best->answer.host)))
            best = each;
    return best;
}

bool seeker_is_taken(const struct seeker *seeker, uint64_t id, const char *address)
{
    for (size_t i = 0; i < seeker->count; i++)
        if (strcmp(seeker->items[i].address, address) == 0 &&
            !beacon_has_id(&seeker->items[i].answer, id))
            return true;
    return false;
}
