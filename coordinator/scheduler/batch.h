/* The requests that are running, and the steps that advance them together. The scheduler's thread
 * owns it. Start from {.runner = ..., .cache = ...}; one that only adopts needs no cache. */
#pragma once

#include "coordinator/scheduler/prefix_cache.h"
#include "coordinator/scheduler/scheduler.h"

/* The time that answers get to themselves after a step of a long prompt, against that step's. */
#define ANSWERS_SHARE 0.25

struct slot {
    struct request *request; /* NULL if the slot is free */
    struct sequence *sequence;
    size_t n_cached;
    size_t n_ids;  /* in the sequence's list: the prompt and the tokens chosen, computed or not */
    size_t branch; /* where another prompt left this one, so that a state is worth keeping; or 0 */
    size_t n_passed_over;  /* steps in a row that went to other prompts */
    size_t n_turns_waited; /* for its images */
    /* Its part of the step under way. */
    size_t n_rows, lane, last_row;
    struct draft draft, displaced; /* the latter by the head's, and judged all the same */
    size_t n_drafted;              /* of the draft's tokens, which are the last of those rows */
    /* Set when it has to end. */
    bool is_over;
    enum request_end how;
};

struct batch {
    struct runner *runner;
    struct prefix_cache *cache;
    size_t n_running;
    struct slot slots[SCHEDULER_MAX_SLOTS];
    double owed_s;        /* to steps without prompts */
    double latest_step_s; /* 0 if the vision tower has had a turn since */
    uint64_t n_steps, n_prefilled, n_reused, n_decoded, n_drafted, n_accepted;
    double busy_s;
    struct error failure; /* of the latest step, or ERROR_NONE */
};

#define EACH_RUNNING(slot, batch)                                                                  \
    for (__typeof__ (&(batch)->slots[0])(slot) = (batch)->slots;                                   \
         (slot) < (batch)->slots + SCHEDULER_MAX_SLOTS; (slot)++)                                  \
        if ((slot)->request)

static inline bool slot_is_prefilling(const struct slot *slot)
{
    return slot->sequence->tokens.count < slot->request->prompt->count;
}

/* Whether a running request is about to compute a long stretch of this prompt. */
bool batch_is_computing(const struct batch *batch, const struct tokens *prompt);
/* There must be a free slot. */
bool batch_admit(struct batch *batch, struct request *request, struct error *err);
/* Takes on a request whose prompt its caller has computed into a sequence of its own, with these
 * logits. It needs neither `progress` nor `end`, and its slot is never released. */
struct slot *batch_adopt(struct batch *batch, struct request *request, struct sequence *sequence,
                         const float *logits);
/* One step or a turn of the vision tower, after which some slots may be over. None may be before.
 */
void batch_step(struct batch *batch);
/* Frees the slot. The caller ends the request. */
void batch_release(struct batch *batch, struct slot *slot);
