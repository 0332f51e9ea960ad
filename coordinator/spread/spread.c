#include "coordinator/spread/spread.h"

#include "coordinator/cluster/discovery.h"
#include "coordinator/spread/addition.h"
#include "coordinator/spread/allot.h"
#include "coordinator/spread/transfer.h"
#include "coordinator/spread/trunk_copy.h"
#include "engine/base/hash.h"
#include "engine/base/log.h"
#include "engine/base/units.h"
#include "engine/formats/model_path.h"
#include "proto/banks.h"

#include <dirent.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* The folder is about to be written over, and `rm` deletes it. A draft of the record is all that an
 * earlier attempt can have left. */
static bool check_folder_is_unused(const char *path, struct error *err)
{
    DIR *folder = opendir(path);
    if (!folder)
        return error_errno(err, errno, "cannot list %s", path);
    bool unused = true;
    for (const struct dirent *entry; unused && (entry = readdir(folder));)
        unused = strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0 ||
                 strncmp(entry->d_name, MANIFEST_FILE ".", strlen(MANIFEST_FILE ".")) == 0;
    closedir(folder);
    return unused || error_set(err, ERROR_INVALID,
                               "%s holds files that are not a spread model; choose another --name, "
                               "or move them away",
                               path);
}

static bool open_manifest(struct spread *spread, struct error *err)
{
    struct path folder;
    if (!manifest_folder(spread->request->name, &folder, err) || !folder_create(folder.text, err))
        return false;
    spread->lock = manifest_lock(folder.text, err);
    if (spread->lock < 0)
        return false;
    spread->is_new = !manifest_exists(folder.text);
    if (!spread->is_new) {
        spread->manifest = manifest_load(folder.text, err);
        return spread->manifest != NULL;
    }
    if (!check_folder_is_unused(folder.text, err))
        return false;
    struct manifest *manifest = spread->manifest = calloc(1, sizeof *manifest);
    if (!manifest)
        return error_no_memory(err, MANIFEST_FILE);
    manifest->folder = folder;
    manifest->spread_id = random_id() | MAX_COPIES; /* No copy's id may be 0. */
    manifest->n_copies = manifest->n_stored_copies = 1;
    snprintf(manifest->name, sizeof manifest->name, "%s", spread->request->name);
    return true;
}

static void close_model(struct spread *spread)
{
    model_close(spread->model);
    source_close(spread->source);
    spread->model = NULL;
    spread->source = NULL;
}

static bool adopt_checkpoint(struct spread *spread, const char *origin, struct error *err)
{
    struct manifest *manifest = spread->manifest;
    struct model *model = spread->model;
    uint64_t fingerprint;
    if (!model_fingerprint(model, &fingerprint, err))
        return false;
    if (!spread->is_new && fingerprint != manifest->fingerprint)
        return error_set(err, ERROR_INVALID,
                         "%s was spread from %.300s (fingerprint %016" PRIx64 "), and %.300s is "
                         "another model or revision (%016" PRIx64 "); choose another --name, or "
                         "run `shimmer rm %s` first",
                         manifest->name, manifest->source.text, manifest->fingerprint, origin,
                         fingerprint, manifest->name);
    for (enum extra_kind kind = 0; kind < EXTRA_COUNT; kind++)
        if (model->extras[kind].absence.kind != ERROR_NONE)
            log_warning("the model's %s is left out: %s", extra_names[kind],
                        model->extras[kind].absence.message);
    /* A drafter that the record lacks is added last, or not at all. */
    size_t n_draft_banks = spread->is_new || manifest->n_draft_banks ? model->n_draft_banks : 0;
    size_t n_banks = model->n_banks + model->n_tables + n_draft_banks;
    if (!spread->is_new &&
        (n_banks != manifest->n_banks || !banks_are_equal(model->banks, manifest->banks, n_banks)))
        return error_set(err, ERROR_INVALID,
                         "%.300s lacks the drafter that %s was spread with; give the checkpoint "
                         "that it came from, %.300s",
                         origin, manifest->name, manifest->source.text);
    manifest->fingerprint = fingerprint;
    manifest->n_draft_banks = n_draft_banks;
    manifest->n_banks = n_banks;
    memcpy(manifest->banks, model->banks, sizeof manifest->banks);
    struct path absolute;
    if (!model_path_absolute(origin, &absolute) && !path_format(&absolute, err, "%s", origin))
        return false;
    manifest->source = absolute;
    return true;
}

