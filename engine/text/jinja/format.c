/* Python's two kinds of format string. */
#include "engine/text/jinja/print.h"

#include "engine/text/jinja/operators.h"
#include "engine/text/jinja/str.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#define MAX_PRECISION 100

/* A place in a format string. */
struct cursor {
    struct vm *vm;
    struct value text;
    size_t at;
};

/* How to write one value. Zero in a character stands for the default. */
struct field {
    struct value fill;
    char align, sign, type;
    bool zeros, thousands;
    int64_t width, precision; /* -1 if not given */
};

static bool next_is_one_of(const struct cursor *c, const char *choices)
{
    return c->at < c->text.size && c->text.data[c->at] && strchr(choices, c->text.data[c->at]);
}

/* Takes the next character if it is one of `choices`; else returns zero. */
static char take_one_of(struct cursor *c, const char *choices)
{
    if (!next_is_one_of(c, choices))
        return 0;
    vm_spend(c->vm, 1);
    return c->text.data[c->at++];
}

static struct value take_until(struct cursor *c, const char *stops)
{
    size_t start = c->at;
    while (c->at < c->text.size && !next_is_one_of(c, stops))
        c->at++;
    vm_spend(c->vm, c->at - start);
    return str_cut(c->text, start, c->at);
}

static int64_t take_number(struct cursor *c)
{
    int64_t number = -1;
    for (char digit; number < INT32_MAX && (digit = take_one_of(c, "0123456789"));)
        number = (number < 0 ? 0 : number * 10) + (digit - '0');
    return number;
}

static struct value group_thousands(struct vm *vm, struct value digits)
{
    struct value out = str_of("");
    size_t whole = strspn(digits.data, "0123456789");
    for (size_t i = 0; i < digits.size; i++) {
        if (i > 0 && i < whole && (whole - i) % 3 == 0)
            str_append_bytes(vm, &out, ",", 1, digits.literal);
        str_append(vm, &out, str_cut(digits, i, i + 1));
    }
    return out;
}

/* The digits of a number, without its sign. */
static struct value magnitude(struct vm *vm, struct value value, const struct field *field)
{
    char text[512]; /* The largest double has 309 digits before the point. */
    char format[] = "%.*?";
    format[3] = field->type;
    if (field->precision > MAX_PRECISION)
        vm_unsupported(vm, "a precision above %d", MAX_PRECISION);
    if (strchr("eEfFgG", field->type)) {
        snprintf(text, sizeof text, format, (int)field->precision, fabs(value_as_real(vm, value)));
    } else {
        int64_t integer = value_as_int(vm, value);
        uint64_t size = integer < 0 ? -(uint64_t)integer : (uint64_t)integer;
        snprintf(text, sizeof text,
                 field->type == 'x'   ? "%.*" PRIx64
                 : field->type == 'X' ? "%.*" PRIX64
                 : field->type == 'o' ? "%.*" PRIo64
                                      : "%.*" PRIu64,
                 field->precision > 0 ? (int)field->precision : 1, size);
    }
    vm_spend(vm, 32 + strlen(text));
    return value_marked(str_of(str_terminated(vm, str_of(text))), value.literal);
}

static struct value format_number(struct vm *vm, struct value value, const struct field *field)
{
    struct value out = str_of(""), digits;
    if (field->type)
        digits = magnitude(vm, value, field);
    else
        digits = print_str(vm, value_marked(value_float(fabs(value.real)), value.literal));
    if (field->thousands)
        digits =
            group_thousands(vm, value_marked(str_of(str_terminated(vm, digits)), value.literal));
    if (signbit(value_as_real(vm, value)))
        str_append_bytes(vm, &out, "-", 1, value.literal);
    else if (field->sign == '+' || field->sign == ' ')
        str_append_bytes(vm, &out, &field->sign, 1, value.literal);
    if (field->zeros && field->align != '<')
        digits = str_pad(vm, digits, field->width - (int64_t)out.size, str_of("0"), STR_LEFT);
    return value_join(vm, out, digits);
}

static struct value format_field(struct vm *vm, struct value value, const struct field *field)
{
    struct value text;
    if (field->type != 's' && field->type != 'r') {
        text = format_number(vm, value, field);
    } else {
        text = field->type == 'r' ? print_repr(vm, value) : print_str(vm, value);
        if (field->precision >= 0)
            text = str_cut(text, 0, str_offset(vm, text, (size_t)field->precision));
    }
    if (field->width < 0)
        return text;
    if (field->align == '^') {
        int64_t half = (field->width + (int64_t)str_length(vm, text)) / 2;
        text = str_pad(vm, text, half, field->fill, STR_LEFT);
    }
    return str_pad(vm, text, field->width, field->fill, field->align == '>' ? STR_LEFT : STR_RIGHT);
}

