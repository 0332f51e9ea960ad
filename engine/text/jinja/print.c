#include "engine/text/jinja/print.h"

#include "engine/text/jinja/str.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <utf8proc.h>

#define STEPS_PER_CONVERSION 32

/* Python's repr and JSON differ only in their spelling, so one printer writes both. */
struct printer {
    struct vm *vm;
    struct value out;
    bool json;
    struct json_style style;
    int64_t level;
};

static void put(struct printer *p, const char *text, bool literal)
{
    str_append_bytes(p->vm, &p->out, text, strlen(text), literal);
}

/* Writes `real` with an exponent, and returns whether that reads back as the same number. */
static bool spell_float(double real, int decimals, char text[48])
{
    snprintf(text, 48, "%.*e", decimals, real);
    if (strtod(text, NULL) == real)
        return true;
    /* Doubles are further apart above a power of two, so rounding up may do though nearest fails.
     */
    char *last_digit = strchr(text, 'e') - 1;
    if (*last_digit == '9')
        return false;
    ++*last_digit;
    return strtod(text, NULL) == real;
}

/* The fewest digits that read back as the same number. */
static void put_float(struct printer *p, double real, bool literal)
{
    if (!isfinite(real)) {
        put(p, real < 0 ? "-" : "", literal);
        put(p, isnan(real) ? (p->json ? "NaN" : "nan") : (p->json ? "Infinity" : "inf"), literal);
        return;
    }
    char text[48];
    int decimals = 0;
    while (!spell_float(real, decimals, text) && decimals < DBL_DECIMAL_DIG)
        decimals++;
    vm_spend(p->vm, (uint64_t)(decimals + 1) * STEPS_PER_CONVERSION);
    int exponent = (int)strtol(strchr(text, 'e') + 1, NULL, 10);
    if (exponent >= -4 && exponent < 16)
        snprintf(text, sizeof text, "%.*f", decimals > exponent ? decimals - exponent : 1, real);
    put(p, text, literal);
}

static bool is_printable(uint32_t c)
{
    utf8proc_category_t category = utf8proc_category((int32_t)c);
    return c == ' ' || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS);
}

/* Writes the escape for a character, or returns false if it stands for itself. */
static bool spell_escape(const struct printer *p, uint32_t c, char quote, char text[24])
{
    static const char controls[] = "\n\r\t\b\f", letters[] = "nrtbf";
    if (c == (uint32_t)quote || c == '\\')
        return snprintf(text, 24, "\\%c", (char)c) > 0;
    if (p->json ? c >= ' ' && (c < 0x7F || !p->style.ascii_only) : is_printable(c))
        return false;
    const char *control = c < ' ' ? memchr(controls, (int)c, p->json ? 5 : 3) : NULL;
    if (control)
        snprintf(text, 24, "\\%c", letters[control - controls]);
    else if (c > 0xFFFF && p->json)
        snprintf(text, 24, "\\u%04x\\u%04x", 0xD7C0 + (c >> 10), 0xDC00 + (c & 0x3FF));
    else if (c > 0xFFFF)
        snprintf(text, 24, "\\U%08x", c);
    else
        snprintf(text, 24, c > 0xFF || p->json ? "\\u%04x" : "\\x%02x", c);
    return true;
}

static void put_string(struct printer *p, struct value text)
{
    vm_spend(p->vm, text.size);
    bool literal = str_any_literal(p->vm, text);
    bool has_single = memchr(text.data, '\'', text.size);
    const char *quote = p->json || (has_single && !memchr(text.data, '"', text.size)) ? "\"" : "'";
    put(p, quote, literal);
    size_t written = 0;
    for (size_t at = 0; at < text.size;) {
        size_t start = at;
        char escape[24];
        if (!spell_escape(p, str_next(text, &at), *quote, escape))
            continue;
        str_append(p->vm, &p->out, str_cut(text, written, start));
        put(p, escape, str_is_literal(text, start));
        written = at;
    }
    str_append(p->vm, &p->out, str_cut(text, written, text.size));
    put(p, quote, literal);
}

/* Writes a separator or an indent, which is also literal if the container is. */
static void put_layout(struct printer *p, struct value text, int64_t count, bool literal)
{
    if (literal)
        text = value_marked(str_view(text.data, text.size), true);
    for (int64_t i = 0; i < count && text.size; i++)
        str_append(p->vm, &p->out, text);
}

