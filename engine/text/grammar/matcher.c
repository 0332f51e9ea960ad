#include "engine/text/grammar/matcher.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define TRIM_BYTES ((size_t)8 << 20)
#define MAX_BYTES ((size_t)128 << 20)
/* For one token. Other requests wait meanwhile, so a schema may not take seconds. */
#define MAX_EFFORT ((size_t)20000000)
#define INDENT_PER_LEVEL 4

/* The values of `gap`. Above the last, it counts indentation. */
enum {
    GAP_NONE,
    GAP_SPACE,
    GAP_NEWLINE
};

static_assert(sizeof(struct state) == 64, "padding would make equal states differ");

static const struct state *state_of(const struct matcher *m, uint32_t id)
{
    size_t size;
    return intern_key(&m->states, id, &size);
}

static size_t size_of(const struct state *s)
{
    return sizeof *s + s->n_candidates * sizeof *s->candidates;
}

static void load(struct matcher *m, const struct state *s)
{
    memcpy(m->work, s, size_of(s));
}

static size_t bytes_used(const struct matcher *m)
{
    return m->moves.size + m->states.bytes.size;
}

/* The number of the state in `work`. */
static uint32_t save(struct matcher *m)
{
    uint32_t count = m->states.count;
    m->failed |= bytes_used(m) > MAX_BYTES;
    uint32_t id = m->failed ? INTERN_FAILED : intern_add(&m->states, m->work, size_of(m->work));
    void *row = id == count ? buffer_extend(&m->moves, 256 * sizeof id) : NULL;
    if (row)
        memset(row, MATCHER_UNKNOWN, 256 * sizeof id);
    m->failed = id == INTERN_FAILED || m->moves.failed;
    return m->failed ? MATCHER_DEAD : id;
}

/* Two states without meaning take the numbers that are reserved. */
static void reserve_numbers(struct matcher *m)
{
    for (uint32_t id = MATCHER_UNKNOWN; id <= MATCHER_DEAD; id++) {
        *m->work = (struct state){.phase = PHASE_END, .gap = id + 1};
        save(m);
    }
}

static const struct shape *shape_of(const struct matcher *m, const struct candidate *candidate)
{
    return &m->rules->shapes[candidate->shape];
}

static void mark(struct matcher *m, uint32_t shape)
{
    if (!m->marked[shape])
        m->marks[m->n_marks++] = shape;
    m->marked[shape] = true;
}

static void clear_marks(struct matcher *m)
{
    while (m->n_marks)
        m->marked[m->marks[--m->n_marks]] = false;
}

static bool has_mark(const struct matcher *m, uint32_t id)
{
    const struct node *node = &m->rules->nodes[id];
    return memchr(m->marked + node->first, true, node->count) != NULL;
}

static bool fits(const struct matcher *m, uint32_t node)
{
    return m->work->depth + m->rules->nodes[node].height <= RULES_MAX_NESTING;
}

static bool begins_with(const struct shape *shape, uint8_t byte)
{
    switch (shape->kind) {
    case SHAPE_WORD:
        return (uint8_t)shape->text[0] == byte;
    case SHAPE_NUMBER:
        return byte == '-' || (byte >= '0' && byte <= '9');
    case SHAPE_STRING:
        return byte == '"';
    default:
        return byte == (shape->kind == SHAPE_ARRAY ? '[' : '{');
    }
}

static void mark_beginnings(struct matcher *m, uint32_t id, uint8_t byte)
{
    const struct node *node = &m->rules->nodes[id];
    m->effort += node->count;
    for (uint32_t s = node->first; s < node->first + node->count && m->effort <= MAX_EFFORT; s++)
        if (begins_with(&m->rules->shapes[s], byte) &&
            m->work->depth + m->rules->shapes[s].height <= RULES_MAX_NESTING)
            mark(m, s);
}

/* Properties come in the schema's order, so those up to the next required one may be next. */
static uint32_t reachable_end(const struct shape *object, uint32_t at)
{
    if (at >= object->required_end)
        return object->n_parts;
    while (!object->parts[at].required)
        at++;
    return at + 1;
}

