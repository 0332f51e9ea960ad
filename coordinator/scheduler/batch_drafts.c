#include "coordinator/scheduler/batch_drafts.h"

#include "coordinator/scheduler/head_drafter.h"
#include "engine/base/log.h"

#define HEAD_PAUSE_S 60.0

struct answers {
    size_t count, room; /* the drafted rows that they may have in all */
    struct slot *slots[SCHEDULER_MAX_SLOTS];
    const struct draft *drafts[SCHEDULER_MAX_SLOTS];
};

static size_t most_drafts(const struct runner *runner, const struct slot *slot)
{
    const struct request *request = slot->request;
    /* The last token of an answer, or of the context, is drawn but never computed. */
    size_t end = slot->sequence->tokens.capacity;
    if (request->max_tokens > 0 && request->max_tokens < end - request->prompt->count)
        end = request->prompt->count + request->max_tokens;
    return min_size(runner->max_drafts, end - min_size(end, slot->n_ids + 1));
}

static void look_up(const struct runner *runner, struct slot *slot)
{
    struct tokens known = slot->sequence->tokens;
    known.count = slot->n_ids;
    size_t most = most_drafts(runner, slot);
    slot->draft.count = slot->displaced.count = 0;
    if (most > 0)
        runner->drafter->propose(runner->drafter, &known, most, &slot->draft);
}

/* A lost worker or a damaged slice has been reported already, and takes the head's room away until
 * it is back. Any other fault would come again in every step. */
static void pause_head(struct runner *runner, const struct error *why)
{
    if (head_drafter_room(runner) == 0)
        return;
    log_warning("%s. Going on without the model's own drafter for a minute", why->message);
    runner->head_resumes_s = clock_now_s() + HEAD_PAUSE_S;
}

/* The head drafts for the answers to which it promises more than their own text does. */
static void consult_head(struct runner *runner, const struct answers *answers)
{
    size_t most_jobs = head_drafter_room(runner), n_jobs = 0;
    if (most_jobs == 0 || answers->room == 0 || clock_now_s() < runner->head_resumes_s)
        return;
    const struct draft_head *head = runner->head;
    struct head_offer offer = {.block = head->block, .max_passes = head->max_passes};
    struct head_job jobs[SCHEDULER_MAX_SLOTS];
    for (size_t i = 0; i < answers->count && n_jobs < most_jobs; i++) {
        struct slot *slot = answers->slots[i];
        size_t most = min_size(most_drafts(runner, slot), answers->room);
        offer.is_for[i] =
            most > 0 && draft_gauge_prefers_head(&runner->gauge, &slot->draft,
                                                 min_size(most, head->block * head->max_passes));
        if (!offer.is_for[i])
            continue;
        offer.max_passes = min_size(offer.max_passes, divide_up(most, head->block));
        jobs[n_jobs++] = (struct head_job){slot->sequence, &slot->draft};
    }
    size_t n_passes = n_jobs > 0 ? offer.max_passes : 0;
    if (n_passes > 0 && runner->draft_mode == DRAFT_AUTO)
        n_passes = draft_gauge_passes(&runner->gauge, runner->drives_idle, answers->drafts,
                                      answers->count, answers->room, &offer);
    if (n_passes == 0)
        return;
    for (size_t i = 0; i < answers->count; i++)
        if (offer.is_for[i])
            answers->slots[i]->displaced = answers->slots[i]->draft;
    double started = clock_now_s();
    struct error why;
    bool ok = head_drafter_run(runner, jobs, n_jobs, n_passes, NULL, &why);
    if (ok)
        draft_gauge_time_passes(&runner->gauge, runner->drives_idle, n_passes,
                                clock_now_s() - started);
    else
        pause_head(runner, &why);
    for (size_t i = 0; i < answers->count; i++) {
        struct slot *slot = answers->slots[i];
        if (!ok && offer.is_for[i]) {
            slot->draft = slot->displaced;
            slot->displaced.count = 0;
        }
        slot->draft.count = min_size(slot->draft.count, most_drafts(runner, slot));
    }
}

void batch_plan_drafts(struct batch *batch)
{
    struct runner *runner = batch->runner;
    struct answers answers = {0};
    size_t max_rows = runner->steps[0]->max_rows, lengths[SCHEDULER_MAX_SLOTS];
    EACH_RUNNING (slot, batch) {
        slot->n_rows = slot->n_drafted = 0;
        if (slot_is_prefilling(slot))
            continue;
        look_up(runner, slot);
        answers.drafts[answers.count] = &slot->draft;
        answers.slots[answers.count++] = slot;
    }
    size_t n_spared = answers.count < batch->n_running ? max_rows / 2 : 0;
    answers.room = max_rows - min_size(max_rows, answers.count + n_spared);
    consult_head(runner, &answers);
    for (size_t i = 0; i < answers.count; i++)
        lengths[i] = answers.drafts[i]->count;
    if (runner->draft_mode == DRAFT_AUTO && answers.count > 0)
        draft_gauge_choose(&runner->gauge, runner->drives_idle, answers.drafts, answers.count,
                           answers.room, lengths);
    for (size_t i = 0; i < answers.count; i++) {
        struct slot *slot = answers.slots[i];
        size_t length = min_size(lengths[i], answers.room);
        struct error ignored; /* Without memory for them, an answer goes on without drafts. */
        if (!sequence_begin_drafts(slot->sequence, slot->n_ids, length, &ignored))
            continue;
        memcpy(slot->sequence->tokens.ids + slot->n_ids, slot->draft.ids, length * sizeof(int32_t));
        slot->n_drafted = length;
        answers.room -= length;
    }
}

bool batch_judge_draft(struct batch *batch, const struct slot *slot, size_t index, int32_t drawn)
{
    struct draft_gauge *gauge = &batch->runner->gauge;
    if (index == 0 && slot->displaced.count > 0)
        draft_gauge_judge(gauge, &slot->displaced, 0, drawn == slot->displaced.ids[0]);
    if (index >= slot->draft.count)
        return false;
    bool right = drawn == slot->draft.ids[index];
    draft_gauge_judge(gauge, &slot->draft, index, right);
    return right && index < slot->n_drafted;
}
