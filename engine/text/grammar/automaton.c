#include "engine/text/grammar/automaton.h"

#include "engine/text/grammar/intern.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

/* The state that no text leaves. */
#define TRAP 1

/* A state's edges cover every code point, in order. */
struct edge {
    uint32_t last, target;
};

struct automaton {
    uint32_t n_states, min_length;
    uint32_t *first_edge; /* [n_states + 1] */
    struct edge *edges;
    uint32_t *distance; /* [characters still owed: min_length + 1][n_states] */
};

/* The subset construction. A state is the sorted list of the steps at which the program waits. */
struct subsets {
    const struct regex *regex;
    const struct regex_step *steps;
    const struct char_range *ranges;
    struct intern states;
    struct buffer edges, cuts;
    int64_t *budget;
    uint32_t round, n_pending, n_reached, n_members;
    uint32_t seen[REGEX_MAX_STEPS], pending[REGEX_MAX_STEPS];
    uint32_t reached[REGEX_MAX_STEPS + 1], members[REGEX_MAX_STEPS + 1];
    uint32_t first_edge[AUTOMATON_MAX_STATES + 1];
    bool accepts[AUTOMATON_MAX_STATES];
};

static int ascending(const void *a, const void *b)
{
    return (int)*(const uint32_t *)a - (int)*(const uint32_t *)b;
}

static void visit(struct subsets *s, uint32_t step)
{
    if (s->seen[step] != s->round + 1) {
        s->seen[step] = s->round + 1;
        s->pending[s->n_pending++] = step;
    }
}

/* Follows the visited steps as far as they go without a character, into `reached`. */
static void follow(struct subsets *s, bool at_start, bool at_end)
{
    s->n_reached = 0;
    while (s->n_pending) {
        uint32_t at = s->pending[--s->n_pending];
        const struct regex_step *step = &s->steps[at];
        *s->budget -= 4;
        if (step->op == REGEX_FORK || step->op == REGEX_JUMP)
            visit(s, at + (uint32_t)step->operand);
        if (step->op == REGEX_FORK || (step->op == REGEX_BEGIN && at_start) ||
            (step->op == REGEX_END && at_end))
            visit(s, at + 1);
        else if (step->op != REGEX_JUMP && step->op != REGEX_BEGIN)
            s->reached[s->n_reached++] = at;
    }
    s->round++;
    qsort(s->reached, s->n_reached, sizeof *s->reached, ascending);
}

static uint32_t state_of_reached(struct subsets *s)
{
    return intern_add(&s->states, s->reached, s->n_reached * sizeof *s->reached);
}

static bool members_accept(struct subsets *s, bool at_start)
{
    for (uint32_t i = 0; i < s->n_members; i++)
        visit(s, s->members[i]);
    follow(s, at_start, true);
    uint32_t matched = 0;
    for (uint32_t i = 0; i < s->n_reached; i++)
        if (s->steps[s->reached[i]].op == REGEX_MATCH)
            matched |= 1u << s->steps[s->reached[i]].operand;
    return matched == s->regex->wanted;
}

static uint32_t target_of(struct subsets *s, uint32_t c)
{
    /* No text has a lone surrogate, and a NUL is no use where a pattern is wanted. */
    if (c == 0 || (c >= 0xD800 && c <= 0xDFFF))
        return TRAP;
    for (uint32_t i = 0; i < s->n_members; i++) {
        const struct regex_step *step = &s->steps[s->members[i]];
        *s->budget -= 1 + step->n_ranges;
        for (uint32_t r = 0; r < step->n_ranges; r++) {
            const struct char_range *range = &s->ranges[(uint32_t)step->operand + r];
            if (range->first <= c && c <= range->last)
                visit(s, s->members[i] + 1);
        }
    }
    follow(s, false, false);
    return state_of_reached(s);
}

/* The characters between two cuts are alike to every member. */
static bool add_edges(struct subsets *s)
{
    static const uint32_t ALWAYS[] = {0, 1, 0xD800, 0xE000, LAST_CODE_POINT + 1};
    buffer_truncate(&s->cuts, 0);
    buffer_append(&s->cuts, ALWAYS, sizeof ALWAYS);
    for (uint32_t i = 0; i < s->n_members && *s->budget >= 0; i++) {
        const struct regex_step *step = &s->steps[s->members[i]];
        *s->budget -= 8 * (int64_t)step->n_ranges;
        for (uint32_t r = 0; r < step->n_ranges; r++) {
            struct char_range range = s->ranges[(uint32_t)step->operand + r];
            range.last++;
            buffer_append(&s->cuts, &range, sizeof range);
        }
    }
    if (s->cuts.failed)
        return false;
    uint32_t *cuts = (uint32_t *)s->cuts.data, previous = INTERN_FAILED;
    size_t n_cuts = s->cuts.size / sizeof *cuts;
    qsort(cuts, n_cuts, sizeof *cuts, ascending);
    for (size_t i = 1; i < n_cuts && *s->budget >= 0; i++) {
        if (cuts[i] == cuts[i - 1])
            continue;
        struct edge edge = {cuts[i] - 1, target_of(s, cuts[i - 1])};
        if (edge.target == INTERN_FAILED)
            return false;
        if (edge.target == previous)
            buffer_truncate(&s->edges, s->edges.size - sizeof edge);
        buffer_append(&s->edges, &edge, sizeof edge);
        previous = edge.target;
    }
    return !s->edges.failed;
}

