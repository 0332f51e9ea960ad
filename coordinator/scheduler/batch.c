#include "coordinator/scheduler/batch.h"

#include "coordinator/scheduler/batch_drafts.h"
#include "coordinator/scheduler/batch_images.h"

/* A shared stretch that is worth waiting for, or worth a step and a state of its own. */
#define LEAST_SHARED 32
/* A prompt's rows in a step that others wait for, when it costs no extra reads to keep them few. */
#define POLITE_ROWS 64
/* Steps that shorter prompts may fill while a longer one waits. */
#define MOST_PASSED_OVER 4

static size_t count_computed(const struct slot *slot)
{
    return slot->sequence->tokens.count;
}

static bool takes_snapshots(const struct batch *batch, const struct slot *slot)
{
    return slot->sequence->fixed_bytes > 0 && prefix_cache_is_on(batch->cache);
}

/* Where the slot's rows have to end, for a snapshot or for logits. */
static size_t next_stop(const struct batch *batch, const struct slot *slot)
{
    size_t settled = settled_positions(slot->request->prompt);
    if (!takes_snapshots(batch, slot) || count_computed(slot) >= settled)
        return slot->n_ids;
    return count_computed(slot) < slot->branch ? slot->branch : settled;
}

bool batch_is_computing(const struct batch *batch, const struct tokens *prompt)
{
    size_t n_coming = 0, n_shared;
    EACH_RUNNING (slot, batch) {
        const struct tokens *other = slot->request->prompt;
        if (!slot_is_prefilling(slot))
            continue;
        n_shared = shared_positions(other->ids, other->count, prompt->ids, prompt->count - 1);
        if (takes_snapshots(batch, slot))
            n_shared = settled_positions(other) <= n_shared ? settled_positions(other)
                       : slot->branch <= n_shared           ? slot->branch
                                                            : 0;
        n_coming = max_size(n_coming, n_shared > count_computed(slot) ? n_shared : 0);
    }
    return n_coming >= LEAST_SHARED && prefix_cache_is_on(batch->cache) &&
           n_coming >= prefix_cache_peek(batch->cache, prompt, &n_shared) + LEAST_SHARED;
}

static size_t find_branch(const struct batch *batch, const struct tokens *prompt)
{
    size_t n_shared;
    prefix_cache_peek(batch->cache, prompt, &n_shared);
    EACH_RUNNING (slot, batch) {
        const struct tokens *other = slot->request->prompt;
        n_shared = max_size(n_shared,
                            shared_positions(other->ids, other->count, prompt->ids, prompt->count));
    }
    return n_shared < settled_positions(prompt) ? n_shared : 0;
}

static struct slot *free_slot(struct batch *batch)
{
    struct slot *slot = batch->slots;
    while (slot->request)
        slot++;
    return slot;
}

bool batch_admit(struct batch *batch, struct request *request, struct error *err)
{
    const struct tokens *prompt = request->prompt;
    size_t branch = find_branch(batch, prompt);
    struct sequence *sequence = prefix_cache_borrow(batch->cache, prompt, err);
    if (!sequence)
        return false;
    size_t n_cached = sequence->tokens.count;
    memcpy(sequence->tokens.ids, prompt->ids, prompt->count * sizeof *prompt->ids);
    sequence->images = request->images;
    struct slot *slot = free_slot(batch);
    *slot = (struct slot){request, sequence, n_cached, prompt->count};
    if (branch >= n_cached + LEAST_SHARED && branch > sequence->first_wanted)
        slot->branch = branch;
    /* The next turn needs a snapshot before its changes, even if no step ends at the usual place.
     */
    if (takes_snapshots(batch, slot) && n_cached >= settled_positions(prompt))
        sequence_snapshot(sequence);
    batch->n_running++;
    batch->n_reused += n_cached;
    request->progress(request, n_cached, n_cached);
    return true;
}

void batch_release(struct batch *batch, struct slot *slot)
{
    slot->sequence->images = NULL;
    prefix_cache_give_back(batch->cache, slot->sequence);
    *slot = (struct slot){0};
    batch->n_running--;
}

