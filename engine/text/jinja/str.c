#include "engine/text/jinja/str.h"

#include "engine/base/utf8.h"

#include <utf8proc.h>

#define SHARP_S 0xDF

void str_append_bytes(struct vm *vm, struct value *text, const char *data, size_t size,
                      bool literal)
{
    if (text->size == 0) /* Joining would borrow the bytes. */
        data = str_terminated(vm, str_view(data, size));
    str_append(vm, text, value_marked(str_view(data, size), literal));
}

void str_append_repeated(struct vm *vm, struct value *text, struct value piece, int64_t count)
{
    for (; count > 0 && piece.size; count /= 2) {
        if (count % 2)
            str_append(vm, text, piece);
        if (count > 1)
            str_append(vm, &piece, piece);
    }
}

const char *str_terminated(struct vm *vm, struct value text)
{
    char *copy = vm_alloc(vm, text.size + 1);
    memcpy(copy, text.data, text.size);
    copy[text.size] = '\0';
    return copy;
}

bool str_any_literal(struct vm *vm, struct value value)
{
    if (value.kind != VALUE_STRING || !value.room)
        return value.literal;
    vm_spend(vm, value.size / VM_BYTES_PER_STEP);
    return memchr(value.data + (value.room->high - value.room->low), true, value.size) != NULL;
}

uint32_t str_next(struct value text, size_t *offset)
{
    uint32_t code_point = (unsigned char)text.data[*offset];
    size_t size = 1;
    if (code_point >= 0x80)
        size = utf8_decode(text.data + *offset, text.size - *offset, &code_point);
    *offset += size ? size : 1;
    return size ? code_point : 0xFFFD;
}

struct value str_take(struct value text, size_t *offset)
{
    size_t start = *offset;
    str_next(text, offset);
    return str_cut(text, start, *offset);
}

static bool is_continuation(char byte)
{
    return ((unsigned char)byte & 0xC0) == 0x80;
}

bool str_is_space(uint32_t code_point)
{
    const utf8proc_property_t *property = utf8proc_get_property((int32_t)code_point);
    return property->category == UTF8PROC_CATEGORY_ZS ||
           property->bidi_class == UTF8PROC_BIDI_CLASS_WS ||
           property->bidi_class == UTF8PROC_BIDI_CLASS_B ||
           property->bidi_class == UTF8PROC_BIDI_CLASS_S;
}

size_t str_length(struct vm *vm, struct value text)
{
    vm_spend(vm, text.size / 8);
    size_t length = 0;
    for (size_t at = 0; at < text.size; at++)
        length += !is_continuation(text.data[at]);
    return length;
}

size_t str_offset(struct vm *vm, struct value text, size_t index)
{
    size_t at = 0;
    while (at < text.size && (is_continuation(text.data[at]) || index-- > 0))
        at++;
    vm_spend(vm, at / 8);
    return at;
}

int str_compare(struct vm *vm, struct value a, struct value b)
{
    size_t shared = min_size(a.size, b.size);
    vm_spend(vm, shared / VM_BYTES_PER_STEP);
    int order = memcmp(a.data, b.data, shared);
    return order ? order : (a.size > b.size) - (a.size < b.size);
}

static bool matches_at(struct vm *vm, struct value text, struct value part, size_t at)
{
    return part.size == 0 || (text.data[at] == part.data[0] &&
                              str_compare(vm, str_cut(text, at, at + part.size), part) == 0);
}

/* Not memmem, whose cost cannot be charged to the template as it goes. */
size_t str_find(struct vm *vm, struct value text, struct value part, size_t start)
{
    if (part.size == 0)
        return start;
    for (size_t at = start; at + part.size <= text.size; at++) {
        const char *next = memchr(text.data + at, part.data[0], text.size - part.size - at + 1);
        size_t found = next ? (size_t)(next - text.data) : text.size;
        vm_spend(vm, 1 + (found - at) / VM_BYTES_PER_STEP);
        at = found;
        if (next && matches_at(vm, text, part, at))
            return at;
    }
    return STR_NOT_FOUND;
}

size_t str_find_last(struct vm *vm, struct value text, struct value part)
{
    for (size_t end = text.size + 1; end-- > part.size;) {
        vm_spend(vm, 1);
        if (matches_at(vm, text, part, end - part.size))
            return end - part.size;
    }
    return STR_NOT_FOUND;
}

/* The first or the last character of a string that is not empty. */
static struct value edge(struct value text, enum str_sides side)
{
    size_t at = side == STR_LEFT ? 0 : text.size - 1;
    if (side == STR_LEFT)
        return str_take(text, &at);
    while (at > 0 && is_continuation(text.data[at]))
        at--;
    return str_cut(text, at, text.size);
}

/* Drops characters from one side for as long as their being in the set equals `members`. */
static struct value drop_while(struct vm *vm, struct value text, struct value set, bool members,
                               enum str_sides side)
{
    while (text.size) {
        vm_spend(vm, 1);
        struct value character = edge(text, side);
        bool member = value_is_given(set) ? str_find(vm, set, character, 0) != STR_NOT_FOUND
                                          : str_is_space(str_next(character, &(size_t){0}));
        if (member != members)
            break;
        text.data += side == STR_LEFT ? character.size : 0;
        text.size -= character.size;
    }
    return text;
}

struct value str_strip(struct vm *vm, struct value text, struct value characters,
                       enum str_sides sides)
{
    if (value_is_given(characters))
        value_expect(vm, characters, VALUE_STRING);
    if (sides & STR_LEFT)
        text = drop_while(vm, text, characters, true, STR_LEFT);
    return sides & STR_RIGHT ? drop_while(vm, text, characters, true, STR_RIGHT) : text;
}

