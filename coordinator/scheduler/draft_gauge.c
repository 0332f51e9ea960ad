#include "coordinator/scheduler/draft_gauge.h"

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
#define HOPED_GRADE (HEAD_GRADES + 5)
/* One more pass of the head than pays is tried, for this part of the time. */
#define TRIAL_SHARE 0.005
/* What is assumed may be far from the truth, and a short answer is over before that is learned. So
 * a step risks only what drafting has saved, and a stake, which grows back. In plain steps: */
#define STAKE 1.5
#define REGROWTH 0.01
#define MOST_SAVED 16.0

static double chance_of(const struct draft_gauge *gauge, size_t grade)
{
    static const double priors[DRAFT_GRADES] = {
        [LOOKUP_GRADES] = 0.3, 0.4, 0.5,  0.6,  0.7, 0.8, 0.88, 0.95,
        [HEAD_GRADES] = 0.15,  0.3, 0.45, 0.55, 0.7, 0.8, 0.88, 0.95};
    return (gauge->n_right[grade] + PRIOR_WEIGHT * priors[grade]) /
           (gauge->n_judged[grade] + PRIOR_WEIGHT);
}

void draft_gauge_judge(struct draft_gauge *gauge, const struct draft *draft, size_t index,
                       bool right)
{
    uint8_t grade = draft->grades[index];
    gauge->n_right[grade] = gauge->n_right[grade] * FADE + right;
    gauge->n_judged[grade] = gauge->n_judged[grade] * FADE + 1;
    if (grade < HEAD_GRADES)
        return;
    gauge->n_drafts += index == 0;
    struct draft *recent = &gauge->recent[(gauge->n_drafts - 1) % RECENT_DRAFTS];
    *recent = *draft;
    recent->count = index + 1;
}

static double usual_slope(bool from_ram)
{
    return from_ram ? RAM_SLOPE : DRIVE_SLOPE;
}

static double slope_of(const struct draft_gauge *gauge, bool from_ram)
{
    const struct step_cost *cost = &gauge->costs[from_ram];
    return cost->n_timed > 0 ? cost->slope : usual_slope(from_ram);
}

static double load_of(const struct draft_gauge *gauge, bool from_ram, size_t n_rows)
{
    if (from_ram || gauge->share <= 0)
        return (double)n_rows;
    return (1 - pow(1 - gauge->share, (double)n_rows)) / gauge->share;
}

static double shape_of(const struct draft_gauge *gauge, bool from_ram, size_t n_rows)
{
    return 1 + slope_of(gauge, from_ram) * (load_of(gauge, from_ram, n_rows) - 1);
}

/* One great loss must not end drafting for long, nor old gains hide new losses. */
static void add_saving(struct draft_gauge *gauge, double steps)
{
    gauge->saved = fmin(fmax(gauge->saved + steps, -STAKE - 1), MOST_SAVED);
}

static void settle(struct draft_gauge *gauge, bool from_ram, struct timed_step step)
{
    double n_answers = (double)step.n_answers;
    double plain_s = gauge->costs[from_ram].scale_s * shape_of(gauge, from_ram, step.n_answers);
    /* Well beyond a step for each row, the delay is something else's. */
    double delay =
        fmin(fmax(step.seconds / plain_s - 1, 0), 1.5 * (double)step.n_drafted / n_answers);
    add_saving(gauge, (double)step.n_accepted / n_answers - delay + REGROWTH * (1 + delay));
}

void draft_gauge_time(struct draft_gauge *gauge, bool from_ram, struct timed_step step)
{
    size_t n_rows = step.n_answers + step.n_drafted;
    bool has_drafts = step.n_drafted > 0;
    struct step_cost *cost = &gauge->costs[from_ram];
    double slope = slope_of(gauge, from_ram), shape = shape_of(gauge, from_ram, n_rows);
    gauge->untried_s += step.seconds;
    if (cost->scale_s == 0) {
        cost->scale_s = has_drafts ? 0 : step.seconds / shape;
        return;
    }
    settle(gauge, from_ram, step);
    /* One step that something else held up must not end drafting. */
    double surprise = fmin(fmax(step.seconds / (cost->scale_s * shape), 0.5), 1.5);
    cost->n_unchecked = has_drafts ? cost->n_unchecked + 1 : 0;
    if (!has_drafts || shape <= 1) {
        cost->scale_s *= pow(surprise, LEARNING_RATE);
        /* Without new evidence, a slope that forbids drafting would never be tried again. */
        cost->slope = slope - 0.002 * fmax(slope - usual_slope(from_ram), 0);
        return;
    }
    double rate = fmax(LEARNING_RATE, 1 / (double)(++cost->n_timed + 1));
    cost->slope = fmin(fmax(slope * pow(surprise, rate * shape / (shape - 1) / 2), 0.02), 1.2);
}

void draft_gauge_time_passes(struct draft_gauge *gauge, bool from_ram, size_t n_passes,
                             double seconds)
{
    struct step_cost *cost = &gauge->costs[from_ram];
    double each_s = seconds / (double)n_passes;
    cost->pass_s =
        cost->pass_s > 0 ? cost->pass_s * sqrt(fmin(each_s / cost->pass_s, 1.5)) : each_s;
    if (cost->scale_s > 0)
        add_saving(gauge, -(double)n_passes * cost->pass_s / cost->scale_s);
}