/* Adds the slot's next rows to a step, until that has `most_rows`. */
static void add_rows(struct batch *batch, struct slot *slot, size_t lane, size_t most_rows)
{
    struct step *step = batch->runner->steps[lane];
    struct sequence *sequence = slot->sequence;
    size_t stop = next_stop(batch, slot);
    for (size_t at = count_computed(slot) + slot->n_rows;
         at < stop + slot->n_drafted && step->n_rows < most_rows; at++, slot->n_rows++) {
        slot->lane = lane;
        slot->last_row = step->n_rows++;
        sequence->first_wanted = stop - 1;
        step->rows[slot->last_row] =
            (struct step_row){sequence, at, sequence->tokens.ids[at], stop - 1};
    }
}

static size_t count_unplanned(const struct batch *batch, const struct slot *slot)
{
    return next_stop(batch, slot) + slot->n_drafted - count_computed(slot) - slot->n_rows;
}

static size_t place_in_line(const struct batch *batch, const struct slot *slot)
{
    return slot->n_passed_over >= MOST_PASSED_OVER ? 0 : count_unplanned(batch, slot);
}

/* The shortest goes first, so that a brief question does not wait behind a long document. */
static struct slot *shortest_prompt(struct batch *batch)
{
    struct slot *best = NULL;
    EACH_RUNNING (slot, batch)
        if (count_unplanned(batch, slot) > 0 && !batch_awaits_images(batch, slot) &&
            (!best || place_in_line(batch, slot) < place_in_line(batch, best)))
            best = slot;
    return best;
}

/* Returns the lanes that have rows. */
static size_t plan_steps(struct batch *batch, size_t *n_answering)
{
    struct runner *runner = batch->runner;
    size_t max_rows = runner->steps[0]->max_rows, n_left = 0;
    for (size_t lane = 0; lane < runner->n_lanes; lane++)
        runner->steps[lane]->n_rows = 0;
    EACH_RUNNING (slot, batch) {
        if (!slot_is_prefilling(slot))
            add_rows(batch, slot, 0, max_rows);
        n_left += count_unplanned(batch, slot);
    }
    *n_answering = runner->steps[0]->n_rows;
    if (*n_answering > 0 && batch->owed_s > 0)
        return 1;
    size_t n_lanes = *n_answering ? 1 : runner->n_lanes,
           most_rows = runner_chunk_rows(runner, n_left);
    if (*n_answering > 0)
        most_rows = runner->drives_idle ? min_size(max_rows, *n_answering + POLITE_ROWS) : max_rows;
    size_t lane = 0;
    for (struct slot *slot; (slot = shortest_prompt(batch));) {
        if (runner->steps[lane]->n_rows >= most_rows && ++lane == n_lanes)
            return n_lanes;
        add_rows(batch, slot, lane, most_rows);
    }
    return lane + 1;
}

static void end_slot(struct slot *slot, enum request_end how)
{
    slot->is_over = true;
    slot->how = how;
}

static void choose_next(struct slot *slot, const float *logits)
{
    struct tokens *history = &slot->sequence->tokens;
    int32_t token;
    if (!slot->request->choose(slot->request, logits, history, &token))
        end_slot(slot, REQUEST_STOPPED);
    else if (history->count + 1 >= history->capacity)
        end_slot(slot, REQUEST_CONTEXT_FULL);
    else
        history->ids[slot->n_ids++] = token;
}

struct slot *batch_adopt(struct batch *batch, struct request *request, struct sequence *sequence,
                         const float *logits)
{
    struct slot *slot = free_slot(batch);
    *slot = (struct slot){request, sequence, .n_ids = sequence->tokens.count};
    batch->n_running++;
    choose_next(slot, logits);
    return slot;
}

/* Draws the token after the slot's next row. The row after that counts only if its drafted token is
 * the one that was drawn. */
static void take_logits(struct batch *batch, struct slot *slot, size_t index, const float *logits)
{
    choose_next(slot, logits);
    if (!slot->is_over &&
        batch_judge_draft(batch, slot, index, slot->sequence->tokens.ids[slot->n_ids - 1])) {
        slot->sequence->tokens.count++;
        batch->n_decoded++;
        batch->n_accepted++;
    }
}

