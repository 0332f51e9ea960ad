#include "coordinator/cli/commands.h"
#include "coordinator/cli/inspection.h"
#include "coordinator/spread/whereabouts.h"
#include "engine/base/log.h"
#include "engine/base/units.h"

#include <unistd.h>

static const struct option_spec specs[] = {
    {"force", 0, OPTION_FLAG, 0, .help = "go on without workers that do not answer"},
    {0},
};

/* With no record here, the name is all there is to go by. */
static bool remove_from_worker(struct inspection *inspection, size_t worker, const char *name,
                               uint64_t *freed_bytes, struct error *err)
{
    const Wire__Report *report = inspection->survey.workers[worker].report;
    if (!report)
        log_warning("its slices stay where they are: %s",
                    inspection->survey.workers[worker].failure.message);
    for (size_t drive = 0; report && drive < report->n_drives; drive++) {
        for (size_t i = 0; i < report->drives[drive]->n_holdings; i++) {
            const Wire__Holding *holding = report->drives[drive]->holdings[i];
            if (inspection->manifest
                    ? !is_copy_of(holding->spread_id, inspection->manifest->spread_id)
                    : strcmp(holding->name, name) != 0)
                continue;
            if (!inspection->manifest &&
                !worker_remove_model(inspection->crew.links, worker, holding->spread_id, err))
                return false;
            *freed_bytes += holding->bytes;
        }
    }
    /* Whatever it reports: a model whose description is damaged or half removed is not listed. */
    return !inspection->manifest || !report || report->n_drives == 0 ||
           worker_remove_copies(inspection->crew.links, worker, inspection->manifest->spread_id, 0,
                                err);
}

static bool remove_model(struct inspection *inspection, const char *name, const char *folder,
                         bool force, struct error *err)
{
    bool by_record = manifest_exists(folder) || !inspection->workers;
    if (!inspection_open(inspection, by_record ? name : NULL, !force, err)) {
        if (err->kind == ERROR_NETWORK)
            error_context(err, "nothing was removed (--force goes on without a worker)");
        return false;
    }
    const struct manifest *manifest = inspection->manifest;
    size_t n_absent = by_record ? whereabouts_absent_stores(manifest, &inspection->survey) : 0;
    if (n_absent > 0 && inspection->workers && !force)
        return error_set(err, ERROR_INVALID,
                         "nothing was removed: %s also has stores on other workers; list them "
                         "all, or leave out --workers (--force goes on without them)",
                         manifest->name);
    uint64_t freed_bytes = 0;
    for (size_t i = 0; i < inspection->survey.n_workers; i++)
        if (!remove_from_worker(inspection, i, name, &freed_bytes, err))
            return false;
    if (!by_record && freed_bytes == 0)
        return error_set(err, ERROR_NOT_FOUND, "these workers hold no model named %s", name);
    if (by_record && !folder_remove(folder, err))
        return false;
    if (n_absent > 0)
        log_warning("no worker that answers has %zu of the %zu stores of %s, so slices may stay "
                    "there: a drive may not be mounted, or a worker may have another address. Once "
                    "a worker has such a store, `shimmer rm %s --workers HOST:PORT` removes them",
                    n_absent, manifest->n_shares, name, name);
    printf("removed %s, and %s of slices\n", name, size_text(freed_bytes).text);
    return true;
}

static bool rm_main(int argc, char **argv, struct error *err)
{
    static const struct usage usage = {
        "shimmer rm", "NAME",
        "Removes a spread model from its workers and from this machine. With --workers, also\n"
        "removes slices whose model is no longer recorded here."};
    bool force = false;
    struct inspection inspection = {0};
    const struct option_group groups[] = {{inspection_specs, &inspection}, {specs, &force}, {0}};
    const char *name;
    enum options_result parsed = options_parse(&usage, groups, argc, argv, &name, err);
    if (parsed != OPTIONS_RUN)
        return parsed == OPTIONS_DONE;
    struct path folder;
    if (!manifest_folder(name, &folder, err))
        return false;
    bool exists = path_is_folder(folder.text);
    int lock = exists ? manifest_lock(folder.text, err) : -1;
    bool ok = (!exists || lock >= 0) && remove_model(&inspection, name, folder.text, force, err);
    inspection_close(&inspection);
    if (lock >= 0)
        close(lock);
    return ok;
}

const struct command rm_command = {"rm", "remove a spread model", rm_main};