static bool open_model(struct spread *spread, struct error *err)
{
    struct manifest *manifest = spread->manifest;
    const char *origin = spread->request->origin ? spread->request->origin : manifest->source.text;
    spread->source = spread->request->open_source(origin, err);
    if (spread->source)
        spread->model = model_open(spread->source, &(struct model_request){0}, err);
    spread->has_experts = spread->model && adopt_checkpoint(spread, origin, err);
    if (spread->has_experts)
        return true;
    /* A checkpoint that the user names must be right, unless it is just the old one, now gone. */
    if (!manifest->trunk_checksum || (spread->request->origin && spread->source))
        return false;
    spread->why_no_experts = *err;
    if (spread->model)
        error_set(&spread->why_no_experts, ERROR_INVALID, "%s is no longer the same revision",
                  origin);
    log_info("the checkpoint is not at hand, so slices can come only from workers (%s)",
             spread->why_no_experts.message);
    close_model(spread);
    const struct model_request trunk_only = {.banks = manifest->banks,
                                             .n_banks = manifest->n_banks};
    spread->source = source_open_folder(manifest->folder.text, err);
    spread->model = spread->source ? model_open(spread->source, &trunk_only, err) : NULL;
    return spread->model != NULL;
}

/* Lists the workers asked for, then those of before, which hand over their slices. */
static bool list_workers(struct spread *spread, struct error *err)
{
    struct manifest *manifest = spread->manifest;
    if (!discovery_refresh(&manifest->workers, err))
        return false;
    if (spread->request->workers->count == 0 && !spread->is_new)
        return true;
    struct roster roster = *spread->request->workers;
    if (roster.count == 0 && !roster_from_options(&roster, NULL, 1, err))
        return false;
    manifest->n_staying = roster.count;
    for (size_t i = 0; i < manifest->workers.count; i++) {
        if (roster_has(&roster, manifest->workers.names[i]))
            continue;
        if (!roster_add(&roster, manifest->workers.names[i], err))
            return false;
        roster.ids[roster.count - 1] = manifest->workers.ids[i];
    }
    manifest->workers = roster;
    return true;
}

static bool share_a_store(const Wire__Report *a, const Wire__Report *b)
{
    for (size_t i = 0; a && b && i < a->n_drives; i++)
        for (size_t j = 0; j < b->n_drives; j++)
            if (a->drives[i]->id == b->drives[j]->id)
                return true;
    return false;
}

/* An old address may lead to a worker that stays, under a new one. It must not be emptied. */
static bool meet_workers(struct spread *spread, struct error *err)
{
    const struct manifest *manifest = spread->manifest;
    struct surveyed_worker *workers = spread->survey.workers;
    const struct crew_settings settings = {.n_optional =
                                               manifest->workers.count - manifest->n_staying};
    if (!crew_open(&spread->crew, &manifest->workers, &settings, err) ||
        !survey_take(&spread->survey, spread->crew.links, manifest->n_staying, err))
        return false;
    for (size_t i = 0; i < manifest->workers.count; i++) {
        for (size_t earlier = 0; earlier < i; earlier++) {
            if (!share_a_store(workers[earlier].report, workers[i].report))
                continue;
            if (i < manifest->n_staying)
                return error_set(
                    err, ERROR_INVALID,
                    "workers %s and %s use the same store, or copies of one; give each "
                    "its own --store",
                    workers[earlier].address, workers[i].address);
            workers[i].report = NULL;
        }
        if (workers[i].failure.kind)
            log_warning("going on without a former worker: %s", workers[i].failure.message);
    }
    return true;
}

static bool check_trunk_room(struct spread *spread, struct error *err)
{
    struct manifest *manifest = spread->manifest;
    const char *folder = manifest->folder.text;
    uint64_t free_bytes;
    if (spread->request->repair && manifest->trunk_checksum && !trunk_is_sound(manifest)) {
        if (!spread->has_experts)
            return error_set(err, ERROR_INVALID,
                             "the trunk is damaged, and only the checkpoint has it; run `shimmer "
                             "spread CHECKPOINT --name %s --repair`",
                             manifest->name);
        manifest->trunk_checksum = 0;
        manifest->complete = false;
    }
    spread->copies_trunk = !manifest->trunk_checksum;
    if (spread->copies_trunk)
        spread->trunk_bytes = trunk_copy_bytes_left(spread->model, manifest, WHOLE_TRUNK);
    if (!folder_free_bytes(folder, &free_bytes, err))
        return false;
    return spread->trunk_bytes <= free_bytes ||
           error_set(err, ERROR_NO_SPACE,
                     "the trunk needs %s in %s, which has %s free; make room, or set SHIMMER_HOME "
                     "to a larger drive",
                     size_text(spread->trunk_bytes).text, folder, size_text(free_bytes).text);
}

/* A worker that has been introduced to the drafter's banks and does not list them cannot. */
static bool check_workers_take_head(const struct spread *spread, struct error *err)
{
    const struct manifest *manifest = spread->manifest;
    for (size_t i = 0; i < spread->holders.count; i++) {
        const struct holder *holder = &spread->holders.items[i];
        if (holder->worker < manifest->n_staying && holder->lacks_draft_banks)
            return error_set(err, ERROR_UNSUPPORTED,
                             "worker %s is of a release that sees its store of %s without the "
                             "model's own drafter; upgrade it, and run this again",
                             manifest->workers.names[holder->worker], manifest->name);
    }
    return true;
}

