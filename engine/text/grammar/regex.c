#include "engine/text/grammar/regex.h"

#include "engine/base/utf8.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define MAX_BYTES 8192
#define MAX_NESTING 64
#define ENDLESS UINT32_MAX
#define NOT_A_CHARACTER UINT32_MAX

struct parser {
    struct regex *regex;
    const char *at, *end;
    int nesting;
    bool has_outer_choice;
    struct error *err;
};

/* Each list ends with a range whose `last` is 0. */
static const struct char_range DIGITS[] = {{'0', '9'}, {0}};
static const struct char_range WORD[] = {{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}, {0}};
static const struct char_range LINE_ENDS[] = {{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}, {0}};
static const struct char_range NOTHING[] = {{0}};
/* Dialects differ on what a space is, so \s has what all agree on, and \S avoids what any has. */
static const struct char_range SPACES[] = {{'\t', '\r'}, {' ', ' '}, {0}};
static const struct char_range ANY_SPACES[] = {{'\t', '\r'},     {0x1C, ' '},      {0x85, 0x85},
                                               {0xA0, 0xA0},     {0x1680, 0x1680}, {0x2000, 0x200A},
                                               {0x2028, 0x2029}, {0x202F, 0x202F}, {0x205F, 0x205F},
                                               {0x3000, 0x3000}, {0xFEFF, 0xFEFF}, {0}};

static bool malformed(struct parser *p, const char *what)
{
    return error_set(p->err, ERROR_INVALID, "it has %s", what);
}

static bool unsupported(struct parser *p, const char *what)
{
    return error_set(p->err, ERROR_UNSUPPORTED, "%s cannot be enforced; write it without", what);
}

static bool take(struct parser *p, const char *text)
{
    size_t size = strlen(text);
    if ((size_t)(p->end - p->at) < size || memcmp(p->at, text, size) != 0)
        return false;
    p->at += size;
    return true;
}

static int32_t here(const struct parser *p)
{
    return (int32_t)(p->regex->steps.size / sizeof(struct regex_step));
}

static bool has_room(struct parser *p)
{
    if (here(p) > REGEX_MAX_STEPS)
        return error_set(p->err, ERROR_UNSUPPORTED,
                         "it repeats too much; use minLength and maxLength for long texts");
    return buffer_check(&p->regex->steps, "a pattern", p->err) &&
           buffer_check(&p->regex->ranges, "a pattern", p->err);
}

static void emit(struct parser *p, enum regex_op op, int32_t operand, uint32_t n_ranges)
{
    struct regex_step step = {op, operand, n_ranges};
    buffer_append(&p->regex->steps, &step, sizeof step);
}

/* Distances are relative, so finished code can be moved and copied as it is. */
static void insert(struct parser *p, int32_t position, enum regex_op op, int32_t distance)
{
    size_t n_moved = (size_t)(here(p) - position);
    if (!buffer_extend(&p->regex->steps, sizeof(struct regex_step)))
        return;
    struct regex_step *step = (struct regex_step *)p->regex->steps.data + position;
    memmove(step + 1, step, n_moved * sizeof *step);
    *step = (struct regex_step){op, distance};
}

static size_t count_ranges(const struct parser *p)
{
    return p->regex->ranges.size / sizeof(struct char_range);
}

static void add_range(struct parser *p, uint32_t first, uint32_t last)
{
    struct char_range range = {first, last};
    buffer_append(&p->regex->ranges, &range, sizeof range);
}

static int by_first(const void *a, const void *b)
{
    return (int)((const struct char_range *)a)->first - (int)((const struct char_range *)b)->first;
}

/* Sorts and joins the ranges from `start` on, and takes their complement if asked. */
static void settle_ranges(struct parser *p, size_t start, bool negated)
{
    add_range(p, LAST_CODE_POINT + 1, LAST_CODE_POINT + 1);
    if (p->regex->ranges.failed)
        return;
    struct char_range *ranges = (struct char_range *)p->regex->ranges.data + start;
    size_t count = count_ranges(p) - start, kept = 0;
    qsort(ranges, count, sizeof *ranges, by_first);
    uint32_t uncovered = 0;
    for (size_t i = 0; i < count; i++) {
        struct char_range range = ranges[i];
        if (negated && range.first > uncovered)
            ranges[kept++] = (struct char_range){uncovered, range.first - 1};
        else if (!negated && range.last >= uncovered && i + 1 < count)
            ranges[kept++] = (struct char_range){MAX(range.first, uncovered), range.last};
        uncovered = MAX(uncovered, range.last + 1);
    }
    buffer_truncate(&p->regex->ranges, (start + kept) * sizeof *ranges);
}

static void add_list(struct parser *p, const struct char_range *list, bool negated)
{
    size_t start = count_ranges(p);
    for (; list->last; list++)
        add_range(p, list->first, list->last);
    settle_ranges(p, start, negated);
}

static void emit_set(struct parser *p, size_t start)
{
    emit(p, REGEX_SET, (int32_t)start, (uint32_t)(count_ranges(p) - start));
}

