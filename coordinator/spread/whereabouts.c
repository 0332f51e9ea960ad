#include "coordinator/spread/whereabouts.h"

#include "coordinator/cluster/discovery.h"

bool whereabouts_list(const struct manifest *manifest, const char *workers, int64_t n_local,
                      struct roster *roster, struct error *err)
{
    if (!manifest || n_local || (workers && !discovery_is_asked_for(workers)))
        return roster_from_options(roster, workers, n_local, err);
    if (!workers || roster_has_ids(&manifest->workers)) {
        *roster = manifest->workers;
        return discovery_refresh(roster, err);
    }
    uint64_t ids[MAX_TARGETS];
    for (size_t i = 0; i < manifest->n_shares; i++)
        ids[i] = manifest->shares[i].drive_id;
    return discovery_list(roster, &(struct discovery_filter){true, ids, manifest->n_shares}, err);
}
