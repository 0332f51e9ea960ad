/* Decides, layer by layer, whether to tell the workers which experts will probably come next.
 * A right hint uses a drive's idle time and a wrong one delays the reads that matter, so which
 * wins depends on the model, the cache and the drives. The governor therefore keeps an experiment
 * running: each layer is a trial, drawn at random, and the odds follow the evidence.
 *
 * This is only the policy; times come from the caller. One thread owns it. Start from {0}. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A router's first few guesses are nearly always right, and its last ones often wrong. */
#define HINT_ROUTES 4
/* A larger step keeps the drives busy by itself, and needs most of the experts anyway. */
#define HINT_MAX_ROWS 4

enum hint_mode {
    HINTS_AUTO,
    HINTS_ON,
    HINTS_OFF,
};

/* Sums over the trials of one kind, with old ones fading. */
struct hint_arm {
    double weight, weight_squares, seconds, second_squares;
};

struct hint_trial {
    bool open, hinted;
    double chance, started_s; /* the chance that it had of being drawn as it was */
};

struct hints {
    enum hint_mode mode;
    struct hint_arm arms[2];           /* without hints, and with */
    struct hint_trial current, former; /* of this layer, and of the one before */
    uint64_t n_trials;
    size_t layers_without_miss;
};

/* Forgets the trials that the last step left open. */
void hints_begin_step(struct hints *hints);
/* Call once a layer's requests are out, if a later layer follows. Returns whether to hint. */
bool hints_choose(struct hints *hints, size_t n_rows, double now_s);
/* Call when any layer's experts are in. `missed`: a worker had to read for it. */
void hints_layer_done(struct hints *hints, bool missed, double now_s);
/* The chance that the next trial gets hints. */
double hints_chance(const struct hints *hints);
/* Says under --verbose what the trials have shown so far. */
void hints_log(const struct hints *hints);
