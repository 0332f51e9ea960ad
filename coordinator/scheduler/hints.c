#include "coordinator/scheduler/hints.h"

#include "engine/base/common.h"
#include "engine/base/hash.h"
#include "engine/base/log.h"

#include <math.h>

/* Both arms fade with every trial of either, so that they describe the same stretch of time, and
 * a cache that warms up is not taken for the effect of hints. */
#define MEMORY_TRIALS 2048.0
#define FIRST_TRIALS 8.0
/* The losing arm keeps this share, or a change could never be noticed. */
#define LEAST_CHANCE (1.0 / 16)
/* After so many layers served from RAM there is nothing to fetch, and no guess is computed. */
#define CACHED_LAYERS 8

static double mean_s(const struct hint_arm *arm)
{
    return arm->seconds / arm->weight;
}

/* How many trials of equal weight the arm is worth. */
static double worth(const struct hint_arm *arm)
{
    return arm->weight > 0 ? arm->weight * arm->weight / arm->weight_squares : 0;
}

static double variance_of_mean(const struct hint_arm *arm)
{
    return fmax(arm->second_squares / arm->weight - mean_s(arm) * mean_s(arm), 0) / worth(arm);
}

double hints_chance(const struct hints *hints)
{
    const struct hint_arm *off = &hints->arms[false], *on = &hints->arms[true];
    if (worth(off) < FIRST_TRIALS || worth(on) < FIRST_TRIALS)
        return 0.5;
    /* The probability that hints are the faster arm, given the noise in both means. */
    double noise_s = sqrt(2 * (variance_of_mean(off) + variance_of_mean(on))) + 1e-9;
    double chance = erfc((mean_s(on) - mean_s(off)) / noise_s) / 2;
    return fmin(fmax(chance, LEAST_CHANCE), 1 - LEAST_CHANCE);
}

void hints_log(const struct hints *hints)
{
    const struct hint_arm *off = &hints->arms[false], *on = &hints->arms[true];
    if (off->weight > 0 && on->weight > 0)
        log_debug("two layers took %.2f ms with hints and %.2f ms without, give or take %.2f; "
                  "%.0f%% of layers now send hints",
                  1e3 * mean_s(on), 1e3 * mean_s(off),
                  1e3 * sqrt(variance_of_mean(on) + variance_of_mean(off)),
                  100 * hints_chance(hints));
}

void hints_begin_step(struct hints *hints)
{
    hints->current.open = hints->former.open = false;
}

bool hints_choose(struct hints *hints, size_t n_rows, double now_s)
{
    if (n_rows > HINT_MAX_ROWS || hints->mode != HINTS_AUTO)
        return n_rows <= HINT_MAX_ROWS && hints->mode == HINTS_ON;
    if (hints->layers_without_miss >= CACHED_LAYERS)
        return false;
    /* At random, since any pattern could fall in step with the model's layers. */
    double draw = (double)hash_bytes(0, &hints->n_trials, sizeof hints->n_trials) * 0x1p-64;
    double chance = hints_chance(hints);
    bool hinted = draw < chance;
    hints->n_trials++;
    hints->current = (struct hint_trial){true, hinted, hinted ? chance : 1 - chance, now_s};
    return hinted;
}

static void record(struct hints *hints, const struct hint_trial *trial, double seconds)
{
    const double fade = 1 - 1 / MEMORY_TRIALS;
    for (struct hint_arm *arm = hints->arms; arm < hints->arms + COUNT_OF(hints->arms); arm++)
        *arm = (struct hint_arm){arm->weight * fade, arm->weight_squares * fade * fade,
                                 arm->seconds * fade, arm->second_squares * fade};
    /* A trial also stands for those that were drawn the other way. */
    double weight = 1 / trial->chance;
    struct hint_arm *arm = &hints->arms[trial->hinted];
    arm->weight += weight;
    arm->weight_squares += weight * weight;
    arm->seconds += weight * seconds;
    arm->second_squares += weight * seconds * seconds;
}

/* A trial spans two layers: hints may slow the one they are sent in, and speed up the next. */
void hints_layer_done(struct hints *hints, bool missed, double now_s)
{
    hints->layers_without_miss = missed ? 0 : hints->layers_without_miss + 1;
    if (hints->former.open)
        record(hints, &hints->former, now_s - hints->former.started_s);
    hints->former = hints->current;
    hints->current.open = false;
}
