#include "coordinator/scheduler/runner.h"

#include "coordinator/cluster/table_client.h"
#include "coordinator/scheduler/budget.h"
#include "engine/base/log.h"
#include "engine/base/memory.h"
#include "engine/base/units.h"
#include "engine/formats/model_path.h"
#include "engine/models/family.h"

#include <stdlib.h>
#include <string.h>

/* Rows of logits made at once: enough for the head to run as a matrix product. */
#define LOGITS_ROWS 32

static size_t chunk_rows(const struct model *model, const struct runner_options *options)
{
    size_t rows = options->chunk ? (size_t)options->chunk : DEFAULT_CHUNK;
    if (options->prompt_positions)
        rows = min_size(rows, options->prompt_positions);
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
    size_t rows = chunk_rows(runner->model, options);
    runner->step = step_new(runner->model, runner->compute, rows, options->precise, err);
    if (!runner->step)
        return false;
    runner->logits = arena_alloc(&runner->step->arena, min_size(rows, LOGITS_ROWS),
                                 runner->model->vocab * sizeof(float));
    return runner->logits || error_no_memory(err, "the logits");
}

static bool identify(const struct runner *runner, struct model_identity *identity,
                     struct error *err)
{
    if (!runner->manifest)
        return model_fingerprint(runner->model, &identity->fingerprint, err);
    identity->fingerprint = runner->manifest->fingerprint;
    identity->spread_id = runner->manifest->spread_id;
    return true;
}

static bool list_workers(const struct manifest *manifest, const struct runner_options *options,
                         struct roster *roster, struct error *err)
{
    if (!roster_from_options(roster, options->workers, options->local_workers, err))
        return false;
    if (manifest && options->local_workers &&
        roster->count < roster_count_local(&manifest->workers))
        return error_set(err, ERROR_USAGE,
                         "%s is spread over %zu local workers; leave out --local-workers, or move "
                         "it with `shimmer spread %s --local-workers %zu`",
                         manifest->name, roster_count_local(&manifest->workers), manifest->name,
                         roster->count);
    if (manifest && roster->count == 0)
        *roster = manifest->workers;
    return roster->count > 0 || roster_from_options(roster, NULL, 1, err);
}

static bool start(struct runner *runner, const char *folder, const char *name,
                  const struct runner_options *options, struct error *err)
{
    double started = clock_now_s();
    struct model_identity identity = {.name = name};
    struct roster roster = {0};
    struct trunk_request trunk = {0};
    if (!trunk_precision_parse(options->trunk, &trunk.precision, err) ||
        !open_model(runner, folder, options, err) || !identify(runner, &identity, err) ||
        !list_workers(runner->manifest, options, &roster, err))
        return false;

    const struct budget_request request = {
        .available_bytes = memory_available(),
        /* The requests and sums for the workers are no larger than the step's own buffers. */
        .scratch_bytes = 2 * runner->step->arena.total_bytes,
        .precision = trunk.precision,
        .context = (size_t)options->context,
        .prompt_positions = options->prompt_positions,
        .answer_positions = options->answer_positions,
        .n_local_workers = roster_count_local(&roster),
        .cache_bytes = options->cache_bytes,
    };
    struct budget budget;
    if (!budget_settle(runner->model, &request, &budget, err))
        return false;
    runner->context = budget.context;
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
    runner->dispatch = dispatch_open(runner->links, &identity, runner->step, err);
    if (runner->dispatch && runner->model->n_tables > 0) {
        runner->step->tables =
            table_client_open(runner->links, runner->dispatch, runner->step, err);
        if (!runner->step->tables)
            return false;
    }
    if (runner->dispatch)
        runner->trunk = trunk_load(runner->model, runner->compute, &trunk, err);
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
    if (runner->step)
        table_client_close(runner->step->tables);
    dispatch_close(runner->dispatch);
    crew_close(&runner->crew);
    step_free(runner->step);
    trunk_free(runner->trunk);
    model_close(runner->model);
    source_close(runner->source);
    compute_free(runner->compute);
    free(runner->manifest);
    free(runner);
}

static void hint_next_layer(struct runner *runner, size_t layer)
{
    struct step *step = runner->step;
    const struct family *family = runner->model->family;
    if (!family->guess_routes || layer + 1 == runner->model->n_layers ||
        !hints_choose(&runner->hints, step->n_rows, clock_now_s()))
        return;
    step->guessed.bank = NO_BANK;
    family->guess_routes(step, layer);
    if (step->guessed.bank != NO_BANK)
        dispatch_hint(runner->dispatch, &step->guessed, HINT_ROUTES);
}

