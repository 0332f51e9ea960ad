/* The keys of this process: the cluster's, and a throwaway one for the workers that it starts.
 * Each is settled by the first call that asks for it, before any second thread opens links. */
#pragma once

#include "proto/key.h"

/* Takes --key-file, which may be NULL. */
bool keyring_choose(const char *path, struct error *err);
/* Sets `*key`, to NULL if there is none. A default file is read only now, so one that this user
 * may not read does not stand in the way of local workers. */
bool keyring_cluster(const struct cluster_key **key, struct error *err);
/* NULL on failure. */
const struct cluster_key *keyring_local(struct error *err);
