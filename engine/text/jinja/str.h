/* Strings: UTF-8 in which every byte keeps its literal mark through every operation. Offsets and
 * sizes are in bytes; lengths and indices are in code points, as in Python. */
#pragma once

#include "engine/text/jinja/value.h"

#include <string.h>

/* The arguments of "%.*s", cut to a size that suits an error. */
#define STR_QUOTE(text) (int)min_size((text).size, 80), (text).data
#define STR_NOT_FOUND SIZE_MAX

enum str_sides {
    STR_LEFT = 1,
    STR_RIGHT = 2,
    STR_BOTH = 3
};
enum str_case {
    STR_LOWER,
    STR_UPPER,
    STR_CAPITALIZE,
    STR_TITLE,
    STR_TITLE_WORDS
};

/* These two borrow the bytes, and do not mark them literal. */
static inline struct value str_view(const char *data, size_t size)
{
    return (struct value){.kind = VALUE_STRING, .data = data, .size = size};
}

static inline struct value str_of(const char *text)
{
    return str_view(text, strlen(text));
}

static inline bool str_is(struct value text, const char *other)
{
    return text.size == strlen(other) && memcmp(text.data, other, text.size) == 0;
}

static inline struct value str_cut(struct value text, size_t start, size_t end)
{
    text.data += start;
    text.size = end - start;
    return text;
}

static inline bool str_is_literal(struct value text, size_t offset)
{
    return text.room ? text.data[offset + (size_t)(text.room->high - text.room->low)]
                     : text.literal;
}

static inline void str_append(struct vm *vm, struct value *text, struct value tail)
{
    *text = value_join(vm, *text, tail);
}

/* Appends a copy of the bytes. */
void str_append_bytes(struct vm *vm, struct value *text, const char *data, size_t size,
                      bool literal);
void str_append_repeated(struct vm *vm, struct value *text, struct value piece, int64_t count);
/* A copy that ends with NUL. */
const char *str_terminated(struct vm *vm, struct value text);
/* Whether a value came from the request; for a string, whether any byte did. */
bool str_any_literal(struct vm *vm, struct value value);

/* The character at *offset, as a code point or as a string. Both move *offset past it. */
uint32_t str_next(struct value text, size_t *offset);
struct value str_take(struct value text, size_t *offset);
bool str_is_space(uint32_t code_point);
size_t str_length(struct vm *vm, struct value text);
/* Where character number `index` starts; the size if there are too few. */
size_t str_offset(struct vm *vm, struct value text, size_t index);

int str_compare(struct vm *vm, struct value a, struct value b);
size_t str_find(struct vm *vm, struct value text, struct value part, size_t start);
size_t str_find_last(struct vm *vm, struct value text, struct value part);

/* Strips white space unless `characters` is given. */
struct value str_strip(struct vm *vm, struct value text, struct value characters,
                       enum str_sides sides);
struct value str_change_case(struct vm *vm, struct value text, enum str_case mode);
/* Whether there are letters, all of them in this case: STR_LOWER or STR_UPPER. */
bool str_has_case(struct vm *vm, struct value text, enum str_case mode);
/* A negative `limit` is none. */
struct value str_replace(struct vm *vm, struct value text, struct value old, struct value new,
                         int64_t limit);
/* Splits at runs of white space unless `separator` is given. `from` is the side to start at. */
struct value str_split(struct vm *vm, struct value text, struct value separator, int64_t limit,
                       enum str_sides from);
struct value str_split_lines(struct vm *vm, struct value text, bool keep_ends);
/* Adds `fill` at the given sides until the text is `width` characters long. */
struct value str_pad(struct vm *vm, struct value text, int64_t width, struct value fill,
                     enum str_sides sides);