static void put_line_break(struct printer *p, bool literal)
{
    if (p->style.indent.kind == VALUE_ABSENT)
        return;
    put(p, "\n", literal);
    put_layout(p, p->style.indent, p->level, literal);
}

static void put_value(struct printer *p, struct value value);

static void put_member(struct printer *p, struct value key, struct value item, bool literal)
{
    if (p->json && key.kind != VALUE_STRING) {
        if (key.kind != VALUE_NONE && !value_is_number(key))
            value_refuse(p->vm, key, "a key that JSON can hold");
        key = print_json(p->vm, key, p->style);
    }
    put_value(p, key);
    put_layout(p, value_or(p->style.key_separator, str_of(": ")), 1, literal);
    put_value(p, item);
}

static void put_container(struct printer *p, struct value value)
{
    bool is_dict = value.kind == VALUE_DICT, literal = value.literal;
    bool is_tuple = !p->json && value.flavor == LIST_TUPLE;
    struct value items = is_dict ? dict_list(p->vm, value, DICT_ITEMS) : value;
    if (is_dict && p->style.sort_keys)
        items = list_sorted(p->vm, items, dict_list(p->vm, value, DICT_KEYS), false);
    struct value comma = str_of(p->style.indent.kind == VALUE_ABSENT ? ", " : ",");
    put(p, is_dict ? "{" : is_tuple ? "(" : "[", literal);
    p->level++;
    for (size_t i = 0; i < items.size; i++) {
        put_layout(p, value_or(p->style.item_separator, comma), i > 0, literal);
        put_line_break(p, literal);
        if (is_dict)
            put_member(p, items.items[i].items[0], items.items[i].items[1], literal);
        else
            put_value(p, items.items[i]);
    }
    p->level--;
    if (items.size)
        put_line_break(p, literal);
    put(p, is_dict ? "}" : !is_tuple ? "]" : items.size == 1 ? ",)" : ")", literal);
}

static void put_value(struct printer *p, struct value value)
{
    static const char *const booleans[2][2] = {{"False", "True"}, {"false", "true"}};
    char digits[24];
    if (p->json && (value.kind < VALUE_NONE || value.kind > VALUE_DICT))
        value_refuse(p->vm, value, "a value that JSON can hold");
    vm_enter(p->vm);
    switch (value.kind) {
    case VALUE_UNDEFINED:
        put(p, "Undefined", false);
        break;
    case VALUE_NONE:
        put(p, p->json ? "null" : "None", value.literal);
        break;
    case VALUE_BOOL:
        put(p, booleans[p->json][value.integer], value.literal);
        break;
    case VALUE_INT:
        vm_spend(p->vm, STEPS_PER_CONVERSION / 4);
        snprintf(digits, sizeof digits, "%" PRId64, value.integer);
        put(p, digits, value.literal);
        break;
    case VALUE_FLOAT:
        put_float(p, value.real, value.literal);
        break;
    case VALUE_STRING:
        put_string(p, value);
        break;
    case VALUE_LIST:
    case VALUE_DICT:
        if (value.flavor > LIST_TUPLE)
            vm_unsupported(p->vm, "printing a range, view or generator without '| list'");
        put_container(p, value);
        break;
    case VALUE_NAMESPACE:
        put(p, "<Namespace ", false);
        put_container(p, *value.attributes);
        put(p, ">", false);
        break;
    default:
        vm_unsupported(p->vm, "printing %s", value_describe(value));
    }
    vm_leave(p->vm);
}

struct value print_repr(struct vm *vm, struct value value)
{
    struct printer printer = {.vm = vm, .out = str_of("")};
    put_value(&printer, value);
    return printer.out;
}

struct value print_str(struct vm *vm, struct value value)
{
    if (value.kind == VALUE_STRING)
        return value;
    return value.kind <= VALUE_UNDEFINED ? str_of("") : print_repr(vm, value);
}

struct value print_json(struct vm *vm, struct value value, struct json_style style)
{
    struct printer printer = {.vm = vm, .out = str_of(""), .json = true, .style = style};
    put_value(&printer, value);
    return printer.out;
}