static bool allows_rest(const struct matcher *m, const struct shape *object, uint32_t at)
{
    return object->writes_rest && at >= object->required_end && fits(m, object->rest) &&
           fits(m, object->rest_keys);
}

/* The tests below may move the candidate that they keep. */
typedef bool candidate_test(struct matcher *m, struct candidate *candidate, uint8_t byte);

static bool keep(struct matcher *m, candidate_test *test, uint8_t byte)
{
    struct state *s = m->work;
    uint32_t kept = 0;
    for (uint32_t i = 0; i < s->n_candidates; i++)
        if (test(m, &s->candidates[i], byte))
            s->candidates[kept++] = s->candidates[i];
    s->n_candidates = kept;
    return kept > 0;
}

static bool spells(struct matcher *m, struct candidate *candidate, uint8_t byte)
{
    const struct shape *shape = shape_of(m, candidate);
    return candidate->at < shape->text_size && (uint8_t)shape->text[candidate->at++] == byte;
}

static bool reaches_number(struct matcher *m, struct candidate *candidate, uint8_t byte)
{
    (void)byte;
    return numeral_can_reach(&m->work->numeral, &shape_of(m, candidate)->numbers);
}

static bool can_go_on(struct matcher *m, struct candidate *candidate, uint8_t byte)
{
    (void)byte;
    const struct shape *shape = shape_of(m, candidate);
    if (shape->kind == SHAPE_ARRAY)
        return candidate->at < shape->max && fits(m, shape_part_node(shape, candidate->at));
    for (uint32_t i = candidate->at, end = reachable_end(shape, i); i < end; i++)
        if (fits(m, shape->parts[i].value))
            return true;
    return allows_rest(m, shape, candidate->at);
}

static bool takes_marked_key(struct matcher *m, struct candidate *candidate, uint8_t byte)
{
    (void)byte;
    const struct shape *shape = shape_of(m, candidate);
    uint32_t from = candidate->at, i = 0;
    bool rest = allows_rest(m, shape, from);
    while (i < shape->n_parts && !m->marked[shape->parts[i].key])
        i++;
    candidate->at = i;
    if (i == shape->n_parts)
        return rest && has_mark(m, shape->rest_keys);
    return i >= from && fits(m, shape->parts[i].value);
}

static bool takes_marked_value(struct matcher *m, struct candidate *candidate, uint8_t byte)
{
    (void)byte;
    const struct shape *shape = shape_of(m, candidate);
    if (!has_mark(m, shape_part_node(shape, candidate->at)))
        return false;
    /* Counting stops where it no longer matters, so that states repeat. */
    if (candidate->at < MAX(shape->n_parts, shape->min) ||
        (shape->kind == SHAPE_ARRAY && shape->max != UNBOUNDED))
        candidate->at++;
    return true;
}

static bool can_end(const struct matcher *m, const struct state *s, const struct candidate *c)
{
    const struct shape *shape = shape_of(m, c);
    switch (shape->kind) {
    case SHAPE_NUMBER:
        return numeral_is_in(&s->numeral, &shape->numbers);
    case SHAPE_ARRAY:
        return c->at >= shape->min;
    case SHAPE_OBJECT:
        return c->at >= shape->required_end;
    default:
        return string_can_end(shape, c);
    }
}

/* Ends the innermost value, and tells the level above which shapes it had. */
static bool close_level(struct matcher *m)
{
    struct state *s = m->work;
    for (uint32_t i = 0; i < s->n_candidates; i++)
        if (can_end(m, s, &s->candidates[i]))
            mark(m, s->candidates[i].shape);
    if (m->n_marks == 0)
        return false;
    load(m, state_of(m, s->parent));
    bool ok = true;
    if (s->phase == PHASE_START) {
        s->phase = PHASE_END;
    } else {
        bool was_key = s->phase == PHASE_IN_KEY;
        ok = keep(m, was_key ? takes_marked_key : takes_marked_value, 0);
        s->phase = was_key ? PHASE_AFTER_KEY : PHASE_AFTER_VALUE;
    }
    clear_marks(m);
    return ok;
}

