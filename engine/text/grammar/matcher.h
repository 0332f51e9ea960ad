/* Matches bytes against rules. States get numbers as they are met, and each move is worked out once
 * and then read from a table. One thread uses it at a time; the rules must outlive it. */
#pragma once

#include "engine/text/grammar/intern.h"
#include "engine/text/grammar/state.h"

/* Neither is a state's number. */
#define MATCHER_UNKNOWN 0
#define MATCHER_DEAD 1

struct matcher {
    const struct rules *rules;
    struct intern states;
    struct buffer moves; /* uint32_t [state][byte] */
    struct state *work;  /* with room for every shape */
    bool *marked;        /* by shape; all false between moves */
    uint32_t *marks, n_marks;
    size_t effort; /* shapes looked at since matcher_settle */
    bool failed;   /* memory or patience ran out, so some moves were wrongly given as dead */
};

/* `phase` is PHASE_START or PHASE_CHOICE. The matcher must be freed even if this fails. */
bool matcher_init(struct matcher *m, const struct rules *rules, enum phase phase, uint32_t *start);
void matcher_free(struct matcher *m);

uint32_t matcher_find_move(struct matcher *m, uint32_t state, uint8_t byte);

static inline uint32_t matcher_move(struct matcher *m, uint32_t state, uint8_t byte)
{
    uint32_t next = ((const uint32_t *)m->moves.data)[(size_t)state * 256 + byte];
    return next != MATCHER_UNKNOWN ? next : matcher_find_move(m, state, byte);
}

bool matcher_is_complete(const struct matcher *m, uint32_t state);
/* How many characters of any kind a string here has room for. `*is_exact` says that no longer text
 * fits without a quote or a backslash. */
uint32_t matcher_free_room(const struct matcher *m, uint32_t state, bool *is_exact);
/* Call after each token. If the tables have grown large, it forgets all states but this one, whose
 * number changes. */
void matcher_settle(struct matcher *m, uint32_t *state);