/* Only a step without drafts tells what they are to be measured against. */
static bool needs_plain_step(const struct step_cost *cost)
{
    return cost->scale_s == 0 || cost->n_unchecked == MOST_UNCHECKED;
}

/* What a step is expected to give, and its time in plain tokens'. */
struct yield {
    double tokens, time;
};

static struct yield choose(const struct draft_gauge *gauge, bool from_ram,
                           const struct draft *const *drafts, size_t count, size_t most_rows,
                           size_t *lengths)
{
    double reached[MAX_ANSWERS], tokens = (double)count;
    struct yield best = {tokens, shape_of(gauge, from_ram, count)};
    size_t tried[MAX_ANSWERS];
    for (size_t i = 0; i < count; i++) {
        lengths[i] = tried[i] = 0;
        reached[i] = 1;
    }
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
            break;
        tried[likeliest]++;
        reached[likeliest] = gain;
        tokens += gain / MARGIN;
        double time = shape_of(gauge, from_ram, count + n_rows);
        if (tokens / time > best.tokens / best.time) {
            best = (struct yield){tokens, time};
            memcpy(lengths, tried, count * sizeof *lengths);
        }
    }
    return best;
}

/* Each answer may always risk one row, or nothing more would be learned or saved. */
static size_t affordable_rows(const struct draft_gauge *gauge, bool from_ram, size_t count,
                              size_t most_rows)
{
    double slope = gauge->costs[from_ram].n_timed > 1 ? slope_of(gauge, from_ram) : 1;
    double load = load_of(gauge, from_ram, count);
    double most_load = load + (STAKE + gauge->saved) * (1 / slope + load - 1);
    size_t n_rows = min_size(count, most_rows);
    while (n_rows < most_rows && load_of(gauge, from_ram, count + n_rows + 1) <= most_load)
        n_rows++;
    return n_rows;
}

void draft_gauge_choose(const struct draft_gauge *gauge, bool from_ram,
                        const struct draft *const *drafts, size_t count, size_t most_rows,
                        size_t *lengths)
{
    most_rows = affordable_rows(gauge, from_ram, count, most_rows);
    choose(gauge, from_ram, drafts, count,
           needs_plain_step(&gauge->costs[from_ram]) ? 0 : most_rows, lengths);
}

/* While there are few recent drafts, two are hoped for. */
static size_t count_samples(const struct draft_gauge *gauge)
{
    return min_size(gauge->n_drafts + 2, RECENT_DRAFTS);
}

/* Past its judged guesses, a recent draft goes on as the next one did a place earlier. That is a
 * little hopeful, so longer drafts get tried. */
static struct draft forecast(const struct draft_gauge *gauge, size_t sample, size_t length)
{
    struct draft draft = {length};
    for (size_t i = 0; i < length; i++) {
        draft.grades[i] = HOPED_GRADE;
        for (size_t back = 0; back <= i; back++) {
            const struct draft *recent = &gauge->recent[(sample + back) % count_samples(gauge)];
            if (i - back < recent->count) {
                draft.grades[i] = recent->grades[i - back];
                break;
            }
        }
    }
    return draft;
}

static double expect_accepted(const struct draft_gauge *gauge, struct draft draft)
{
    double accepted = 0, reached = 1;
    for (size_t i = 0; i < draft.count; i++)
        accepted += reached *= chance_of(gauge, draft.grades[i]);
    return accepted;
}

bool draft_gauge_prefers_head(const struct draft_gauge *gauge, const struct draft *draft,
                              size_t length)
{
    double accepted = 0;
    for (size_t sample = 0; sample < count_samples(gauge); sample++)
        accepted += expect_accepted(gauge, forecast(gauge, sample, length));
    return accepted / (double)count_samples(gauge) > expect_accepted(gauge, *draft);
}

size_t draft_gauge_passes(struct draft_gauge *gauge, bool from_ram,
                          const struct draft *const *drafts, size_t count, size_t most_rows,
                          const struct head_offer *offer)
{
    const struct step_cost *cost = &gauge->costs[from_ram];
    if (needs_plain_step(cost))
        return 0;
    if (cost->pass_s == 0)
        return 1;
    size_t lengths[MAX_ANSWERS], best = 0;
    struct yield headless = choose(gauge, from_ram, drafts, count, most_rows, lengths);
    double best_rate = headless.tokens / headless.time;
    size_t most_passes = STAKE + gauge->saved > 0 ? offer->max_passes : 0;
    for (size_t n_passes = 1; n_passes <= most_passes; n_passes++) {
        struct yield total = {0};
        for (size_t sample = 0; sample < count_samples(gauge); sample++) {
            struct draft offered[MAX_ANSWERS];
            const struct draft *mixed[MAX_ANSWERS];
            for (size_t i = 0; i < count; i++) {
                offered[i] = forecast(gauge, sample + i, n_passes * offer->block);
                mixed[i] = offer->is_for[i] ? &offered[i] : drafts[i];
            }
            struct yield yield = choose(gauge, from_ram, mixed, count, most_rows, lengths);
            total.tokens += yield.tokens;
            total.time += yield.time + (double)n_passes * cost->pass_s / cost->scale_s;
        }
        double rate = total.tokens / total.time;
        best = rate > best_rate ? n_passes : best;
        best_rate = fmax(best_rate, rate);
    }
    if (best < offer->max_passes && gauge->untried_s * TRIAL_SHARE < cost->pass_s)
        return best;
    gauge->untried_s = 0;
    return min_size(best + 1, offer->max_passes);
}