static uint64_t count_misses(const struct runner *runner)
{
    uint64_t count = 0;
    for (size_t i = 0; i < runner->links->count; i++)
        count += dispatch_stats(runner->dispatch)[i].cache_misses;
    return count;
}

static bool run_experts(struct runner *runner, size_t layer, struct error *err)
{
    struct step *step = runner->step;
    double started = clock_now_s();
    uint64_t n_misses = count_misses(runner);
    if (!dispatch_submit(runner->dispatch, &step->routed, err))
        return false;
    hint_next_layer(runner, layer);
    const struct family *family = runner->model->family;
    double paused = clock_now_s();
    if (family->beside_experts && !family->beside_experts(step, layer, err))
        return false;
    started += clock_now_s() - paused;
    if (!dispatch_collect(runner->dispatch, &step->routed, err))
        return false;
    double ended = clock_now_s();
    hints_layer_done(&runner->hints, count_misses(runner) > n_misses, ended);
    runner->experts_s += ended - started;
    return true;
}

static bool run_step(struct runner *runner, struct error *err)
{
    struct step *step = runner->step;
    const struct family *family = runner->model->family;
    hints_begin_step(&runner->hints);
    if (!family->embed(step, err))
        return false;
    for (size_t layer = 0; layer < runner->model->n_layers; layer++) {
        step->routed.bank = NO_BANK;
        if (!family->before_experts(step, layer, err) ||
            (step->routed.bank != NO_BANK && !run_experts(runner, layer, err)) ||
            !family->after_experts(step, layer, err))
            return false;
    }
    return trunk_check(runner->trunk, err);
}

static bool all_finite(const float *values, size_t count)
{
    bool finite = true;
    for (size_t i = 0; i < count; i++)
        finite &= isfinite(values[i]) != 0;
    return finite;
}

/* Makes the logits of the step's rows from `first` on, and returns the last row's. */
static const float *emit_logits(struct runner *runner, size_t first, const struct logits_sink *sink,
                                struct error *err)
{
    struct step *step = runner->step;
    size_t vocab = runner->model->vocab, n_rows = 0;
    for (; first < step->n_rows; first += n_rows) {
        n_rows = min_size(step->n_rows - first, LOGITS_ROWS);
        runner->model->family->logits(step, first, n_rows, runner->logits);
        if (!trunk_check(runner->trunk, err))
            return NULL;
        if (!all_finite(runner->logits, n_rows * vocab)) {
            error_set(err, ERROR_INVALID,
                      "the logits are not finite; the weights or the config in %s may be damaged",
                      runner->source->location);
            return NULL;
        }
        for (size_t i = 0; sink && i < n_rows; i++)
            if (!sink->take(sink->context, step->rows[first + i].position,
                            runner->logits + i * vocab, err))
                return NULL;
    }
    return runner->logits + (n_rows - 1) * vocab;
}

bool runner_check_tokens(const struct runner *runner, const struct sequence *sequence,
                         const int32_t *ids, size_t count, struct error *err)
{
    if (count == 0)
        return error_set(err, ERROR_INVALID, "the prompt is empty");
    if (count > sequence->capacity - sequence->tokens.count)
        return error_set(err, ERROR_INVALID,
                         "the prompt has %zu tokens, but the context holds %zu; shorten it or "
                         "raise --ctx",
                         sequence->tokens.count + count, sequence->capacity);
    for (size_t i = 0; i < count; i++)
        if (ids[i] < 0 || (size_t)ids[i] >= runner->model->vocab)
            return error_set(err, ERROR_INVALID,
                             "token %d is outside the model's vocabulary of %zu", ids[i],
                             runner->model->vocab);
    return true;
}

const float *runner_feed(struct runner *runner, struct sequence *sequence, const int32_t *ids,
                         size_t count, const struct logits_sink *sink, struct error *err)
{
    if (!runner_check_tokens(runner, sequence, ids, count, err))
        return NULL;
    struct step *step = runner->step;
    struct tokens *known = &sequence->tokens;
    size_t first_wanted = sink ? known->count : known->count + count - 1;
    const float *logits = NULL;
    for (size_t done = 0; done < count; done += step->n_rows) {
        step->n_rows = min_size(count - done, step->max_rows);
        for (size_t row = 0; row < step->n_rows; row++) {
            known->ids[known->count + row] = ids[done + row];
            step->rows[row] =
                (struct step_row){sequence, known->count + row, ids[done + row], first_wanted};
        }
        if (!run_step(runner, err)) {
            sequence_recover(sequence);
            return NULL;
        }
        known->count += step->n_rows;
        if (sink || done + step->n_rows == count) {
            logits = emit_logits(runner, sink ? 0 : step->n_rows - 1, sink, err);
            if (!logits)
                return NULL;
        }
    }
    return logits;
}
