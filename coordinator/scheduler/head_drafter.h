/* Drafts by the model's own head, for several sequences at once. The runner's thread calls it,
 * between steps: it uses the first step's memory and the runner's logits. */
#pragma once

#include "coordinator/scheduler/runner.h"

struct head_job {
    struct sequence *sequence; /* its latest step gave logits, and the token drawn is in its list */
    struct draft *draft;
    float log_odds[MAX_DRAFTS]; /* of each guess, by the head's own account */
};

/* How many sequences a pass can take: 0 if there is no head, or its experts are not all at hand. */
size_t head_drafter_room(const struct runner *runner);
/* Each sequence must have room for the tokens. `sink`, if not NULL, gets each guess's logits. */
bool head_drafter_run(struct runner *runner, struct head_job *jobs, size_t n_jobs, size_t n_passes,
                      const struct logits_sink *sink, struct error *err);
