/* A deterministic automaton over code points, which knows how soon each state can end. That is
 * what keeps a string with both a pattern and a length from a dead end. It lives in an arena. */
#pragma once

#include "engine/base/arena.h"
#include "engine/text/grammar/regex.h"

#define AUTOMATON_MAX_STATES 8192
#define AUTOMATON_NEVER UINT32_MAX

/* Its first state is 0. */
struct automaton;

/* For texts of at least `min_length` characters. What the work costs is taken from `budget`, and
 * it fails when that is spent. */
const struct automaton *automaton_new(const struct regex *regex, uint32_t min_length,
                                      struct arena *arena, int64_t *budget, struct error *err);
/* The state after `c`. Every character from `c` to `*last` leads to the same. */
uint32_t automaton_next(const struct automaton *automaton, uint32_t state, uint32_t c,
                        uint32_t *last);
/* The fewest characters that finish a text of `length` so far, or AUTOMATON_NEVER. */
uint32_t automaton_distance(const struct automaton *automaton, uint32_t state, uint32_t length);
