/* Where the copies of each slice go. The first copy is placed as if it were the only one, and the
 * others follow it. Pure arithmetic: no files and no network. */
#pragma once

#include "coordinator/spread/placement.h"

/* Fails, with the numbers, unless there are enough workers with enough room for `n_copies`. */
bool copies_check_room(const struct placement *placement, const struct bank *banks, size_t n_banks,
                       size_t n_copies, struct error *err);

/* Sets the targets' `copy_share`, given their shares and that the room was checked. */
void copies_choose(struct placement *placement, const struct bank *banks, size_t n_banks,
                   size_t n_copies);

/* Deals the whole model. `held` and `wanted` are [n_copies][n_targets][each expert of each bank].
 *
 * The first copy is dealt as by placement_deal. What a target has of one expert there, its run,
 * stays together in every further copy, each time on another worker. A target's runs are scattered
 * over the other workers in proportion to what those can take. Where that allows, a target has one
 * run of an expert in a copy, since it reads all that it has of the expert or nothing.
 *
 * The last `n_draft_banks` are dealt by themselves, so that adding them moves none of the others.
 *
 * Dealing again what was dealt, or any part of it, gives the same. ERROR_NO_SPACE if whole runs do
 * not fit. */
bool copies_deal(const struct placement *placement, const struct bank *banks, size_t n_banks,
                 size_t n_draft_banks, size_t n_copies, const uint64_t *held, uint64_t *wanted,
                 struct error *err);
