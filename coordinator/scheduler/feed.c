/* One sequence's tokens, cut into chunks for the forward path. */
#include "coordinator/scheduler/runner.h"
#include "engine/base/progress.h"
#include "engine/models/images.h"

#include <stdio.h>

/* Half of a shorter prompt would be too little for the matrix kernels. */
#define LEAST_SPLIT_ROWS 128
#define PROGRESS_STEPS 1000000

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
        if ((size_t)ids[i] >= runner->model->vocab &&
            !images_hold(sequence->images, sequence->tokens.count + i, ids[i]))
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

static bool advance_images(struct runner *runner, struct images *images, size_t from, size_t to,
                           struct error *err)
{
    return images_advance(images, runner->model, runner->compute, runner->steps[0]->precise, from,
                          to, err);
}

/* Finishes the image that is under way, and shows how it goes. */
static bool follow_image(struct runner *runner, struct images *images, size_t from, size_t to,
                         struct error *err)
{
    struct images_progress first = images_progress(images, from, to), now = first;
    char label[64];
    snprintf(label, sizeof label, "looking at image %zu", first.index + 1);
    struct progress progress;
    progress_start(&progress, label, PROGRESS_STEPS, (uint64_t)(first.share * PROGRESS_STEPS));
    progress.hides_sizes = true;
    while (now.index == first.index && advance_images(runner, images, from, to, err)) {
        now = images_progress(images, from, to);
        double share = now.index == first.index ? now.share : 1;
        progress_advance(&progress, (uint64_t)(share * PROGRESS_STEPS) - progress.done_bytes);
    }
    progress_finish(&progress);
    return now.index != first.index;
}

/* What takes a single piece of work is over too soon to be worth a word. */
static bool prepare_images(struct runner *runner, struct images *images, size_t from, size_t to,
                           struct error *err)
{
    bool ok = advance_images(runner, images, from, to, err);
    while (ok && !images_are_ready(images, from, to))
        ok = follow_image(runner, images, from, to, err);
    return ok;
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
        if (!prepare_images(runner, sequence->images, known->count, at, err) ||
            !runner_run_steps(runner, n_lanes, err)) {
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
