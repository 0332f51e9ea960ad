#include "coordinator/scheduler/runner.h"

#include "coordinator/cluster/keyring.h"
#include "coordinator/cluster/table_client.h"
#include "coordinator/scheduler/budget.h"
#include "coordinator/spread/whereabouts.h"
#include "engine/base/hash.h"
#include "engine/base/log.h"
#include "engine/base/memory.h"
#include "engine/base/options.h"
#include "engine/base/units.h"
#include "engine/formats/model_path.h"
#include "engine/models/family.h"
#include "engine/models/images.h"

#include <stdlib.h>
#include <string.h>

/* A release that changes any bit of a state must raise this, or saved ones would be continued. */
#define ARITHMETIC_VERSION 1

/* For each drafted row: a copy of every answer's fixed state. */
static uint64_t backup_bytes(const struct model *model, const struct runner_options *options)
{
    return max_size(options->n_sequences, 1) * sequence_bytes(model, 0) / (1 + SEQUENCE_SNAPSHOTS);
}

/* Those copies and the rows' logits may have a thirty-second of the memory. */
static size_t affordable_drafts(const struct model *model, const struct runner_options *options)
{
    uint64_t each = backup_bytes(model, options) + model->vocab * sizeof(float);
    return min_size(MAX_DRAFTS, memory_available() / 32 / each);
}

static bool wants_head(const struct runner *runner, const struct runner_options *options)
{
    const struct model *model = runner->model;
    const struct error *absence = &model->extras[EXTRA_DRAFTER].absence;
    if (runner->draft_mode == DRAFT_OFF)
        return false;
    if (absence->kind != ERROR_NONE)
        log_warning("the model's own drafter is left out: %s", absence->message);
    if (draft_head_of(model) && affordable_drafts(model, options) == 0) {
        log_info("the model's own drafter is left out: there is no memory to check its guesses");
        return false;
    }
    if (runner->draft_mode == DRAFT_AUTO && !budget_affords_drafter(model, memory_available())) {
        log_info("the model's own drafter is left out to save %s; --draft on loads it",
                 size_text(model_extra_bytes(model, EXTRA_DRAFTER)).text);
        return false;
    }
    return true;
}

static void plan_drafts(struct runner *runner, const struct runner_options *options)
{
    struct model *model = runner->model;
    if (options->only_scores)
        runner->draft_mode = DRAFT_OFF;
    if (!wants_head(runner, options))
        model_drop_drafter(model);
    runner->head = draft_head_of(model);
    runner->drafter = &prompt_lookup;
    if (model->n_banks > 0)
        runner->gauge.share = (double)model->top_k / model->banks[0].n_experts;
    if (runner->draft_mode != DRAFT_OFF)
        runner->max_drafts = affordable_drafts(model, options);
}

static size_t chunk_rows(const struct runner *runner, const struct runner_options *options)
{
    const struct model *model = runner->model;
    size_t rows = options->chunk ? (size_t)options->chunk : DEFAULT_CHUNK;
    if (options->prompt_positions)
        rows = min_size(rows, max_size(options->prompt_positions, 1 + runner->max_drafts));
    for (size_t bank = 0; bank < model->n_banks; bank++)
        rows = min_size(rows, MAX_COMPUTE_VALUES / model->banks[bank].hidden);
    return rows;
}

static bool open_model(struct runner *runner, const char *folder,
                       const struct runner_options *options, struct error *err)
{
    struct model_request request = {.precise = options->precise};
    if (manifest_exists(folder)) {
        runner->manifest = manifest_load(folder, err);
        if (!runner->manifest || !manifest_check_complete(runner->manifest, err))
            return false;
        request.banks = runner->manifest->banks;
        request.n_banks = runner->manifest->n_banks;
    }
    runner->compute = compute_new(options->isa, (size_t)options->threads, err);
    runner->source = runner->compute ? model_path_open(folder, err) : NULL;
    if (!runner->source)
        return false;
    runner->model = model_open(runner->source, &request, err);
    if (!runner->model)
        return false;
    plan_drafts(runner, options);
    size_t rows = chunk_rows(runner, options);
    bool one_chunk = options->prompt_positions > 0 && options->prompt_positions <= rows;
    runner->n_lanes = one_chunk ? 1 : DISPATCH_LANES;
    for (size_t lane = 0; lane < runner->n_lanes; lane++) {
        runner->steps[lane] = step_new(runner->model, runner->compute, rows, options->precise, err);
        if (!runner->steps[lane])
            return false;
    }
    runner->logits = arena_alloc(&runner->steps[0]->arena, min_size(rows, LOGITS_ROWS),
                                 runner->model->vocab * sizeof(float));
    return runner->logits || error_no_memory(err, "the logits");
}

static bool parse_draft_mode(const char *text, enum draft_mode *mode, struct error *err)
{
    static const char *const names[] = {
        [DRAFT_AUTO] = "auto", [DRAFT_ON] = "on", [DRAFT_OFF] = "off"};
    int choice = option_choice("--draft", text, names, COUNT_OF(names), err);
    *mode = (enum draft_mode)choice;
    return choice >= 0;
}

static bool identify(const struct runner *runner, struct model_identity *identity,
                     struct error *err)
{
    if (!runner->manifest)
        return model_fingerprint(runner->model, &identity->fingerprint, err);
    identity->fingerprint = runner->manifest->fingerprint;
    identity->n_copies = runner->manifest->n_stored_copies;
    for (size_t copy = 0; copy < identity->n_copies; copy++)
        identity->spread_ids[copy] = copy_id(runner->manifest->spread_id, copy);
    return true;
}

