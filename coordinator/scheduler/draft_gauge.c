#include "coordinator/scheduler/draft_gauge.h"

#include "coordinator/scheduler/scheduler.h"

#include <math.h>

#define FADE 0.97
/* What is assumed at first counts as this many guesses. */
#define PRIOR_WEIGHT 3.0
#define LEARNING_RATE 0.25
/* A row has to promise this much more than it costs, since both are estimates. */
#define MARGIN 1.15

static double chance_of(const struct draft_gauge *gauge, uint8_t grade)
{
    static const double priors[DRAFT_GRADES] = {0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.88, 0.95};
    return (gauge->n_right[grade] + PRIOR_WEIGHT * priors[grade]) /
           (gauge->n_judged[grade] + PRIOR_WEIGHT);
}

void draft_gauge_judge(struct draft_gauge *gauge, uint8_t grade, bool right)
{
    gauge->n_right[grade] = gauge->n_right[grade] * FADE + right;
    gauge->n_judged[grade] = gauge->n_judged[grade] * FADE + 1;
}

static double slope_of(const struct draft_gauge *gauge, bool from_ram)
{
    const struct step_cost *cost = &gauge->costs[from_ram];
    return cost->n_timed > 0 ? cost->slope : from_ram ? 0.45 : 0.75;
}

void draft_gauge_time(struct draft_gauge *gauge, bool from_ram, size_t n_rows, double seconds)
{
    struct step_cost *cost = &gauge->costs[from_ram];
    double slope = slope_of(gauge, from_ram), shape = 1 + slope * (double)(n_rows - 1);
    if (cost->scale_s == 0) {
        cost->scale_s = seconds / shape;
        return;
    }
    /* One step that something else held up must not end drafting. */
    double surprise = fmin(fmax(seconds / (cost->scale_s * shape), 0.5), 1.5);
    if (n_rows == 1) {
        cost->scale_s *= pow(surprise, LEARNING_RATE);
        /* Without new evidence, a slope that forbids drafting would never be tried again. */
        cost->slope = slope - 0.002 * fmax(slope - 0.75, 0);
        return;
    }
    double rate = fmax(LEARNING_RATE, 1 / (double)(++cost->n_timed + 1));
    cost->slope = fmin(fmax(slope * pow(surprise, rate * shape / (shape - 1) / 2), 0.02), 1.2);
}

void draft_gauge_choose(const struct draft_gauge *gauge, bool from_ram,
                        const struct draft *const *drafts, size_t count, size_t most_rows,
                        size_t *lengths)
{
    double slope = slope_of(gauge, from_ram), reached[SCHEDULER_MAX_SLOTS];
    double tokens = (double)count, time = 1 + slope * (tokens - 1);
    for (size_t i = 0; i < count; i++) {
        lengths[i] = 0;
        reached[i] = 1;
    }
    for (size_t n_rows = 0; n_rows < most_rows; n_rows++) {
        size_t best = count;
        double gain = MARGIN * slope * tokens / time;
        for (size_t i = 0; i < count; i++) {
            double chance = lengths[i] < drafts[i]->count
                                ? reached[i] * chance_of(gauge, drafts[i]->grades[lengths[i]])
                                : 0;
            best = chance > gain ? i : best;
            gain = fmax(gain, chance);
        }
        if (best == count)
            return;
        lengths[best]++;
        reached[best] = gain;
        tokens += gain;
        time += slope;
    }
}