static void emit_any_text(struct parser *p)
{
    size_t start = count_ranges(p);
    add_list(p, NOTHING, true);
    emit(p, REGEX_FORK, 3, 0);
    emit_set(p, start);
    emit(p, REGEX_JUMP, -2, 0);
}

static bool read_hex(struct parser *p, int n_digits, uint32_t *value)
{
    char digits[5] = {0};
    for (int i = 0; i < n_digits; i++) {
        if (p->at == p->end || !isxdigit((unsigned char)*p->at))
            return malformed(p, "an escape with too few hex digits");
        digits[i] = *p->at++;
    }
    *value = (uint32_t)strtoul(digits, NULL, 16);
    return true;
}

static bool read_utf16(struct parser *p, uint32_t *c)
{
    if (!read_hex(p, 4, c))
        return false;
    if (*c < 0xD800 || *c > 0xDBFF || !(take(p, "\\ud") || take(p, "\\uD")))
        return true;
    uint32_t low;
    if (!read_hex(p, 3, &low))
        return false;
    *c = 0x10000 + ((*c & 0x3FF) << 10 | (low & 0x3FF));
    return true;
}

/* Reads a character or an escape. One for a class adds its ranges and gives NOT_A_CHARACTER. */
static bool read_character(struct parser *p, bool in_negation, uint32_t *c)
{
    bool escaped = take(p, "\\");
    size_t size = p->at < p->end ? utf8_decode(p->at, (size_t)(p->end - p->at), c) : 0;
    if (!size)
        return malformed(p, "an unfinished class or escape");
    p->at += size;
    if (!escaped || *c > 0x7F || !isalnum((int)*c))
        return true;
    static const char LETTERS[] = "tnvfr0", CONTROLS[] = "\t\n\v\f\r";
    const char *letter = strchr(LETTERS, (int)*c);
    if (letter) {
        *c = (uint32_t)CONTROLS[letter - LETTERS];
        return true;
    }
    if (*c == 'x')
        return read_hex(p, 2, c);
    if (*c == 'u')
        return read_utf16(p, c);
    bool negated = isupper((int)*c) != 0;
    switch (tolower((int)*c)) {
    case 'd':
        add_list(p, DIGITS, negated);
        break;
    case 'w':
        add_list(p, WORD, negated);
        break;
    case 's':
        add_list(p, negated != in_negation ? ANY_SPACES : SPACES, negated);
        break;
    default:
        return unsupported(p, (char[]){'\\', (char)*c, 0});
    }
    *c = NOT_A_CHARACTER;
    return true;
}

static bool read_class(struct parser *p)
{
    size_t start = count_ranges(p);
    bool negated = take(p, "^");
    while (!take(p, "]")) {
        uint32_t first, last;
        if (!read_character(p, negated, &first))
            return false;
        if (first == NOT_A_CHARACTER)
            continue;
        last = first;
        if (p->end - p->at >= 2 && p->at[1] != ']' && take(p, "-") &&
            !read_character(p, negated, &last))
            return false;
        if (last == NOT_A_CHARACTER) {
            add_range(p, '-', '-');
            last = first;
        }
        if (last < first)
            return malformed(p, "a range that runs backwards");
        add_range(p, first, last);
    }
    settle_ranges(p, start, negated);
    return true;
}

static bool read_choice(struct parser *p);

static bool read_to_bracket(struct parser *p)
{
    if (++p->nesting > MAX_NESTING)
        return error_set(p->err, ERROR_UNSUPPORTED, "its groups nest over %d deep", MAX_NESTING);
    if (!read_choice(p))
        return false;
    p->nesting--;
    return take(p, ")") || malformed(p, "a ( that is not closed");
}

static bool read_group(struct parser *p)
{
    if (take(p, "?=") || take(p, "?!") || take(p, "?<=") || take(p, "?<!"))
        return unsupported(p, "a look-around that does not follow a leading ^");
    if (take(p, "?<") || take(p, "?P<")) {
        while (p->at < p->end && !take(p, ">"))
            p->at++;
    } else if (!take(p, "?:") && take(p, "?")) {
        return unsupported(p, "a (? flag");
    }
    return read_to_bracket(p);
}

static bool read_atom(struct parser *p)
{
    if (take(p, "("))
        return read_group(p);
    bool begins = take(p, "^") || take(p, "\\A");
    if (begins || take(p, "$") || take(p, "\\Z") || take(p, "\\z")) {
        emit(p, begins ? REGEX_BEGIN : REGEX_END, 0, 0);
        return true;
    }
    if (take(p, "*") || take(p, "+") || take(p, "?"))
        return malformed(p, "a repetition of nothing");
    size_t start = count_ranges(p);
    if (take(p, ".")) {
        add_list(p, LINE_ENDS, true);
    } else if (take(p, "[")) {
        if (!read_class(p))
            return false;
    } else {
        uint32_t c;
        if (!read_character(p, false, &c))
            return false;
        if (c != NOT_A_CHARACTER)
            add_range(p, c, c);
    }
    emit_set(p, start);
    return true;
}

