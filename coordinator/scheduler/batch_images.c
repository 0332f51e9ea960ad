#include "coordinator/scheduler/batch_images.h"

#include "engine/models/images.h"

static size_t end_of_next_chunks(const struct runner *runner, const struct slot *slot)
{
    return slot->sequence->tokens.count + runner->n_lanes * runner->steps[0]->max_rows;
}

bool batch_awaits_images(const struct batch *batch, const struct slot *slot)
{
    return !images_are_ready(slot->sequence->images, slot->sequence->tokens.count,
                             end_of_next_chunks(batch->runner, slot));
}

/* A turn is as long as the step before it, so that neither starves the other. */
bool batch_advance_images(struct batch *batch)
{
    struct runner *runner = batch->runner;
    struct slot *next = NULL;
    bool has_answers = false, has_rows = false;
    EACH_RUNNING (slot, batch) {
        bool waits = batch_awaits_images(batch, slot);
        slot->n_turns_waited = waits ? slot->n_turns_waited + 1 : 0;
        /* One tower at a time, for its memory, and the prompt that came first. */
        if (waits && (!next || slot->n_turns_waited > next->n_turns_waited))
            next = slot;
        has_rows |= !waits;
        has_answers |= !slot_is_prefilling(slot);
    }
    if (!next || (has_rows && batch->latest_step_s == 0) || (has_answers && batch->owed_s > 0))
        return false;
    double started = clock_now_s();
    batch->failure.kind = ERROR_NONE;
    do {
        next->is_over = !images_advance(next->sequence->images, runner->model, runner->compute,
                                        runner->steps[0]->precise, next->sequence->tokens.count,
                                        end_of_next_chunks(runner, next), &batch->failure) ||
                        !trunk_check(runner->trunk, &batch->failure);
    } while (!next->is_over && batch_awaits_images(batch, next) &&
             clock_now_s() - started < batch->latest_step_s);
    if (next->is_over)
        next->how = REQUEST_FAILED;
    double elapsed_s = clock_now_s() - started;
    batch->latest_step_s = 0;
    batch->owed_s = has_answers ? elapsed_s * ANSWERS_SHARE : 0;
    batch->busy_s += elapsed_s;
    return true;
}