static bool too_intricate(struct error *err)
{
    return error_set(err, ERROR_UNSUPPORTED,
                     "it is too intricate to enforce; anchor it with ^ and $, or simplify it");
}

static bool find_states(struct subsets *s, struct error *err)
{
    for (uint32_t part = 0; part < s->regex->n_parts; part++)
        visit(s, s->regex->starts[part]);
    follow(s, true, false);
    /* Only the first state can pass a ^, so a repeated member sets it apart from all others. */
    s->reached[s->n_reached] = s->reached[0];
    s->n_reached++;
    if (state_of_reached(s) != 0 || intern_add(&s->states, "", 0) != TRAP)
        return error_no_memory(err, "a pattern");
    for (uint32_t state = 0; state < s->states.count; state++) {
        size_t size;
        const void *members = intern_key(&s->states, state, &size);
        memcpy(s->members, members, size);
        s->n_members = (uint32_t)(size / sizeof *s->members);
        s->accepts[state] = members_accept(s, state == 0);
        if (!add_edges(s))
            return error_no_memory(err, "a pattern");
        s->first_edge[state + 1] = (uint32_t)(s->edges.size / sizeof(struct edge));
        if (*s->budget < 0 || s->states.count > AUTOMATON_MAX_STATES)
            return too_intricate(err);
    }
    return true;
}

static uint32_t distance_through_edges(const struct automaton *a, uint32_t state,
                                       const uint32_t *distance)
{
    uint32_t best = AUTOMATON_NEVER;
    for (uint32_t e = a->first_edge[state]; e < a->first_edge[state + 1]; e++)
        best = MIN(best, distance[a->edges[e].target]);
    return best == AUTOMATON_NEVER ? best : best + 1;
}

static bool find_distances(struct automaton *a, const bool *accepts, int64_t *budget)
{
    for (uint32_t state = 0; state < a->n_states; state++)
        a->distance[state] = accepts[state] ? 0 : AUTOMATON_NEVER;
    /* States are numbered breadth first, so going backwards settles most in one round. */
    for (bool changed = true; changed;) {
        changed = false;
        for (uint32_t state = a->n_states; state-- > 0;) {
            uint32_t distance = distance_through_edges(a, state, a->distance);
            changed |= distance < a->distance[state];
            a->distance[state] = MIN(a->distance[state], distance);
        }
        *budget -= a->first_edge[a->n_states];
        if (*budget < 0)
            return false;
    }
    for (size_t owed = 1; owed <= a->min_length; owed++) {
        uint32_t *row = a->distance + owed * a->n_states;
        for (uint32_t state = 0; state < a->n_states; state++)
            row[state] = distance_through_edges(a, state, row - a->n_states);
    }
    return true;
}

static struct automaton *finish(struct subsets *s, uint32_t min_length, struct arena *arena,
                                struct error *err)
{
    uint32_t n_states = s->states.count, n_edges = s->first_edge[n_states];
    *s->budget -= (int64_t)min_length * (n_edges + 4 * n_states);
    if (*s->budget < 0) {
        error_format(err, ERROR_UNSUPPORTED, "it is too intricate for so large a minLength");
        return NULL;
    }
    struct automaton *a = arena_alloc(arena, 1, sizeof *a);
    uint32_t *first_edge = arena_alloc(arena, n_states + 1, sizeof *first_edge);
    struct edge *edges = arena_alloc(arena, n_edges, sizeof *edges);
    uint32_t *distance = arena_alloc(arena, ((size_t)min_length + 1) * n_states, sizeof *distance);
    if (arena->failed) {
        (void)error_no_memory(err, "a pattern");
        return NULL;
    }
    memcpy(first_edge, s->first_edge, (n_states + 1) * sizeof *first_edge);
    memcpy(edges, buffer_text(&s->edges), s->edges.size);
    *a = (struct automaton){n_states, min_length, first_edge, edges, distance};
    return find_distances(a, s->accepts, s->budget) || too_intricate(err) ? a : NULL;
}

const struct automaton *automaton_new(const struct regex *regex, uint32_t min_length,
                                      struct arena *arena, int64_t *budget, struct error *err)
{
    struct subsets *s = calloc(1, sizeof *s);
    if (!s) {
        (void)error_no_memory(err, "a pattern");
        return NULL;
    }
    s->regex = regex;
    s->steps = (const struct regex_step *)regex->steps.data;
    s->ranges = (const struct char_range *)regex->ranges.data;
    s->budget = budget;
    *budget -= REGEX_MAX_STEPS;
    struct automaton *automaton = find_states(s, err) ? finish(s, min_length, arena, err) : NULL;
    intern_free(&s->states);
    buffer_free(&s->edges);
    buffer_free(&s->cuts);
    free(s);
    return automaton;
}

uint32_t automaton_next(const struct automaton *automaton, uint32_t state, uint32_t c,
                        uint32_t *last)
{
    const struct edge *edge = &automaton->edges[automaton->first_edge[state]];
    for (uint32_t count = automaton->first_edge[state + 1] - automaton->first_edge[state];
         count > 1; count -= count / 2)
        if (edge[count / 2 - 1].last < c)
            edge += count / 2;
    *last = edge->last;
    return edge->target;
}

uint32_t automaton_distance(const struct automaton *automaton, uint32_t state, uint32_t length)
{
    size_t owed = automaton->min_length - MIN(length, automaton->min_length);
    return automaton->distance[owed * automaton->n_states + state];
}