static bool wants_capital(enum str_case mode, bool first, uint32_t previous)
{
    utf8proc_category_t category = utf8proc_category((int32_t)previous);
    switch (mode) {
    case STR_CAPITALIZE:
        return first;
    case STR_TITLE:
        return category < UTF8PROC_CATEGORY_LU || category > UTF8PROC_CATEGORY_LT;
    case STR_TITLE_WORDS:
        return str_is_space(previous) ||
               (previous && previous < 0x80 && strchr("-({[<", (int)previous));
    default:
        return mode == STR_UPPER;
    }
}

struct value str_change_case(struct vm *vm, struct value text, enum str_case mode)
{
    struct value out = str_of("");
    uint32_t previous = ' ';
    for (size_t at = 0; at < text.size;) {
        bool literal = str_is_literal(text, at);
        bool capital = wants_capital(mode, at == 0, previous);
        previous = str_next(text, &at);
        int32_t changed = (capital ? utf8proc_toupper : utf8proc_tolower)((int32_t)previous);
        char bytes[4];
        if (capital && previous == SHARP_S)
            str_append_bytes(vm, &out, mode == STR_UPPER ? "SS" : "Ss", 2, literal);
        else
            str_append_bytes(vm, &out, bytes, utf8_encode((uint32_t)changed, bytes), literal);
    }
    return out;
}

bool str_has_case(struct vm *vm, struct value text, enum str_case mode)
{
    enum str_case other = mode == STR_LOWER ? STR_UPPER : STR_LOWER;
    return value_equal(vm, text, str_change_case(vm, text, mode)) &&
           !value_equal(vm, text, str_change_case(vm, text, other));
}

struct value str_replace(struct vm *vm, struct value text, struct value old, struct value new,
                         int64_t limit)
{
    struct value out = str_of("");
    size_t at = 0;
    for (uint64_t left = (uint64_t)limit; left > 0; left--) {
        size_t found = str_find(vm, text, old, at);
        if (found == STR_NOT_FOUND)
            break;
        str_append(vm, &out, str_cut(text, at, found));
        str_append(vm, &out, new);
        at = found + old.size;
        if (old.size == 0 && at == text.size)
            break;
        if (old.size == 0)
            str_append(vm, &out, str_take(text, &at));
    }
    return value_join(vm, out, str_cut(text, at, text.size));
}

/* Takes the field at one side off `rest`, with its separator. ABSENT if none is left. */
static struct value take_field(struct vm *vm, struct value *rest, struct value separator,
                               enum str_sides from)
{
    struct value text = *rest;
    if (!value_is_given(separator)) {
        struct value others = drop_while(vm, text, ABSENT, false, from);
        *rest = str_strip(vm, others, ABSENT, from);
        if (text.size == 0)
            return ABSENT;
        return from == STR_LEFT ? str_cut(text, 0, text.size - others.size)
                                : str_cut(text, others.size, text.size);
    }
    size_t found =
        from == STR_LEFT ? str_find(vm, text, separator, 0) : str_find_last(vm, text, separator);
    if (found == STR_NOT_FOUND)
        return ABSENT;
    struct value before = str_cut(text, 0, found);
    struct value after = str_cut(text, found + separator.size, text.size);
    *rest = from == STR_LEFT ? after : before;
    return from == STR_LEFT ? before : after;
}

struct value str_split(struct vm *vm, struct value text, struct value separator, int64_t limit,
                       enum str_sides from)
{
    if (!value_is_given(separator))
        text = str_strip(vm, text, ABSENT, from);
    else if (value_expect(vm, separator, VALUE_STRING).size == 0)
        vm_fail(vm, "cannot split at an empty separator");
    struct value fields = list_new(LIST_PLAIN);
    for (uint64_t left = (uint64_t)limit; left > 0; left--) {
        struct value field = take_field(vm, &text, separator, from);
        if (field.kind == VALUE_ABSENT)
            break;
        list_push(vm, &fields, field);
    }
    if (text.size || value_is_given(separator))
        list_push(vm, &fields, text);
    if (from == STR_LEFT)
        return fields;
    struct value in_order = list_new(LIST_PLAIN);
    for (size_t i = fields.size; i-- > 0;)
        list_push(vm, &in_order, fields.items[i]);
    return in_order;
}

static bool ends_line(uint32_t c)
{
    return (c >= '\n' && c <= '\r') || (c >= 0x1C && c <= 0x1E) || c == 0x85 || c == 0x2028 ||
           c == 0x2029;
}

struct value str_split_lines(struct vm *vm, struct value text, bool keep_ends)
{
    vm_spend(vm, text.size / 2);
    struct value lines = list_new(LIST_PLAIN);
    size_t start = 0;
    for (size_t at = 0; at < text.size;) {
        size_t end = at;
        uint32_t code_point = str_next(text, &at);
        if (!ends_line(code_point))
            continue;
        at += code_point == '\r' && at < text.size && text.data[at] == '\n';
        list_push(vm, &lines, str_cut(text, start, keep_ends ? at : end));
        start = at;
    }
    if (start < text.size)
        list_push(vm, &lines, str_cut(text, start, text.size));
    return lines;
}

struct value str_pad(struct vm *vm, struct value text, int64_t width, struct value fill,
                     enum str_sides sides)
{
    int64_t length = (int64_t)str_length(vm, text);
    if (width <= length)
        return text;
    int64_t missing = width - length, before = sides == STR_LEFT ? missing : 0;
    if (sides == STR_BOTH) /* Python gives an odd one out to the left only if the width is odd. */
        before = missing / 2 + (missing & width & 1);
    struct value out = str_of("");
    str_append_repeated(vm, &out, fill, before);
    str_append(vm, &out, text);
    str_append_repeated(vm, &out, fill, missing - before);
    return out;
}
