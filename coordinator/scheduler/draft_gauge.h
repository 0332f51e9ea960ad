/* How many drafted tokens are worth checking. It measures how often each grade of guess is right,
 * and what a further row adds to a step's time, which from a cold drive is nearly a whole token's.
 * Pure arithmetic. Start from {0}. */
#pragma once

#include "coordinator/scheduler/drafter.h"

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
    } costs[2];
};

/* A guess whose forerunners were right has met the token that was drawn, checked or not. */
void draft_gauge_judge(struct draft_gauge *gauge, uint8_t grade, bool right);
/* A step of answers alone has ended. */
void draft_gauge_time(struct draft_gauge *gauge, bool from_ram, size_t n_rows, bool has_drafts,
                      double seconds);
/* Sets lengths[count], for the most tokens a second, with at most `most_rows` drafted rows in all.
 */
void draft_gauge_choose(const struct draft_gauge *gauge, bool from_ram,
                        const struct draft *const *drafts, size_t count, size_t most_rows,
                        size_t *lengths);
