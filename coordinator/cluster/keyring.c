#include "coordinator/cluster/keyring.h"

#include "engine/base/log.h"

static struct {
    struct cluster_key cluster, local;
    bool is_settled, has_cluster, has_local;
} ring;

bool keyring_choose(const char *path, struct error *err)
{
    if (!path)
        return true;
    ring.is_settled = ring.has_cluster = key_load(path, &ring.cluster, err);
    if (ring.has_cluster)
        log_debug("using the key %s from %s", ring.cluster.fingerprint, path);
    return ring.has_cluster;
}

bool keyring_cluster(const struct cluster_key **key, struct error *err)
{
    struct path room;
    if (!ring.is_settled) {
        if (!keyring_choose(key_locate(NULL, &room), err))
            return false;
        ring.is_settled = true;
    }
    *key = ring.has_cluster ? &ring.cluster : NULL;
    return true;
}

const struct cluster_key *keyring_local(struct error *err)
{
    if (!ring.has_local)
        ring.has_local = key_generate(&ring.local, err);
    return ring.has_local ? &ring.local : NULL;
}
