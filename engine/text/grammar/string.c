/* The inside of a string. Shapes deal in characters, and tokens in bytes. The first bytes of a
 * character, raw or escaped, leave a range that it may fall in; a candidate stays if it could take
 * some character of that range. */
#include "engine/base/utf8.h"
#include "engine/text/grammar/state.h"

#include <ctype.h>
#include <string.h>
#include <sys/param.h>

#define FIRST_HIGH 0xD800u
#define FIRST_LOW 0xDC00u
#define LAST_LOW 0xDFFFu
#define FIRST_ASTRAL 0x10000u

enum spelling {
    BETWEEN,
    IN_UTF8,
    IN_TAIL,         /* the character has been taken already, since its last bytes cannot matter */
    AFTER_BACKSLASH, /* this and the rest are in an escape */
    IN_HEX,
    BEFORE_LOW_BACKSLASH,
    BEFORE_LOW_U,
};

/* Moves a candidate over `c`. Every character from `c` to `*last` would do the same. */
static bool step(const struct shape *shape, bool is_key, struct candidate *candidate, uint32_t c,
                 uint32_t *last)
{
    *last = LAST_CODE_POINT;
    if (shape->text) {
        uint32_t wanted, left = shape->text_size - candidate->at;
        if (left == 0)
            return false;
        candidate->at += (uint32_t)utf8_decode(shape->text + candidate->at, left, &wanted);
        if (c <= wanted)
            *last = c == wanted ? c : wanted - 1;
        return c == wanted;
    }
    if (candidate->length == shape->max)
        return false;
    if (shape->max != UNBOUNDED || candidate->length < shape->min)
        candidate->length++;
    if (shape->pattern) {
        candidate->at = automaton_next(shape->pattern, candidate->at, c, last);
        return (uint64_t)candidate->length +
                   automaton_distance(shape->pattern, candidate->at, candidate->length) <=
               MIN(shape->max, UNBOUNDED - 1);
    }
    /* json_parse refuses a NUL in a key. */
    if (c == 0)
        *last = 0;
    return c != 0 || !is_key;
}

static bool could_take(const struct state *s, const struct shape *shape,
                       const struct candidate *candidate, struct char_range range)
{
    /* A name, a constant or a date has its ASCII written plainly, as any program would. */
    bool must_be_odd = s->spelling >= AFTER_BACKSLASH && (shape->text || shape->pattern);
    for (uint32_t c = range.first, last; c <= range.last; c = last + 1) {
        struct candidate copy = *candidate;
        if (c >= FIRST_HIGH && c <= LAST_LOW)
            last = LAST_LOW;
        else if (must_be_odd && c >= ' ' && c <= '~' && c != '"' && c != '\\')
            last = c < '"' ? '"' - 1 : c < '\\' ? '\\' - 1 : '~';
        else if (step(shape, s->is_key, &copy, c, &last))
            return true;
    }
    return false;
}

static bool narrow(struct state *s, const struct rules *rules, struct char_range one,
                   struct char_range other)
{
    uint32_t kept = 0;
    for (uint32_t i = 0; i < s->n_candidates; i++) {
        const struct candidate *candidate = &s->candidates[i];
        const struct shape *shape = &rules->shapes[candidate->shape];
        if (could_take(s, shape, candidate, one) || could_take(s, shape, candidate, other))
            s->candidates[kept++] = *candidate;
    }
    s->n_candidates = kept;
    return kept > 0;
}

static const struct char_range NO_RANGE = {1, 0};

static bool take(struct state *s, const struct rules *rules, uint32_t c)
{
    uint32_t kept = 0, last;
    for (uint32_t i = 0; i < s->n_candidates; i++) {
        struct candidate candidate = s->candidates[i];
        if (step(&rules->shapes[candidate.shape], s->is_key, &candidate, c, &last))
            s->candidates[kept++] = candidate;
    }
    s->n_candidates = kept;
    s->partial = s->high = s->n_bytes = 0;
    s->spelling = s->n_missing ? IN_TAIL : BETWEEN;
    return kept > 0;
}

static bool is_uniform(const struct state *s, const struct rules *rules, struct char_range range)
{
    for (uint32_t i = 0, last; i < s->n_candidates; i++) {
        struct candidate copy = s->candidates[i];
        step(&rules->shapes[copy.shape], s->is_key, &copy, range.first, &last);
        if (last < range.last)
            return false;
    }
    return range.last < FIRST_HIGH || range.first > LAST_LOW;
}

