#include "coordinator/scheduler/draft_gauge.h"

#include "coordinator/scheduler/scheduler.h"

#include <math.h>

#define FADE 0.97
/* What is assumed at first counts as this many guesses. */
#define PRIOR_WEIGHT 3.0
#define RAM_SLOPE 0.45
#define DRIVE_SLOPE 0.85
#define MOST_UNCHECKED 8
#define LEARNING_RATE 0.25
/* A guess's chance is divided by this, since it and the cost are estimates. */
#define MARGIN 1.1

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
    return cost->n_timed > 0 ? cost->slope : from_ram ? RAM_SLOPE : DRIVE_SLOPE;
}

static double shape_of(const struct draft_gauge *gauge, bool from_ram, size_t n_rows)
{
    double load = (double)n_rows;
    if (!from_ram && gauge->share > 0)
        load = (1 - pow(1 - gauge->share, load)) / gauge->share;
    return 1 + slope_of(gauge, from_ram) * (load - 1);
}

void draft_gauge_time(struct draft_gauge *gauge, bool from_ram, size_t n_rows, bool has_drafts,
                      double seconds)
{
    struct step_cost *cost = &gauge->costs[from_ram];
    double slope = slope_of(gauge, from_ram), shape = shape_of(gauge, from_ram, n_rows);
    if (cost->scale_s == 0) {
        cost->scale_s = has_drafts ? 0 : seconds / shape;
        return;
    }
    /* One step that something else held up must not end drafting. */
    double surprise = fmin(fmax(seconds / (cost->scale_s * shape), 0.5), 1.5);
    cost->n_unchecked = has_drafts ? cost->n_unchecked + 1 : 0;
    if (!has_drafts || shape <= 1) {
        cost->scale_s *= pow(surprise, LEARNING_RATE);
        /* Without new evidence, a slope that forbids drafting would never be tried again. */
        cost->slope = slope - 0.002 * fmax(slope - DRIVE_SLOPE, 0);
        return;
    }
    double rate = fmax(LEARNING_RATE, 1 / (double)(++cost->n_timed + 1));
    cost->slope = fmin(fmax(slope * pow(surprise, rate * shape / (shape - 1) / 2), 0.02), 1.2);
}

void draft_gauge_choose(const struct draft_gauge *gauge, bool from_ram,
                        const struct draft *const *drafts, size_t count, size_t most_rows,
                        size_t *lengths)
{
    double reached[SCHEDULER_MAX_SLOTS], tokens = (double)count;
    double best_rate = tokens / shape_of(gauge, from_ram, count);
    size_t tried[SCHEDULER_MAX_SLOTS];
    for (size_t i = 0; i < count; i++) {
        lengths[i] = tried[i] = 0;
        reached[i] = 1;
    }
    /* Only a step without drafts tells what they are to be measured against. */
    const struct step_cost *cost = &gauge->costs[from_ram];
    if (cost->scale_s == 0 || cost->n_unchecked == MOST_UNCHECKED)
        return;
    /* Later rows cost less than earlier ones, so a long draft can pay where a short one does not.
     */
    for (size_t n_rows = 1; n_rows <= most_rows; n_rows++) {
        size_t likeliest = count;
        double gain = 0;
        for (size_t i = 0; i < count; i++) {
            double chance = tried[i] < drafts[i]->count
                                ? reached[i] * chance_of(gauge, drafts[i]->grades[tried[i]])
                                : 0;
            likeliest = chance > gain ? i : likeliest;
            gain = fmax(gain, chance);
        }
        if (likeliest == count)
            return;
        tried[likeliest]++;
        reached[likeliest] = gain;
        tokens += gain / MARGIN;
        double rate = tokens / shape_of(gauge, from_ram, count + n_rows);
        if (rate > best_rate) {
            best_rate = rate;
            memcpy(lengths, tried, count * sizeof *lengths);
        }
    }
}
