/* Where a text stands in its rules, and how one more byte moves it.
 *
 * Every reading of a JSON text opens and closes values at the same bytes. So one stack serves them
 * all: each level lists the shapes that its value may still have, and no choice can multiply with
 * another. A shape stays listed only while some text would finish it, so there is no dead end. */
#pragma once

#include "engine/text/grammar/rules.h"

enum phase {
    PHASE_CHOICE, /* in one of the words of rules_of_words */
    PHASE_START,
    PHASE_END,
    PHASE_WORD,
    PHASE_NUMBER,
    PHASE_STRING,
    PHASE_OPENED, /* this and the rest are in an array or an object */
    PHASE_AFTER_COMMA,
    PHASE_IN_KEY,
    PHASE_AFTER_KEY,
    PHASE_BEFORE_VALUE,
    PHASE_AFTER_VALUE,
};

struct candidate {
    uint32_t shape;
    uint32_t at;     /* a byte of a text, a state of a pattern, or the index of a part */
    uint32_t length; /* characters, counted only as far as a limit needs */
};

/* The innermost level. It has no padding, as it is hashed. */
struct state {
    struct numeral numeral;
    uint32_t parent;
    uint32_t n_candidates;
    uint32_t partial; /* the bits so far of a character that takes several bytes */
    uint32_t high;    /* the first code point that an escaped high surrogate can lead to */
    uint32_t depth;   /* arrays and objects that are open */
    uint32_t gap;     /* how much white space there has just been */
    uint16_t phase;
    uint16_t is_key;
    uint8_t spelling; /* where in a character's bytes; 0 between characters */
    uint8_t n_missing, n_bytes, unused;
    struct candidate candidates[];
};

/* Takes a byte of a string, other than its closing quote. False if no candidate is left. */
bool string_add(struct state *state, const struct rules *rules, uint8_t byte);
bool string_can_end(const struct shape *shape, const struct candidate *candidate);
