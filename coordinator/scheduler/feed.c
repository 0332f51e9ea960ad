/* The forward path: tokens go through the layers a chunk at a time. Two chunks travel together, so
 * that the trunk of one runs while the workers have the other. */
#include "coordinator/scheduler/runner.h"
#include "engine/models/family.h"

/* Half of a shorter prompt would be too little for the matrix kernels. */
#define LEAST_SPLIT_ROWS 128

static void hint_next_layer(struct runner *runner, size_t layer)
{
    struct step *step = runner->steps[0];
    const struct family *family = runner->model->family;
    if (!family->guess_routes || layer + 1 == runner->model->n_layers ||
        !hints_choose(&runner->hints, step->n_rows, clock_now_s()))
        return;
    step->guessed.bank = NO_BANK;
    family->guess_routes(step, layer);
    if (step->guessed.bank != NO_BANK)
        dispatch_hint(runner->dispatch, &step->guessed, HINT_ROUTES);
}

struct cache_counts {
    uint64_t hits, misses;
};

static struct cache_counts count_cache(const struct runner *runner)
{
    struct cache_counts counts = {0};
    for (size_t i = 0; i < runner->links->count; i++) {
        counts.hits += dispatch_stats(runner->dispatch)[i].cache_hits;
        counts.misses += dispatch_stats(runner->dispatch)[i].cache_misses;
    }
    return counts;
}

/* What the last layer's experts give a row serves only its logits. */
static void drop_unwanted_routes(struct step *step)
{
    struct routed *routed = &step->routed;
    for (size_t row = 0; routed->n_rows == step->n_rows && row < step->n_rows; row++)
        if (step->rows[row].position < step->rows[row].first_wanted)
            routed->routes[row * routed->top_k].expert = NO_EXPERT;
}

/* Runs a layer up to where it needs the workers' answer. */
static bool begin_layer(struct runner *runner, size_t lane, size_t layer, bool alone,
                        struct error *err)
{
    struct step *step = runner->steps[lane];
    const struct family *family = runner->model->family;
    step->routed.bank = NO_BANK;
    if (!family->before_experts(step, layer, err))
        return false;
    if (step->routed.bank == NO_BANK)
        return true;
    if (layer + 1 == runner->model->n_layers)
        drop_unwanted_routes(step);
    double started = clock_now_s();
    if (!dispatch_submit(runner->dispatch, lane, &step->routed, err))
        return false;
    if (alone)
        hint_next_layer(runner, layer);
    runner->experts_s += clock_now_s() - started;
    return !family->beside_experts || family->beside_experts(step, layer, err);
}

static bool end_layer(struct runner *runner, size_t lane, size_t layer, struct error *err)
{
    struct step *step = runner->steps[lane];
    if (step->routed.bank != NO_BANK) {
        double started = clock_now_s();
        uint64_t n_misses = count_cache(runner).misses;
        if (!dispatch_collect(runner->dispatch, lane, &step->routed, err))
            return false;
        double ended = clock_now_s();
        hints_layer_done(&runner->hints, count_cache(runner).misses > n_misses, ended);
        runner->experts_s += ended - started;
    }
    return runner->model->family->after_experts(step, layer, err);
}

/* The earlier chunk begins each layer first, so the later one finds its keys and its state. */
bool runner_run_steps(struct runner *runner, size_t n_lanes, struct error *err)
{
    size_t n_layers = runner->model->n_layers;
    struct cache_counts before = count_cache(runner);
    hints_begin_step(&runner->hints);
    if (!dispatch_prepare(runner->dispatch, err))
        return false;
    for (size_t lane = 0; lane < n_lanes; lane++)
        if (!runner->model->family->embed(runner->steps[lane], err))
            return false;
    for (size_t layer = 0; layer <= n_layers; layer++)
        for (size_t lane = 0; lane < n_lanes; lane++)
            if ((layer > 0 && !end_layer(runner, lane, layer - 1, err)) ||
                (layer < n_layers && !begin_layer(runner, lane, layer, n_lanes == 1, err)))
                return false;
    struct cache_counts after = count_cache(runner);
    runner->drives_idle = 16 * (after.misses - before.misses) < after.hits - before.hits;
    return trunk_check(runner->trunk, err);
}

static bool all_finite(const float *values, size_t count)
{
    bool finite = true;
    for (size_t i = 0; i < count; i++)
        finite &= isfinite(values[i]) != 0;
    return finite;
}

const float *runner_logits(struct runner *runner, struct step *step, size_t first, size_t n_rows,
                           struct error *err)
{
    runner->model->family->logits(step, first, n_rows, runner->logits);
    if (!trunk_check(runner->trunk, err))
        return NULL;
    if (all_finite(runner->logits, n_rows * runner->model->vocab))
        return runner->logits;
    error_set(err, ERROR_INVALID,
              "the logits are not finite; the weights or the config in %s may be damaged",
              runner->source->location);
    return NULL;
}

/* Makes the logits of the step's rows from `first` on, and returns the last row's. */
static const float *emit_logits(struct runner *runner, struct step *step, size_t first,
                                const struct logits_sink *sink, struct error *err)
{
    size_t vocab = runner->model->vocab, n_rows = 0;
    for (; first < step->n_rows; first += n_rows) {
        n_rows = min_size(step->n_rows - first, LOGITS_ROWS);
        if (!runner_logits(runner, step, first, n_rows, err))
            return NULL;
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

/* Each chunk reads the experts once, so one that fits is cut in two only when they come from RAM,
 * and the workers have processors of their own to overlap with. */
size_t runner_chunk_rows(const struct runner *runner, size_t n_left)
{
    size_t most = runner->steps[0]->max_rows;
    bool split = runner->n_lanes > 1 && runner->drives_idle && runner->crew.n_local == 0 &&
                 n_left >= LEAST_SPLIT_ROWS;
    return split ? min_size(most, divide_up(n_left, 2)) : most;
}

const float *runner_feed(struct runner *runner, struct sequence *sequence, const int32_t *ids,
                         size_t count, const struct logits_sink *sink, struct error *err)
{
    if (!runner_check_tokens(runner, sequence, ids, count, err))
        return NULL;
    struct tokens *known = &sequence->tokens;
    memmove(known->ids + known->count, ids, count * sizeof *ids);
    size_t end = known->count + count, first_wanted = sink ? known->count : end - 1;
    const float *logits = NULL;
    while (known->count < end) {
        size_t at = known->count, n_lanes = 0, chunk = runner_chunk_rows(runner, end - at);
        for (; n_lanes < runner->n_lanes && at < end; n_lanes++) {
            struct step *step = runner->steps[n_lanes];
            step->n_rows = min_size(end - at, chunk);
            for (size_t row = 0; row < step->n_rows; row++, at++)
                step->rows[row] = (struct step_row){sequence, at, known->ids[at], first_wanted};
        }
        if (!runner_run_steps(runner, n_lanes, err)) {
            sequence_recover(sequence);
            return NULL;
        }
        known->count = at;
        for (size_t lane = sink ? 0 : n_lanes - 1; lane < n_lanes && (sink || at == end); lane++) {
            struct step *step = runner->steps[lane];
            logits = emit_logits(runner, step, sink ? 0 : step->n_rows - 1, sink, err);
            if (!logits)
                return NULL;
        }
    }
    return logits;
}