static bool add_to_number(struct matcher *m, uint8_t byte)
{
    struct state *s = m->work;
    if (!numeral_add(&s->numeral, byte) || !keep(m, reaches_number, byte))
        return false;
    bool is_bounded = false;
    for (uint32_t i = 0; i < s->n_candidates; i++)
        is_bounded |= !shape_of(m, &s->candidates[i])->numbers.is_free;
    if (!is_bounded)
        s->numeral.magnitude = 0;
    return true;
}

/* Begins a value that has one of the marked shapes. */
static bool open_level(struct matcher *m, enum phase waiting, uint8_t byte)
{
    struct state *s = m->work;
    if (m->n_marks == 0)
        return false;
    s->phase = waiting;
    uint32_t parent = save(m), depth = s->depth;
    *s = (struct state){.parent = parent, .depth = depth, .is_key = waiting == PHASE_IN_KEY};
    for (uint32_t i = 0; i < m->n_marks; i++)
        s->candidates[s->n_candidates++] = (struct candidate){m->marks[i]};
    clear_marks(m);
    switch (shape_of(m, s->candidates)->kind) {
    case SHAPE_WORD:
        s->phase = PHASE_WORD;
        return keep(m, spells, byte);
    case SHAPE_NUMBER:
        s->phase = PHASE_NUMBER;
        return add_to_number(m, byte);
    case SHAPE_STRING:
        s->phase = PHASE_STRING;
        return true;
    default:
        s->phase = PHASE_OPENED;
        s->depth++;
        return true;
    }
}

static bool open_value(struct matcher *m, uint8_t byte)
{
    const struct state *s = m->work;
    for (const struct candidate *c = s->candidates; c < s->candidates + s->n_candidates; c++)
        mark_beginnings(m, shape_part_node(shape_of(m, c), c->at), byte);
    return open_level(m, PHASE_BEFORE_VALUE, byte);
}

static bool open_key(struct matcher *m)
{
    const struct state *s = m->work;
    for (const struct candidate *c = s->candidates; c < s->candidates + s->n_candidates; c++) {
        const struct shape *shape = shape_of(m, c);
        /* Where any name will do, all known ones are followed, so that none can pass as new. */
        bool rest = allows_rest(m, shape, c->at);
        for (uint32_t i = rest ? 0 : c->at, end = reachable_end(shape, c->at); i < end; i++)
            if (rest || fits(m, shape->parts[i].value))
                mark(m, shape->parts[i].key);
        if (rest)
            mark_beginnings(m, shape->rest_keys, '"');
    }
    return open_level(m, PHASE_IN_KEY, '"');
}

/* A gap is at most a space, a line break and indentation. The first may have two line breaks. */
static bool add_to_gap(struct state *s, uint8_t byte)
{
    if (s->gap >= GAP_NEWLINE)
        return byte != '\n' && ++s->gap <= GAP_NEWLINE + INDENT_PER_LEVEL * (s->depth + 1);
    bool is_first = s->gap == GAP_NONE;
    s->gap = byte != '\n' || (is_first && s->phase == PHASE_START) ? GAP_SPACE : GAP_NEWLINE;
    return byte == '\n' || (byte == ' ' && is_first);
}

static bool add_between_values(struct matcher *m, uint8_t byte)
{
    struct state *s = m->work;
    if (byte == ' ' || byte == '\n' || byte == '\t')
        return add_to_gap(s, byte);
    s->gap = GAP_NONE;
    if (s->phase == PHASE_START) {
        mark_beginnings(m, 0, byte);
        return open_level(m, PHASE_START, byte);
    }
    bool is_array = shape_of(m, s->candidates)->kind == SHAPE_ARRAY;
    if (byte == (is_array ? ']' : '}'))
        return (s->phase == PHASE_OPENED || s->phase == PHASE_AFTER_VALUE) && close_level(m);
    switch (s->phase) {
    case PHASE_AFTER_KEY:
        s->phase = PHASE_BEFORE_VALUE;
        return byte == ':';
    case PHASE_BEFORE_VALUE:
        return open_value(m, byte);
    case PHASE_AFTER_VALUE:
        s->phase = PHASE_AFTER_COMMA;
        return byte == ',' && keep(m, can_go_on, byte);
    default:
        return (is_array || byte == '"') && keep(m, can_go_on, byte) &&
               (is_array ? open_value(m, byte) : open_key(m));
    }
}

