#include "coordinator/cli/commands.h"
#include "coordinator/cli/inspection.h"
#include "coordinator/cli/locate.h"
#include "coordinator/spread/spread.h"
#include "coordinator/spread/trunk_copy.h"
#include "engine/base/log.h"
#include "engine/base/progress.h"
#include "engine/base/units.h"

#include <inttypes.h>
#include <stdlib.h>

static const struct option_spec specs[] = {
    {"repair", 0, OPTION_FLAG, 0,
     .help = "restore what is damaged or missing, from another copy or the checkpoint"},
    {0},
};

struct findings {
    const struct inspection *inspection;
    struct progress progress;
    uint64_t n_damaged;
};

static void note(void *context, size_t holder, const Wire__Verified *verified)
{
    struct findings *findings = context;
    const struct inspection *inspection = findings->inspection;
    if (verified->first_damage)
        log_warning("worker %s: %s",
                    inspection->roster.names[inspection->holders.items[holder].worker],
                    verified->first_damage);
    findings->n_damaged += verified->damaged;
    progress_advance(&findings->progress, verified->bytes);
}

static bool verify(struct inspection *inspection, struct error *err)
{
    const struct manifest *manifest = inspection->manifest;
    const struct holders *holders = &inspection->holders;
    uint64_t total_bytes = 0;
    for (size_t worker = 0; worker < inspection->roster.count; worker++)
        total_bytes += holders_worker_bytes(holders, worker);
    struct findings findings = {inspection};
    progress_start(&findings.progress, "verifying", total_bytes, 0);
    bool ok = true;
    for (size_t bank = 0; ok && bank < manifest->n_banks; bank++)
        ok = holders_verify(holders, holders->count, bank, note, &findings, err);
    progress_finish(&findings.progress);
    if (!ok)
        return false;
    bool has_sound_trunk = trunk_is_sound(manifest);
    uint64_t missing = holders_census(holders).lacking_bytes, n_damaged = findings.n_damaged;
    if (n_damaged > 0 || missing > 0 || !has_sound_trunk)
        return error_set(
            err, ERROR_INVALID,
            "%s has %" PRIu64 " damaged slice%s, %s of slices missing, and a %s trunk; "
            "run `shimmer verify %s --repair`",
            manifest->name, n_damaged, n_damaged == 1 ? "" : "s", size_text(missing).text,
            has_sound_trunk ? "sound" : "damaged", manifest->name);
    printf("%s is sound: the trunk and %s of slices match their checksums\n", manifest->name,
           size_text(total_bytes).text);
    return true;
}

static bool repair(const char *name, const char *workers, struct error *err)
{
    if (workers)
        return error_set(err, ERROR_USAGE,
                         "--repair works on the model's own workers; to move it as well, run "
                         "`shimmer spread %s --repair --workers ...`",
                         name);
    struct manifest *manifest = manifest_load_named(name, err);
    bool exists = manifest != NULL;
    free(manifest);
    static const struct roster same_workers;
    const struct spread_request request = {
        .name = name, .open_source = locate_source, .workers = &same_workers, .repair = true};
    return exists && spread_model(&request, err);
}

static bool verify_main(int argc, char **argv, struct error *err)
{
    static const struct usage usage = {
        "shimmer verify", "NAME",
        "Reads every byte of every copy of a spread model, and checks its checksums."};
    bool repairs = false;
    struct inspection inspection = {0};
    const struct option_group groups[] = {{inspection_specs, &inspection}, {specs, &repairs}, {0}};
    const char *name;
    enum options_result parsed = options_parse(&usage, groups, argc, argv, &name, err);
    if (parsed != OPTIONS_RUN)
        return parsed == OPTIONS_DONE;
    if (repairs)
        return repair(name, inspection.workers, err);
    bool ok = inspection_open(&inspection, name, true, err) &&
              manifest_check_complete(inspection.manifest, err) &&
              inspection_list_holders(&inspection, err) && verify(&inspection, err);
    inspection_close(&inspection);
    return ok;
}

const struct command verify_command = {"verify", "check a spread model against its checksums",
                                       verify_main};