static struct field take_percent_field(struct cursor *c)
{
    struct field field = {.fill = str_of(" "), .align = '>', .precision = -1};
    for (char flag; (flag = take_one_of(c, "-0+ "));) {
        if (flag == '-')
            field.align = '<';
        else if (flag == '0')
            field.zeros = true;
        else
            field.sign = flag;
    }
    field.width = take_number(c);
    if (take_one_of(c, "."))
        field.precision = take_number(c);
    field.type = take_one_of(c, "srdixXoeEfFgG");
    if (!field.type)
        vm_unsupported(c->vm, "the format '%.*s'", STR_QUOTE(c->text));
    return field;
}

struct value print_percent(struct vm *vm, struct value format, struct value values)
{
    bool is_tuple = values.kind == VALUE_LIST && values.flavor == LIST_TUPLE;
    const struct value *items = is_tuple ? values.items : &values;
    size_t count = is_tuple ? values.size : 1, used = 0;
    struct cursor c = {vm, format, 0};
    struct value out = take_until(&c, "%");
    for (; take_one_of(&c, "%"); str_append(vm, &out, take_until(&c, "%"))) {
        if (take_one_of(&c, "%")) {
            str_append(vm, &out, str_cut(format, c.at - 1, c.at));
            continue;
        }
        struct value value = ABSENT;
        if (take_one_of(&c, "(")) {
            value = dict_get(vm, value_expect(vm, values, VALUE_DICT), take_until(&c, ")"));
            take_one_of(&c, ")");
        } else if (used < count) {
            value = items[used++];
        }
        if (value.kind == VALUE_ABSENT)
            vm_fail(vm, "a value is missing for the format '%.*s'", STR_QUOTE(format));
        struct field field = take_percent_field(&c);
        if (value.kind == VALUE_FLOAT && strchr("di", field.type))
            value = operator_truncate(vm, value);
        str_append(vm, &out, format_field(vm, value, &field));
    }
    if (used < count && values.kind != VALUE_DICT)
        vm_fail(vm, "too many values for the format '%.*s'", STR_QUOTE(format));
    return out;
}

static struct field take_brace_field(struct cursor *c, struct value value)
{
    struct field field = {.fill = str_of(" "), .precision = -1};
    struct cursor after_fill = *c;
    struct value fill = str_take(c->text, &after_fill.at);
    if (take_one_of(&after_fill, "<>^")) {
        field.fill = fill;
        c->at += fill.size;
    }
    field.align = take_one_of(c, "<>^");
    field.sign = take_one_of(c, "+- ");
    field.zeros = take_one_of(c, "0");
    field.width = take_number(c);
    field.thousands = take_one_of(c, ",");
    if (take_one_of(c, "."))
        field.precision = take_number(c);
    field.type = take_one_of(c, "sdxXoeEfFgG");
    if (!field.type && value.kind != VALUE_FLOAT)
        field.type = value_is_integer(value) ? 'd' : 's';
    if (!field.align)
        field.align = field.type == 's' ? '<' : '>';
    if (c->at < c->text.size || (!field.type && field.precision >= 0))
        vm_unsupported(c->vm, "the format '%.*s'", STR_QUOTE(c->text));
    return field;
}

/* A name or a number, then any `.attribute` and `[key]`. */
static struct value take_brace_value(struct cursor *c, struct value positional, struct value named,
                                     size_t *used)
{
    int64_t index = take_number(c);
    struct value name = take_until(c, ".[!:}"), value = ABSENT;
    size_t place = index >= 0 ? (size_t)index : name.size ? 0 : (*used)++;
    if (name.size)
        value = dict_get(c->vm, named, name);
    else if (place < positional.size)
        value = positional.items[place];
    if (value.kind == VALUE_ABSENT)
        vm_fail(c->vm, "a value is missing for the format '%.*s'", STR_QUOTE(c->text));
    for (char step; (step = take_one_of(c, ".["));) {
        index = take_number(c);
        name = take_until(c, step == '.' ? ".[!:}" : "]");
        take_one_of(c, "]");
        value = operator_item(c->vm, value, index >= 0 ? value_int(index) : name);
    }
    if (take_one_of(c, "!"))
        value = take_one_of(c, "rs") == 'r' ? print_repr(c->vm, value) : print_str(c->vm, value);
    return value;
}

struct value print_braces(struct vm *vm, struct value format, struct value positional,
                          struct value named)
{
    struct cursor c = {vm, format, 0};
    struct value out = take_until(&c, "{}");
    size_t used = 0;
    for (char brace; (brace = take_one_of(&c, "{}")); str_append(vm, &out, take_until(&c, "{}"))) {
        if (take_one_of(&c, brace == '{' ? "{" : "}")) {
            str_append(vm, &out, str_cut(format, c.at - 1, c.at));
            continue;
        }
        struct value value = brace == '{' ? take_brace_value(&c, positional, named, &used) : NONE;
        struct cursor spec = {vm, take_one_of(&c, ":") ? take_until(&c, "}") : str_of(""), 0};
        if (brace != '{' || !take_one_of(&c, "}"))
            vm_fail(vm, "a brace is unmatched in the format '%.*s'", STR_QUOTE(format));
        if (spec.text.size) {
            struct field field = take_brace_field(&spec, value);
            value = format_field(vm, value, &field);
        }
        str_append(vm, &out, print_str(vm, value));
    }
    return out;
}