/* Taking a character as soon as its last bytes cannot matter saves thousands of states. */
static bool add_utf8(struct state *s, const struct rules *rules, uint32_t bits)
{
    static const uint32_t SMALLEST[] = {[2] = 0x80, [3] = 0x800, [4] = FIRST_ASTRAL};
    s->partial = s->partial << 6 | bits;
    uint32_t first = s->partial << (6 * s->n_missing);
    uint32_t last = first + (1u << (6 * s->n_missing)) - 1;
    struct char_range range = {MAX(first, SMALLEST[s->n_bytes]), MIN(last, LAST_CODE_POINT)};
    if (range.first == first && range.last == last && is_uniform(s, rules, range))
        return take(s, rules, first);
    return narrow(s, rules, range, NO_RANGE);
}

static bool add_first_byte(struct state *s, const struct rules *rules, uint8_t byte)
{
    if (byte == '\\') {
        s->spelling = AFTER_BACKSLASH;
        return narrow(s, rules, (struct char_range){0, LAST_CODE_POINT}, NO_RANGE);
    }
    if (byte < 0x80)
        return byte >= ' ' && take(s, rules, byte);
    if (byte < 0xC0 || byte >= 0xF8)
        return false;
    s->spelling = IN_UTF8;
    s->n_bytes = byte < 0xE0 ? 2 : byte < 0xF0 ? 3 : 4;
    s->n_missing = s->n_bytes - 1;
    return add_utf8(s, rules, byte & (0x7Fu >> s->n_bytes));
}

static bool add_hex(struct state *s, const struct rules *rules, uint32_t digit)
{
    s->partial = s->partial << 4 | digit;
    s->n_missing--;
    uint32_t first = s->partial << (4 * s->n_missing);
    uint32_t last = first + (1u << (4 * s->n_missing)) - 1;
    struct char_range range = {first, last}, astral = NO_RANGE;
    if (s->high) {
        if (last < FIRST_LOW || first > LAST_LOW)
            return false;
        range.first = s->high + MAX(first, FIRST_LOW) - FIRST_LOW;
        range.last = s->high + MIN(last, LAST_LOW) - FIRST_LOW;
    } else if (last >= FIRST_HIGH && first < FIRST_LOW) {
        astral.first = FIRST_ASTRAL + ((MAX(first, FIRST_HIGH) - FIRST_HIGH) << 10);
        astral.last = FIRST_ASTRAL + ((MIN(last, FIRST_LOW - 1) - FIRST_HIGH) << 10) + 0x3FF;
    }
    if (!narrow(s, rules, range, astral))
        return false;
    if (s->n_missing)
        return true;
    if (astral.last == 0)
        return take(s, rules, range.first);
    s->high = astral.first;
    s->partial = 0;
    s->spelling = BEFORE_LOW_BACKSLASH;
    return true;
}

static bool add_escape(struct state *s, const struct rules *rules, uint8_t byte)
{
    static const char LETTERS[] = "\"\\/bfnrt", MEANINGS[] = "\"\\/\b\f\n\r\t";
    if (byte == 'u') {
        s->spelling = IN_HEX;
        s->n_missing = 4;
        return true;
    }
    const char *letter = byte && !s->high ? strchr(LETTERS, byte) : NULL;
    return letter && take(s, rules, (uint32_t)MEANINGS[letter - LETTERS]);
}

bool string_add(struct state *s, const struct rules *rules, uint8_t byte)
{
    switch (s->spelling) {
    case BETWEEN:
        return add_first_byte(s, rules, byte);
    case IN_UTF8:
        s->n_missing--;
        return (byte & 0xC0) == 0x80 && add_utf8(s, rules, byte & 0x3F);
    case IN_TAIL:
        s->spelling = --s->n_missing ? IN_TAIL : BETWEEN;
        return (byte & 0xC0) == 0x80;
    case IN_HEX:
        return isxdigit(byte) && add_hex(s, rules, byte <= '9' ? byte - '0' : (byte & 7) + 9);
    case BEFORE_LOW_BACKSLASH:
        s->spelling = BEFORE_LOW_U;
        return byte == '\\';
    default:
        return add_escape(s, rules, byte);
    }
}

bool string_can_end(const struct shape *shape, const struct candidate *candidate)
{
    if (shape->text)
        return candidate->at == shape->text_size;
    if (shape->pattern)
        return automaton_distance(shape->pattern, candidate->at, candidate->length) == 0;
    return candidate->length >= shape->min;
}