static bool wants_logits(const struct slot *slot)
{
    return slot->n_rows > 0 && !slot->is_over && count_computed(slot) == slot->n_ids;
}

static struct slot *slot_of_row(struct batch *batch, size_t lane, size_t row)
{
    EACH_RUNNING (slot, batch)
        if (slot->lane == lane && wants_logits(slot) && row <= slot->last_row &&
            row + slot->n_drafted >= slot->last_row)
            return slot;
    return NULL;
}

/* Adjacent rows share one pass over the head. */
static void hand_out_logits(struct batch *batch, size_t lane)
{
    struct step *step = batch->runner->steps[lane];
    for (size_t first = 0, count; first < step->n_rows; first += max_size(count, 1)) {
        struct slot *slots[LOGITS_ROWS];
        for (count = 0;
             count < LOGITS_ROWS && (slots[count] = slot_of_row(batch, lane, first + count));)
            count++;
        const float *logits =
            count ? runner_logits(batch->runner, step, first, count, &batch->failure) : NULL;
        for (size_t i = 0; i < count; i++) {
            struct slot *slot = slots[i];
            if (!logits)
                end_slot(slot, REQUEST_FAILED);
            else if (wants_logits(slot))
                take_logits(batch, slot, first + i + slot->n_drafted - slot->last_row,
                            logits + i * step->model->vocab);
        }
    }
}

static void advance(struct batch *batch, struct slot *slot)
{
    bool was_prefilling = slot_is_prefilling(slot);
    size_t count = slot->sequence->tokens.count += slot->n_rows - slot->n_drafted;
    *(was_prefilling ? &batch->n_prefilled : &batch->n_decoded) += slot->n_rows - slot->n_drafted;
    batch->n_drafted += slot->n_drafted;
    if (!was_prefilling)
        return;
    if (takes_snapshots(batch, slot) && count == slot->branch)
        prefix_cache_keep_copy(batch->cache, slot->sequence);
    if (takes_snapshots(batch, slot) && count == settled_positions(slot->request->prompt))
        sequence_snapshot(slot->sequence);
    slot->request->progress(slot->request, slot->n_cached, count);
}

void batch_step(struct batch *batch)
{
    if (batch_advance_images(batch))
        return;
    double started = clock_now_s();
    batch_plan_drafts(batch);
    double drafted = clock_now_s();
    size_t n_answering, n_lanes = plan_steps(batch, &n_answering);
    bool has_prompts = batch->runner->steps[0]->n_rows > n_answering;
    bool prompts_remain = shortest_prompt(batch) != NULL;
    uint64_t drafted_before = batch->n_drafted, accepted_before = batch->n_accepted;
    bool from_ram = batch->runner->drives_idle;
    batch->failure.kind = ERROR_NONE;
    bool ok = runner_run_steps(batch->runner, n_lanes, &batch->failure);
    EACH_RUNNING (slot, batch) {
        slot->n_passed_over = slot->n_rows > 0 ? 0 : slot->n_passed_over + has_prompts;
        if (slot->n_rows > 0 && ok) {
            advance(batch, slot);
        } else if (slot->n_rows > 0) {
            sequence_recover(slot->sequence);
            end_slot(slot, REQUEST_FAILED);
        }
    }
    for (size_t lane = 0; ok && lane < n_lanes; lane++)
        hand_out_logits(batch, lane);
    EACH_RUNNING (slot, batch)
        sequence_end_drafts(slot->sequence);
    double elapsed_s = clock_now_s() - started;
    size_t n_drafted = batch->n_drafted - drafted_before;
    if (ok && !has_prompts && n_answering > n_drafted)
        draft_gauge_time(&batch->runner->gauge, from_ram,
                         (struct timed_step){n_answering - n_drafted, n_drafted,
                                             batch->n_accepted - accepted_before,
                                             elapsed_s - (drafted - started)});
    if (!has_prompts)
        batch->owed_s -= elapsed_s;
    else
        batch->owed_s = n_answering > 0 && prompts_remain ? elapsed_s * ANSWERS_SHARE : 0;
    batch->latest_step_s = elapsed_s;
    batch->busy_s += elapsed_s;
    batch->n_steps++;
}
