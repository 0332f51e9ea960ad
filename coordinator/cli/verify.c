#include "coordinator/cli/commands.h"
#include "coordinator/cli/inspection.h"
#include "coordinator/spread/trunk_copy.h"
#include "engine/base/log.h"
#include "engine/base/progress.h"
#include "engine/base/units.h"

#include <inttypes.h>

/* All drives check one bank at the same time. */
static bool verify_bank(struct inspection *inspection, size_t bank, struct progress *progress,
                        uint64_t *n_damaged, struct error *err)
{
    const struct holders *holders = &inspection->holders;
    struct links *links = inspection->crew.links;
    for (size_t i = 0; i < holders->count; i++) {
        Wire__BankRef ref = holder_ref(holders, i, bank);
        Wire__Request request = REQUEST_WITH(VERIFY, verify, &ref);
        bool has_slices =
            !bytes_are_zero(holder_bank(holders, i, bank),
                            holders->manifest->banks[bank].n_experts * sizeof(uint64_t));
        if ((has_slices || survey_held_bytes(holders->items[i].report, ref.spread_id) > 0) &&
            !links_ask(links, holders->items[i].worker, &request, NULL, 0, err))
            return false;
    }
    while (links_are_awaited(links)) {
        size_t worker;
        struct message *message = links_await(links, WIRE__REPLY__BODY_VERIFIED, &worker, err);
        if (!message)
            return false;
        const Wire__Verified *verified = reply_of(message)->verified;
        if (verified->first_damage)
            log_warning("worker %s: %s", inspection->roster.names[worker], verified->first_damage);
        *n_damaged += verified->damaged;
        progress_advance(progress, verified->bytes);
        message_free(message);
    }
    return true;
}

static bool verify(struct inspection *inspection, struct error *err)
{
    const struct manifest *manifest = inspection->manifest;
    uint64_t total_bytes = 0, n_damaged = 0, checksum;
    for (size_t i = 0; i < inspection->holders.count; i++)
        total_bytes += holder_bytes(&inspection->holders, i);
    struct progress progress;
    progress_start(&progress, "verifying", total_bytes, 0);
    bool ok = true;
    for (size_t bank = 0; ok && bank < manifest->n_banks; bank++)
        ok = verify_bank(inspection, bank, &progress, &n_damaged, err);
    progress_finish(&progress);
    if (!ok)
        return false;
    bool trunk_is_sound = trunk_checksum(manifest->folder.text, &checksum, err) &&
                          checksum == manifest->trunk_checksum;
    uint64_t missing = holders_missing_bytes(&inspection->holders);
    if (n_damaged > 0 || missing > 0 || !trunk_is_sound)
        return error_set(
            err, ERROR_INVALID,
            "%s has %" PRIu64 " damaged slice%s, %s of slices missing, and a %s trunk; "
            "run `shimmer spread %s --repair`",
            manifest->name, n_damaged, n_damaged == 1 ? "" : "s", size_text(missing).text,
            trunk_is_sound ? "sound" : "damaged", manifest->name);
    printf("%s is sound: the trunk and %s of slices match their checksums\n", manifest->name,
           size_text(total_bytes).text);
    return true;
}

static bool verify_main(int argc, char **argv, struct error *err)
{
    static const struct usage usage = {
        "shimmer verify", "NAME", "Reads every byte of a spread model and checks its checksums."};
    struct inspection inspection = {0};
    const struct option_group groups[] = {{inspection_specs, &inspection}, {0}};
    const char *name;
    enum options_result parsed = options_parse(&usage, groups, argc, argv, &name, err);
    if (parsed != OPTIONS_RUN)
        return parsed == OPTIONS_DONE;
    bool ok = inspection_open(&inspection, name, true, err) &&
              manifest_check_complete(inspection.manifest, err) &&
              inspection_list_holders(&inspection, err) && verify(&inspection, err);
    inspection_close(&inspection);
    return ok;
}

const struct command verify_command = {"verify", "check a spread model against its checksums",
                                       verify_main};
