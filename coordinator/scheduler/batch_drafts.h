/* The drafts of a batch's answers: who proposes them, and how many are checked. */
#pragma once

#include "coordinator/scheduler/batch.h"

/* Begins a step: gives the answers as many drafted rows as pay. Prompts keep half of its rows. */
void batch_plan_drafts(struct batch *batch);
/* The token that was drawn after the first `index` of a slot's guesses. Returns whether it is the
 * next of them, and that was a row of the step. */
bool batch_judge_draft(struct batch *batch, const struct slot *slot, size_t index, int32_t drawn);