static bool check_slices_are_to_be_had(const struct spread *spread, struct error *err)
{
    uint64_t missing = spread->has_experts ? 0 : holders_census(&spread->holders).missing_bytes;
    if (missing == 0)
        return true;
    const struct error *why = &spread->why_no_experts;
    for (size_t i = 0; i < spread->survey.n_workers; i++)
        if (spread->survey.workers[i].failure.kind)
            why = &spread->survey.workers[i].failure;
    return error_set(err, ERROR_NOT_FOUND,
                     "%s of %s is on none of the workers that answer; bring back the worker that "
                     "has it, or run `shimmer spread CHECKPOINT --name %s` (%s)",
                     size_text(missing).text, spread->manifest->name, spread->manifest->name,
                     why->message);
}

static bool keep_trunk(struct spread *spread, struct error *err)
{
    struct manifest *manifest = spread->manifest;
    return !spread->copies_trunk ||
           (trunk_copy(spread->model, manifest, WHOLE_TRUNK, err) && manifest_save(manifest, err));
}

/* Takes the model from the workers that leave, and the copies that were given up from the rest. */
static bool dismiss_leavers(struct spread *spread, struct error *err)
{
    struct manifest *manifest = spread->manifest;
    size_t count = manifest->workers.count;
    manifest->workers.count = manifest->n_staying;
    manifest->n_stored_copies = manifest->n_copies;
    manifest->complete = true;
    if (!manifest_save(manifest, err))
        return false;
    for (size_t i = 0; i < count; i++) {
        const Wire__Report *report = spread->survey.workers[i].report;
        if (report && report->n_drives > 0 &&
            !worker_remove_copies(spread->crew.links, i, manifest->spread_id,
                                  i < manifest->n_staying ? manifest->n_copies : 0, err))
            log_warning("a worker keeps files that are no longer needed: %s", err->message);
    }
    return true;
}

static void print_shares(const struct spread *spread)
{
    const struct manifest *manifest = spread->manifest;
    uint64_t total = manifest->n_copies * banks_stored_bytes(manifest->banks, manifest->n_banks);
    printf("%s is spread over %zu worker%s", manifest->name, manifest->n_staying,
           manifest->n_staying == 1 ? "" : "s");
    if (manifest->n_copies > 1)
        printf(" in %zu copies", manifest->n_copies);
    printf("; %s of its %s of experts were sent\n", size_text(spread->moved_bytes).text,
           size_text(total).text);
    for (size_t worker = 0; worker < manifest->n_staying; worker++) {
        uint64_t bytes = holders_worker_bytes(&spread->holders, worker);
        printf("  %-24s %9s %5.1f%%\n", manifest->workers.names[worker], size_text(bytes).text,
               100 * (double)bytes / (double)total);
    }
}

static bool run(struct spread *spread, struct error *err)
{
    if (!open_manifest(spread, err) || !open_model(spread, err) || !list_workers(spread, err) ||
        !check_trunk_room(spread, err) || !meet_workers(spread, err))
        return false;
    addition_choose(spread);
    if (!addition_allot_shares(spread, err))
        return false;
    /* A new model is recorded before any worker hears of it, so that `rm` can always find it. An
     * old record is left alone until it is clear that the change can be made. */
    struct manifest *manifest = spread->manifest;
    if ((spread->is_new && !manifest_save(manifest, err)) ||
        !holders_list(&spread->holders, spread->crew.links, &spread->survey, manifest,
                      manifest->n_staying, err) ||
        !check_workers_take_head(spread, err) || !check_slices_are_to_be_had(spread, err) ||
        !allot_slices(spread, err) || !manifest_save(manifest, err))
        return false;
    /* A copy that is given up may be the only sound one. */
    bool repair = spread->request->repair || manifest->n_stored_copies > manifest->n_copies;
    const struct transfer_request transfer = {
        &spread->holders, manifest->n_stored_copies * spread->placement.n_targets, spread->wanted,
        spread->has_experts ? spread->model : NULL, repair};
    if (!keep_trunk(spread, err) || !transfer_run(&transfer, &spread->moved_bytes, err) ||
        !dismiss_leavers(spread, err) || !addition_run(spread, err))
        return error_set(err, err->kind, "%s. Nothing is lost: `shimmer spread %s` resumes",
                         err->message, manifest->name);
    print_shares(spread);
    return true;
}

bool spread_model(const struct spread_request *request, struct error *err)
{
    struct spread *spread = calloc(1, sizeof *spread);
    if (!spread)
        return error_no_memory(err, "spreading");
    spread->request = request;
    spread->lock = -1;
    bool ok = run(spread, err);
    holders_free(&spread->holders);
    survey_free(&spread->survey);
    crew_close(&spread->crew);
    close_model(spread);
    /* This succeeds only if the folder is empty, as after a refusal at the start. */
    if (!ok && spread->manifest)
        rmdir(spread->manifest->folder.text);
    if (spread->lock >= 0)
        close(spread->lock);
    free(spread->manifest);
    free(spread);
    return ok;
}
