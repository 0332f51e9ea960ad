#include "coordinator/spread/addition.h"

#include "coordinator/spread/allot.h"
#include "coordinator/spread/transfer.h"
#include "coordinator/spread/trunk_copy.h"
#include "engine/base/log.h"
#include "engine/base/units.h"
#include "engine/formats/gguf/gguf.h"

const char *const extra_names[EXTRA_COUNT] = {
    [EXTRA_DRAFTER] = "own drafter", [EXTRA_VISION] = "vision tower"};

/* Opens the folder as a run would. */
static bool opens_with(const struct manifest *manifest, enum extra_kind kind, struct error *err)
{
    const struct model_request request = {.banks = manifest->banks, .n_banks = manifest->n_banks};
    struct source *source = source_open_folder(manifest->folder.text, err);
    struct model *model = source ? model_open(source, &request, err) : NULL;
    bool has_it = model && model->extras[kind].weights;
    if (model && !has_it)
        error_set(err, ERROR_INVALID, "%s does not open with it (%s)", manifest->folder.text,
                  model->extras[kind].absence.message);
    model_close(model);
    source_close(source);
    return has_it;
}

static bool check_head(const struct model *model, const struct manifest *manifest,
                       const struct survey *survey, struct error *err)
{
    for (size_t i = 0; i < manifest->n_staying; i++)
        if (!survey->workers[i].report->adds_banks)
            return error_set(err, ERROR_UNSUPPORTED,
                             "worker %s is of a release that cannot add to a stored model; upgrade "
                             "it, and run this again",
                             survey->workers[i].address);
    /* One config describes both, and the checkpoint's may have to replace the folder's. */
    if (!model->extras[EXTRA_VISION].weights && opens_with(manifest, EXTRA_VISION, err))
        return error_set(err, ERROR_INVALID,
                         "it has a vision tower, which this checkpoint lacks; give one with both");
    return true;
}

/* `bytes` gets what the extra's tensors need here. */
static bool check_folder(const struct model *model, const struct manifest *manifest,
                         enum extra_kind kind, uint64_t *bytes, struct error *err)
{
    uint64_t free_bytes;
    *bytes = trunk_copy_bytes_left(model, manifest, kind);
    return folder_free_bytes(manifest->folder.text, &free_bytes, err) &&
           (*bytes <= free_bytes ||
            error_set(err, ERROR_NO_SPACE,
                      "that needs %s in %s, which has %s free; make room, and run this again",
                      size_text(*bytes).text, manifest->folder.text, size_text(free_bytes).text));
}

/* The small files may have been edited, so one is replaced only if the extra needs that. */
static bool describe_extra(struct source *source, const struct manifest *manifest,
                           enum extra_kind kind, struct error *err)
{
    static const char *const configs[] = {GGUF_SIDES_CONFIG, "config.json"};
    const char *folder = manifest->folder.text;
    for (size_t i = 0; !opens_with(manifest, kind, err); i++) {
        if (i == COUNT_OF(configs))
            return false;
        if (source_find(source, configs[i]) &&
            !(source_save(source, configs[i], JSON_MAX_FILE_BYTES, folder, err) &&
              folder_sync(folder, err)))
            return false;
    }
    return true;
}

/* Puts the drafter's banks into the record in memory, or takes them out. */
static void count_head(struct spread *spread, bool counts)
{
    struct manifest *manifest = spread->manifest;
    manifest->n_banks -= manifest->n_draft_banks;
    manifest->n_draft_banks = counts ? spread->model->n_draft_banks : 0;
    manifest->n_banks += manifest->n_draft_banks;
}

static bool gains_banks(const struct spread *spread)
{
    return spread->gains[EXTRA_DRAFTER] &&
           spread->model->n_draft_banks > spread->manifest->n_draft_banks;
}

static void forgo(struct spread *spread, enum extra_kind kind, const struct error *why)
{
    log_warning("%s stays without the model's %s: %s", spread->manifest->name, extra_names[kind],
                why->message);
    spread->gains[kind] = false;
}

