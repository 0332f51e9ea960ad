#include "proto/beacon.h"

#include <assert.h>
#include <sodium.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define MAGIC "SHMRLN1"

static_assert(sizeof(struct beacon) == 200, "a beacon is sent as it lies in memory");

int beacon_socket(struct error *err)
{
    int fd = socket(AF_INET, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd >= 0 && setsockopt(fd, SOL_SOCKET, SO_BROADCAST, &(int){1}, sizeof(int)) == 0)
        return fd;
    error_errno(err, errno, "cannot make a socket for discovery");
    if (fd >= 0)
        close(fd);
    return -1;
}

void beacon_seal(struct beacon *beacon, enum beacon_kind kind, const struct cluster_key *key)
{
    memcpy(beacon->magic, MAGIC, sizeof beacon->magic);
    beacon->kind = (uint8_t)kind;
    crypto_auth_hmacsha256(beacon->tag, (const uint8_t *)beacon, offsetof(struct beacon, tag),
                           key->beacon);
}

bool beacon_is_genuine(const struct beacon *beacon, size_t size, enum beacon_kind kind,
                       const struct cluster_key *key)
{
    return size == sizeof *beacon && memcmp(beacon->magic, MAGIC, sizeof beacon->magic) == 0 &&
           beacon->kind == kind &&
           crypto_auth_hmacsha256_verify(beacon->tag, (const uint8_t *)beacon,
                                         offsetof(struct beacon, tag), key->beacon) == 0 &&
           (kind == BEACON_QUERY ||
            (beacon->n_ids >= 1 && beacon->n_ids <= MAX_DRIVES && beacon->ids[0] && beacon->port));
}

bool beacon_has_id(const struct beacon *beacon, uint64_t id)
{
    for (size_t i = 0; id && i < beacon->n_ids; i++)
        if (beacon->ids[i] == id)
            return true;
    return false;
}