static bool add_byte(struct matcher *m, uint8_t byte)
{
    struct state *s = m->work;
    switch (s->phase) {
    case PHASE_END:
        return false;
    case PHASE_CHOICE:
        return keep(m, spells, byte);
    case PHASE_WORD:
        return keep(m, spells, byte) && (!can_end(m, s, s->candidates) || close_level(m));
    case PHASE_NUMBER:
        if (byte && strchr("0123456789.eE+-", byte))
            return add_to_number(m, byte);
        return close_level(m) && add_byte(m, byte);
    case PHASE_STRING:
        return byte == '"' && !s->spelling ? close_level(m) : string_add(s, m->rules, byte);
    default:
        return add_between_values(m, byte);
    }
}

uint32_t matcher_find_move(struct matcher *m, uint32_t state, uint8_t byte)
{
    if (m->failed)
        return MATCHER_DEAD;
    load(m, state_of(m, state));
    m->effort += m->work->n_candidates;
    uint32_t next = add_byte(m, byte) ? save(m) : MATCHER_DEAD;
    m->failed |= m->effort > MAX_EFFORT;
    ((uint32_t *)m->moves.data)[(size_t)state * 256 + byte] = next;
    return next;
}

bool matcher_init(struct matcher *m, const struct rules *rules, enum phase phase, uint32_t *start)
{
    m->rules = rules;
    m->work = malloc(sizeof *m->work + rules->n_shapes * sizeof *m->work->candidates);
    m->marked = calloc(rules->n_shapes, sizeof *m->marked);
    m->marks = calloc(rules->n_shapes, sizeof *m->marks);
    if (!m->work || !m->marked || !m->marks)
        return false;
    reserve_numbers(m);
    *m->work = (struct state){.phase = phase};
    for (uint32_t s = 0; phase == PHASE_CHOICE && s < rules->n_shapes; s++)
        m->work->candidates[m->work->n_candidates++] = (struct candidate){s};
    *start = save(m);
    return !m->failed;
}

void matcher_free(struct matcher *m)
{
    intern_free(&m->states);
    buffer_free(&m->moves);
    free(m->work);
    free(m->marked);
    free(m->marks);
}

bool matcher_is_complete(const struct matcher *m, uint32_t state)
{
    if (state == MATCHER_DEAD)
        return false;
    const struct state *s = state_of(m, state);
    if (s->phase == PHASE_CHOICE || (s->phase == PHASE_NUMBER && s->depth == 0))
        for (uint32_t i = 0; i < s->n_candidates; i++)
            if (can_end(m, s, &s->candidates[i]))
                return true;
    return s->phase == PHASE_END;
}

uint32_t matcher_free_room(const struct matcher *m, uint32_t state, bool *is_exact)
{
    const struct state *s = state_of(m, state);
    *is_exact = s->phase == PHASE_STRING && !s->spelling;
    if (!*is_exact)
        return 0;
    uint32_t room = 0;
    for (const struct candidate *c = s->candidates; c < s->candidates + s->n_candidates; c++) {
        const struct shape *shape = shape_of(m, c);
        if (shape->text || shape->pattern)
            *is_exact = false;
        else
            room = MAX(room, shape->max - c->length);
    }
    return room;
}

static uint32_t copy_levels(struct matcher *m, const struct intern *old, uint32_t id)
{
    size_t size;
    const struct state *s = intern_key(old, id, &size);
    uint32_t parent = s->parent ? copy_levels(m, old, s->parent) : 0;
    load(m, s);
    m->work->parent = parent;
    return save(m);
}

void matcher_settle(struct matcher *m, uint32_t *state)
{
    m->effort = 0;
    if (m->failed || bytes_used(m) < TRIM_BYTES)
        return;
    struct intern old = m->states;
    m->states = (struct intern){0};
    buffer_truncate(&m->moves, 0);
    reserve_numbers(m);
    *state = copy_levels(m, &old, *state);
    intern_free(&old);
}
