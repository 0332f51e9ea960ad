/* The forward path: steps go through the layers. Two travel together, so that the trunk of one runs
 * while the workers have the other. */
#include "coordinator/scheduler/runner.h"
#include "engine/models/family.h"

static void hint_next_layer(struct runner *runner, size_t layer)
{
    struct step *step = runner->steps[0];
    const struct family *family = runner->model->family;
    if (!family->guess_routes || layer + 1 >= runner->model->n_layers ||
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
    const struct draft_head *head = draft_head_of(runner->model);
    if (layer + 1 == runner->model->n_layers && !(head && head->needs_all_outputs))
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
        if (layer < runner->model->n_layers)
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
    const struct draft_head *head = draft_head_of(runner->model);
    for (size_t lane = 0; head && lane < n_lanes; lane++)
        if (!head->observe(runner->steps[lane], err))
            return false;
    struct cache_counts after = count_cache(runner);
    runner->drives_idle = 16 * (after.misses - before.misses) < after.hits - before.hits;
    return trunk_check(runner->trunk, err);
}

bool runner_run_head(struct runner *runner, struct error *err)
{
    size_t first = runner->model->n_layers;
    bool ok = dispatch_prepare(runner->dispatch, err);
    for (size_t layer = first; ok && layer < first + runner->head->n_layers; layer++)
        ok = begin_layer(runner, 0, layer, true, err) && end_layer(runner, 0, layer, err);
    return ok;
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