static bool list_workers(const struct manifest *manifest, const struct runner_options *options,
                         struct roster *roster, struct error *err)
{
    if (!whereabouts_list(manifest, options->workers, options->local_workers, roster, err))
        return false;
    if (manifest && options->local_workers &&
        roster->count < roster_count_local(&manifest->workers))
        return error_set(err, ERROR_USAGE,
                         "%s is spread over %zu local workers; leave out --local-workers, or move "
                         "it with `shimmer spread %s --local-workers %zu`",
                         manifest->name, roster_count_local(&manifest->workers), manifest->name,
                         roster->count);
    return roster->count > 0 || roster_from_options(roster, NULL, 1, err);
}

static bool reach_workers(struct runner *runner, const struct model_identity *identity,
                          struct error *err)
{
    runner->members = members_open(&runner->crew, identity, runner->model, err);
    runner->dispatch =
        runner->members ? dispatch_open(runner->members, runner->steps[0], err) : NULL;
    if (!runner->dispatch)
        return false;
    for (size_t lane = 0; runner->model->n_tables > 0 && lane < runner->n_lanes; lane++) {
        struct step *step = runner->steps[lane];
        step->tables = table_client_open(runner->members, step, err);
        if (!step->tables)
            return false;
    }
    return true;
}

static bool start(struct runner *runner, const char *folder, const char *name,
                  const struct runner_options *options, struct error *err)
{
    double started = clock_now_s();
    struct model_identity identity = {.name = name, .n_copies = 1};
    struct roster roster = {0};
    struct trunk_request trunk = {0};
    if (!keyring_choose(options->key_file, err) ||
        !trunk_precision_parse(options->trunk, &trunk.precision, err) ||
        !parse_draft_mode(options->draft, &runner->draft_mode, err) ||
        !open_model(runner, folder, options, err) || !identify(runner, &identity, err) ||
        !list_workers(runner->manifest, options, &roster, err))
        return false;

    const struct budget_request request = {
        .available_bytes = memory_available(),
        /* The requests and sums for the workers are no larger than the step's own buffers. */
        .scratch_bytes = 2 * runner->n_lanes * runner->steps[0]->arena.total_bytes +
                         runner->max_drafts * backup_bytes(runner->model, options) +
                         images_scratch_bytes(runner->model),
        .precision = trunk.precision,
        .context = (size_t)options->context,
        .prompt_positions = options->prompt_positions,
        .answer_positions = options->answer_positions,
        .n_local_workers = roster_count_local(&roster),
        .cache_bytes = options->cache_bytes,
        .n_sequences = options->n_sequences,
        .prefix_bytes = options->prefix_bytes,
    };
    struct budget budget;
    if (!budget_settle(runner->model, &request, &budget, err))
        return false;
    runner->context = budget.context;
    runner->prefix_bytes = budget.prefix_bytes;
    const uint64_t settings[] = {ARITHMETIC_VERSION, identity.fingerprint, options->precise,
                                 trunk.precision};
    runner->state_key = json_hash(hash_bytes(0, settings, sizeof settings), runner->model->config);
    trunk.budget_bytes = budget.trunk_bytes;
    trunk.fingerprint = identity.fingerprint;
    trunk.folder = runner->manifest ? folder : NULL;

    size_t threads = pool_size(compute_pool(runner->compute));
    const struct crew_settings local = {.model = runner->manifest ? NULL : folder,
                                        .isa = options->isa,
                                        .threads = threads,
                                        .cache_bytes = budget.cache_bytes};
    if (!crew_open(&runner->crew, &roster, &local, err))
        return false;
    runner->links = runner->crew.links;
    if (!reach_workers(runner, &identity, err))
        return false;
    runner->trunk = trunk_load(runner->model, runner->compute, &trunk, err);
    /* A streamed matrix passes once, and would be gone again when the second chunk came for it. */
    if (runner->trunk && trunk_is_streamed(runner->trunk))
        runner->n_lanes = 1;
    const struct family *family = runner->model->family;
    if (!runner->trunk || (family->load && !family->load(runner->model, err)))
        return false;
    log_info("%s is ready after %s: %s kernels on %zu thread%s, and %zu %sworker%s",
             runner->model->family->model_type, duration_text(clock_now_s() - started).text,
             compute_isa(runner->compute), threads, threads == 1 ? "" : "s", runner->links->count,
             runner->crew.n_local ? "local " : "", runner->links->count == 1 ? "" : "s");
    return true;
}

struct runner *runner_open(const char *folder, const char *name,
                           const struct runner_options *options, struct error *err)
{
    struct runner *runner = calloc(1, sizeof *runner);
    if (!runner) {
        error_no_memory(err, "the model");
        return NULL;
    }
    if (!start(runner, folder, name, options, err)) {
        runner_close(runner);
        return NULL;
    }
    return runner;
}

void runner_close(struct runner *runner)
{
    if (!runner)
        return;
    for (size_t lane = 0; lane < DISPATCH_LANES && runner->steps[lane]; lane++) {
        table_client_close(runner->steps[lane]->tables);
        step_free(runner->steps[lane]);
    }
    dispatch_close(runner->dispatch);
    members_close(runner->members);
    crew_close(&runner->crew);
    trunk_free(runner->trunk);
    model_close(runner->model);
    source_close(runner->source);
    compute_free(runner->compute);
    free(runner->manifest);
    free(runner);
}
