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

static size_t count_stores(const Wire__Report *report, uint64_t id)
{
    size_t count = 0;
    for (size_t drive = 0; report && drive < report->n_drives; drive++)
        count += report->drives[drive]->id == id;
    return count;
}

size_t whereabouts_absent_stores(const struct manifest *manifest, const struct survey *survey)
{
    size_t n_absent = 0;
    for (size_t i = 0; i < manifest->n_shares; i++) {
        size_t count = 0;
        for (size_t worker = 0; worker < survey->n_workers; worker++)
            count += count_stores(survey->workers[worker].report, manifest->shares[i].drive_id);
        n_absent += count == 0;
    }
    return n_absent;
}

bool whereabouts_has_store(const struct manifest *manifest, const Wire__Report *report)
{
    size_t count = 0;
    for (size_t i = 0; i < manifest->n_shares; i++)
        count += count_stores(report, manifest->shares[i].drive_id);
    return count > 0;
}
