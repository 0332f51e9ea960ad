/* How many drafted tokens are worth checking. It measures how often each grade of guess is right,
 * what a further row adds to a step's time, which from a cold drive is nearly a whole token's, and
 * what a pass of the model's own head takes. Pure arithmetic. Start from {0}. */
#pragma once

#include "coordinator/scheduler/drafter.h"

#define MAX_ANSWERS 64 /* in one step */
#define RECENT_DRAFTS 16

enum draft_mode {
    DRAFT_AUTO,
    DRAFT_ON, /* every guess is checked */
    DRAFT_OFF,
};

struct draft_gauge {
    double share; /* of a layer's experts that one token uses; the caller sets it */
    double n_right[DRAFT_GRADES], n_judged[DRAFT_GRADES]; /* fading */
    /* A step takes scale * (1 + slope * (load - 1)): one of each for when the experts come from the
     * drives, and for when they come from RAM. Zero until measured. The load is the rows or, from
     * the drives, the experts that so many use, in tokens' worth. */
    struct step_cost {
        double scale_s, slope;
        size_t n_timed, n_unchecked; /* steps with drafts: in all, and since one without */
        double pass_s;               /* of the head */
    } costs[2];
    /* The head's latest drafts, as far as they were judged: what its next is expected to be like.
     */
    struct draft recent[RECENT_DRAFTS];
    size_t n_drafts;  /* in all */
    double untried_s; /* in steps, since the head last tried a further pass */
    double saved;     /* by drafting lately, in plain steps; negative if it has lost */
};

/* A step of answers alone, without the head's passes. */
struct timed_step {
    size_t n_answers, n_drafted, n_accepted;
    double seconds;
};

/* What the head could draft, in place of some of the answers' drafts. */
struct head_offer {
    size_t block, max_passes;
    bool is_for[MAX_ANSWERS];
};

/* A guess whose forerunners were right has met the token that was drawn, checked or not.
 * A draft's guesses are judged one after another. */
void draft_gauge_judge(struct draft_gauge *gauge, const struct draft *draft, size_t index,
                       bool right);
void draft_gauge_time(struct draft_gauge *gauge, bool from_ram, struct timed_step step);
void draft_gauge_time_passes(struct draft_gauge *gauge, bool from_ram, size_t n_passes,
                             double seconds);

/* Whether more would be accepted of `length` guesses by the head than of this draft. */
bool draft_gauge_prefers_head(const struct draft_gauge *gauge, const struct draft *draft,
                              size_t length);
/* The passes to ask of the head, before draft_gauge_choose is given the result. */
size_t draft_gauge_passes(struct draft_gauge *gauge, bool from_ram,
                          const struct draft *const *drafts, size_t count, size_t most_rows,
                          const struct head_offer *offer);
/* Sets lengths[count], for the most tokens a second, with at most `most_rows` drafted rows in all.
 */
void draft_gauge_choose(const struct draft_gauge *gauge, bool from_ram,
                        const struct draft *const *drafts, size_t count, size_t most_rows,
                        size_t *lengths);
