#include "coordinator/scheduler/head_drafter.h"

#include "engine/kernels/vector.h"

#include <assert.h>
#include <math.h>

size_t head_drafter_room(const struct runner *runner)
{
    if (!runner->head || !runner->members->atlas.has_draft_banks)
        return 0;
    return runner->steps[0]->max_rows / runner->head->block;
}

static uint8_t grade_of(float log_odds)
{
    static const float bounds[DRAFT_LEVELS - 1] = {-1.5F, -0.6F, 0, 0.6F, 1.3F, 2.2F, 3.5F};
    uint8_t level = 0;
    while (level < COUNT_OF(bounds) && log_odds >= bounds[level])
        level++;
    return HEAD_GRADES + level;
}

static int32_t latest_token(const struct head_job *job)
{
    const struct tokens *tokens = &job->sequence->tokens;
    return job->draft->count ? job->draft->ids[job->draft->count - 1] : tokens->ids[tokens->count];
}

/* The likeliest token is the one that the model is likeliest to draw, at any temperature. */
static bool guess(struct runner *runner, struct head_job *job, size_t row, float *logits,
                  const struct logits_sink *sink, struct error *err)
{
    const struct draft_head *head = runner->head;
    struct draft *draft = job->draft;
    size_t vocab = runner->model->vocab, best = 0;
    float log_odds =
        head->refine ? head->refine(runner->steps[0], row, latest_token(job), logits) : 0;
    if (sink && !sink->take(sink->context, job->sequence->tokens.count + draft->count, logits, err))
        return false;
    for (size_t id = 1; id < vocab; id++)
        best = logits[id] > logits[best] ? id : best;
    if (!head->refine) {
        vector_softmax(runner->compute, logits, logits, vocab);
        log_odds = logf(logits[best] / fmaxf(1 - logits[best], 1e-7F));
    }
    job->log_odds[draft->count] = log_odds;
    draft->grades[draft->count] = grade_of(log_odds);
    draft->ids[draft->count++] = (int32_t)best;
    return true;
}

bool head_drafter_run(struct runner *runner, struct head_job *jobs, size_t n_jobs, size_t n_passes,
                      const struct logits_sink *sink, struct error *err)
{
    const struct draft_head *head = runner->head;
    struct step *step = runner->steps[0];
    assert(head->block > 0);
    for (size_t i = 0; i < n_jobs; i++)
        jobs[i].draft->count = 0;
    for (size_t pass = 0; pass < n_passes; pass++) {
        step->n_rows = 0;
        for (const struct head_job *job = jobs; job < jobs + n_jobs; job++) {
            size_t first = job->sequence->tokens.count + job->draft->count;
            for (size_t at = first; at < first + head->block; at++)
                step->rows[step->n_rows++] =
                    (struct step_row){job->sequence, at, latest_token(job)};
        }
        step->pass = pass;
        head->embed(step);
        bool ok = runner_run_head(runner, err);
        step->pass = 0;
        if (!ok)
            return false;
        for (size_t row = 0; row < step->n_rows; row++) {
            if (row % LOGITS_ROWS == 0)
                head->logits(step, row, min_size(step->n_rows - row, LOGITS_ROWS), runner->logits);
            if (!guess(runner, &jobs[row / head->block], row,
                       runner->logits + row % LOGITS_ROWS * runner->model->vocab, sink, err))
                return false;
        }
    }
    return true;
}