/* Only a checkpoint that the user names brings extras, though any later run finishes them. */
void addition_choose(struct spread *spread)
{
    struct manifest *manifest = spread->manifest;
    if (!spread->has_experts) {
        if (manifest->is_adding)
            log_warning("the drafter or vision tower of %s stays partly added; `shimmer spread "
                        "CHECKPOINT --name %s` finishes that",
                        manifest->name, manifest->name);
        return;
    }
    bool lacks_banks = spread->model->n_draft_banks > manifest->n_draft_banks;
    if (!spread->request->origin && !manifest->is_adding) {
        if (lacks_banks)
            log_info("%s lacks the model's own drafter; `shimmer spread %s --name %s` adds it",
                     manifest->name, manifest->source.text, manifest->name);
        return;
    }
    for (enum extra_kind kind = 0; kind < EXTRA_COUNT; kind++)
        spread->gains[kind] =
            (kind == EXTRA_DRAFTER && lacks_banks) ||
            (!spread->copies_trunk && trunk_copy_lacks(spread->model, manifest, kind));
    struct error why;
    if (gains_banks(spread) && !check_head(spread->model, manifest, &spread->survey, &why))
        forgo(spread, EXTRA_DRAFTER, &why);
    manifest->is_adding = spread->gains[EXTRA_DRAFTER] || spread->gains[EXTRA_VISION];
}

/* Slices move to make room for a drafter only if the user has named the workers, as for any move.
 */
bool addition_allot_shares(struct spread *spread, struct error *err)
{
    if (!gains_banks(spread) || spread->request->workers->count == 0)
        return allot_shares(spread, err);
    count_head(spread, true);
    bool fits = allot_shares(spread, err);
    count_head(spread, false);
    return fits || (err->kind == ERROR_NO_SPACE && allot_shares(spread, err));
}

/* The record is not saved again until the drafter is whole. */
static bool send_head(struct spread *spread, struct error *err)
{
    const struct manifest *manifest = spread->manifest;
    size_t first_bank = manifest->n_banks;
    count_head(spread, true);
    for (size_t i = manifest->n_staying; i < spread->survey.n_workers; i++)
        spread->survey.workers[i].report = NULL;
    holders_free(&spread->holders);
    spread->holders = (struct holders){0};
    if (!holders_list(&spread->holders, spread->crew.links, &spread->survey, manifest,
                      manifest->n_staying, err) ||
        !allot_slices(spread, err))
        return false;
    const struct transfer_request transfer = {&spread->holders,        spread->holders.count,
                                              spread->wanted,          spread->model,
                                              spread->request->repair, first_bank};
    return transfer_run(&transfer, &spread->moved_bytes, err);
}

static bool add_extra(struct spread *spread, enum extra_kind kind, struct error *err)
{
    if (!spread->gains[kind])
        return true;
    struct manifest *manifest = spread->manifest;
    bool has_banks = kind == EXTRA_DRAFTER && gains_banks(spread);
    uint64_t bytes;
    bool fits = check_folder(spread->model, manifest, kind, &bytes, err);
    spread->trunk_bytes += fits ? bytes : 0;
    if (!fits || (has_banks && !allot_check_head(spread, err)))
        forgo(spread, kind, err);
    bool adds = spread->gains[kind];
    spread->gains[kind] = false;
    manifest->is_adding = spread->gains[EXTRA_DRAFTER] || spread->gains[EXTRA_VISION];
    if (!adds)
        return manifest_save(manifest, err);
    if ((has_banks && !send_head(spread, err)) || !trunk_copy(spread->model, manifest, kind, err) ||
        !describe_extra(spread->source, manifest, kind, err) || !manifest_save(manifest, err))
        return error_context(err, "the model's %s was not added", extra_names[kind]);
    log_info("%s has gained the model's %s; a server that is running needs a restart to use it",
             manifest->name, extra_names[kind]);
    return true;
}

bool addition_run(struct spread *spread, struct error *err)
{
    return add_extra(spread, EXTRA_VISION, err) && add_extra(spread, EXTRA_DRAFTER, err);
}
