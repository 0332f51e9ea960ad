/* The stages of a spread that give a model the extras that it was spread without. Nothing that it
 * has is rewritten, and its record takes in an extra last and in one step, so it runs as before
 * wherever they stop. An extra that cannot be had is a warning, since the run may have other aims.
 */
#pragma once

#include "coordinator/spread/state.h"

/* For messages. */
extern const char *const extra_names[EXTRA_COUNT];

/* Sets `gains`, once the workers are surveyed. */
void addition_choose(struct spread *spread);
/* allot_shares, leaving room for a drafter that is to come. */
bool addition_allot_shares(struct spread *spread, struct error *err);
/* Once the rest of the model is where it should be. */
bool addition_run(struct spread *spread, struct error *err);