static bool read_count(struct parser *p, uint32_t *count)
{
    const char *start = p->at;
    uint32_t value = 0;
    for (; p->at < p->end && isdigit((unsigned char)*p->at); p->at++)
        value = MIN(value * 10 + (uint32_t)(*p->at - '0'), 2u * REGEX_MAX_STEPS);
    if (p->at > start)
        *count = value;
    return p->at > start;
}

/* False if none follows. A brace that opens no count is an ordinary character. */
static bool read_repetition(struct parser *p, uint32_t *least, uint32_t *most)
{
    const char *start = p->at;
    *least = take(p, "+");
    *most = ENDLESS;
    if (*least || take(p, "*"))
        return true;
    if (take(p, "?")) {
        *most = 1;
        return true;
    }
    if (take(p, "{")) {
        bool counted = read_count(p, least);
        if (take(p, ","))
            counted |= read_count(p, most);
        else
            *most = *least;
        if (counted && take(p, "}"))
            return true;
    }
    p->at = start;
    return false;
}

static bool repeat(struct parser *p, int32_t start, uint32_t least, uint32_t most)
{
    if (least > most)
        return malformed(p, "a count that runs backwards");
    int32_t length = here(p) - start;
    if (length == 0)
        return true;
    struct buffer *steps = &p->regex->steps, atom = {0};
    size_t offset = (size_t)start * sizeof(struct regex_step);
    buffer_append(&atom, steps->data + offset, steps->size - offset);
    if (!buffer_check(&atom, "a pattern", p->err))
        return false;
    buffer_truncate(steps, offset);
    uint32_t n_copies = most == ENDLESS ? MAX(least, 1u) : most;
    for (uint32_t i = 0; i < n_copies && here(p) <= REGEX_MAX_STEPS; i++) {
        if (i >= least)
            emit(p, REGEX_FORK, (int32_t)(n_copies - i) * (length + 1), 0);
        buffer_append(steps, atom.data, atom.size);
    }
    if (most == ENDLESS)
        emit(p, REGEX_FORK, least ? -length : -length - 1, 0);
    buffer_free(&atom);
    return has_room(p);
}

static bool read_sequence(struct parser *p)
{
    while (p->at < p->end && *p->at != '|' && *p->at != ')') {
        int32_t start = here(p);
        if (!read_atom(p) || !has_room(p))
            return false;
        uint32_t least, most;
        if (read_repetition(p, &least, &most)) {
            take(p, "?"); /* Laziness changes where a match ends, not whether there is one. */
            if (!repeat(p, start, least, most))
                return false;
        }
    }
    return true;
}

static bool read_choice(struct parser *p)
{
    int32_t start = here(p);
    if (!read_sequence(p))
        return false;
    while (take(p, "|")) {
        p->has_outer_choice |= p->nesting == 0;
        insert(p, start, REGEX_FORK, here(p) - start + 2);
        int32_t jump = here(p);
        if (!read_sequence(p))
            return false;
        insert(p, jump, REGEX_JUMP, here(p) - jump + 1);
        if (!has_room(p))
            return false;
    }
    return true;
}

static bool end_part(struct parser *p, int32_t start, bool wanted)
{
    struct regex *regex = p->regex;
    if (regex->n_parts == REGEX_MAX_PARTS)
        return error_set(p->err, ERROR_UNSUPPORTED,
                         "over %d patterns and look-aheads apply to one string", REGEX_MAX_PARTS);
    emit_any_text(p);
    emit(p, REGEX_MATCH, (int32_t)regex->n_parts, 0);
    regex->wanted |= (uint32_t)wanted << regex->n_parts;
    regex->starts[regex->n_parts++] = (uint32_t)start;
    return has_room(p);
}

bool regex_add(struct regex *regex, const char *text, size_t size, struct error *err)
{
    if (size > MAX_BYTES)
        return error_set(err, ERROR_UNSUPPORTED, "it is longer than %d bytes", MAX_BYTES);
    struct parser p = {regex, text, text + size, .err = err};
    bool looks_ahead = false;
    if (take(&p, "^")) {
        for (bool wanted; (wanted = take(&p, "(?=")) || take(&p, "(?!"); looks_ahead = true) {
            int32_t start = here(&p);
            if (!read_to_bracket(&p) || !end_part(&p, start, wanted))
                return false;
        }
    }
    int32_t start = here(&p);
    if (!looks_ahead) {
        p.at = text;
        emit_any_text(&p);
    }
    if (!read_choice(&p))
        return false;
    if (p.at < p.end)
        return malformed(&p, "a ) that closes nothing");
    if (looks_ahead && p.has_outer_choice)
        return unsupported(&p, "a look-ahead in one side of a |");
    return end_part(&p, start, true);
}

void regex_free(struct regex *regex)
{
    buffer_free(&regex->steps);
    buffer_free(&regex->ranges);
}
