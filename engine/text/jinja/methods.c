/* Python's methods of strings, lists and dicts, and those of `loop`. The ones that change their
 * owner, such as append and update, are left out: transformers' sandbox refuses them too. */
#include "engine/text/jinja/builtins.h"
#include "engine/text/jinja/operators.h"
#include "engine/text/jinja/print.h"
#include "engine/text/jinja/str.h"

#include <utf8proc.h>

enum {
    FIND_LAST = 1,
    FIND_OR_FAIL = 2
};
enum {
    CLASS_LETTER = 1,
    CLASS_DIGIT = 2,
    CLASS_SPACE = 4,
    CLASS_ASCII = 8
};

static struct value text_argument(const struct call *call, size_t index)
{
    return value_expect(call->vm, call->arg[index], VALUE_STRING);
}

/* The part of the owner that the arguments `start` and `end` select. */
static struct value window(const struct call *call)
{
    if (!value_is_given(call->arg[1]) && !value_is_given(call->arg[2]))
        return call->self;
    return operator_slice(call->vm, call->self, call->arg[1], call->arg[2], ABSENT);
}

static struct value strip(const struct call *call)
{
    return str_strip(call->vm, call->self, call->arg[0], call->variant);
}

static struct value split(const struct call *call)
{
    return str_split(call->vm, call->self, call->arg[0], call_int(call, 1, -1), call->variant);
}

static struct value split_lines(const struct call *call)
{
    return str_split_lines(call->vm, call->self, value_is_true(call->arg[0]));
}

static struct value partition(const struct call *call)
{
    struct value text = call->self, parts = list_new(LIST_TUPLE);
    struct value fields = str_split(call->vm, text, text_argument(call, 0), 1, call->variant);
    size_t start = fields.size == 1 && call->variant == STR_RIGHT ? 0 : fields.items[0].size;
    size_t end = start + (fields.size == 2 ? call->arg[0].size : 0);
    list_push(call->vm, &parts, str_cut(text, 0, start));
    list_push(call->vm, &parts, str_cut(text, start, end));
    list_push(call->vm, &parts, str_cut(text, end, text.size));
    return parts;
}

static bool has_affix(const struct call *call, struct value text, struct value affix)
{
    if (value_expect(call->vm, affix, VALUE_STRING).size > text.size)
        return false;
    size_t start = call->variant == STR_LEFT ? 0 : text.size - affix.size;
    return value_equal(call->vm, str_cut(text, start, start + affix.size), affix);
}

static struct value test_affix(const struct call *call)
{
    struct value text = window(call), choices = call->arg[0];
    if (choices.kind != VALUE_LIST)
        return value_bool(has_affix(call, text, choices));
    bool found = false;
    for (size_t i = 0; i < choices.size && !found; i++) {
        vm_spend(call->vm, 1);
        found = has_affix(call, text, choices.items[i]);
    }
    return value_bool(found);
}

static struct value remove_affix(const struct call *call)
{
    struct value text = call->self;
    size_t size = has_affix(call, text, call->arg[0]) ? call->arg[0].size : 0;
    return call->variant == STR_LEFT ? str_cut(text, size, text.size)
                                     : str_cut(text, 0, text.size - size);
}

static struct value find(const struct call *call)
{
    struct vm *vm = call->vm;
    struct value text = window(call), part = text_argument(call, 0);
    size_t at =
        call->variant & FIND_LAST ? str_find_last(vm, text, part) : str_find(vm, text, part, 0);
    if (at == STR_NOT_FOUND && call->variant & FIND_OR_FAIL)
        vm_fail(vm, "'%.*s' is not in the string", STR_QUOTE(part));
    if (at == STR_NOT_FOUND)
        return value_int(-1);
    at += text.size ? (size_t)(text.data - call->self.data) : 0;
    return value_int((int64_t)str_length(vm, str_cut(call->self, 0, at)));
}

static struct value count_parts(const struct call *call)
{
    struct value text = window(call), part = text_argument(call, 0);
    if (part.size == 0)
        return value_int((int64_t)str_length(call->vm, text) + 1);
    return value_int((int64_t)str_split(call->vm, text, part, -1, STR_LEFT).size - 1);
}

static struct value replace_parts(const struct call *call)
{
    return str_replace(call->vm, call->self, text_argument(call, 0), text_argument(call, 1),
                       call_int(call, 2, -1));
}

static struct value recase(const struct call *call)
{
    return str_change_case(call->vm, call->self, call->variant);
}

static struct value is_in_case(const struct call *call)
{
    return value_bool(str_has_case(call->vm, call->self, call->variant));
}

static int class_of(uint32_t code_point)
{
    utf8proc_category_t category = utf8proc_category((int32_t)code_point);
    bool letter = category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LO;
    return (letter ? CLASS_LETTER : 0) | (category == UTF8PROC_CATEGORY_ND ? CLASS_DIGIT : 0) |
           (str_is_space(code_point) ? CLASS_SPACE : 0) | (code_point < 0x80 ? CLASS_ASCII : 0);
}

static struct value is_in_class(const struct call *call)
{
    for (size_t at = 0; at < call->self.size; vm_spend(call->vm, 1))
        if (!(class_of(str_next(call->self, &at)) & call->variant))
            return value_bool(false);
    return value_bool(call->self.size > 0 || call->variant == CLASS_ASCII);
}

static struct value pad(const struct call *call)
{
    struct value fill = value_expect(call->vm, value_or(call->arg[1], str_of(" ")), VALUE_STRING);
    return str_pad(call->vm, call->self, call_int(call, 0, 0), fill, call->variant);
}

static struct value zero_fill(const struct call *call)
{
    struct value text = call->self;
    int64_t width = call_int(call, 0, 0);
    bool has_sign = width > 0 && text.size && (text.data[0] == '-' || text.data[0] == '+');
    struct value digits = str_cut(text, has_sign, text.size);
    return value_join(call->vm, str_cut(text, 0, has_sign),
                      str_pad(call->vm, digits, width - has_sign, str_of("0"), STR_LEFT));
}

static struct value join_texts(const struct call *call)
{
    struct value texts = value_iterate(call->vm, call->arg[0]), out = str_of("");
    vm_spend(call->vm, texts.size);
    for (size_t i = 0; i < texts.size; i++) {
        str_append(call->vm, &out, i > 0 ? call->self : str_of(""));
        str_append(call->vm, &out, value_expect(call->vm, texts.items[i], VALUE_STRING));
    }
    return out;
}

static struct value format_braces(const struct call *call)
{
    return print_braces(call->vm, call->self, call->given->positional, call->given->named);
}

const struct builtin jinja_str_methods[] = {
    {"capitalize", "", recase, STR_CAPITALIZE},
    {"center", "width fillchar?", pad, STR_BOTH},
    {"count", "sub start? end?", count_parts, 0},
    {"endswith", "suffix start? end?", test_affix, STR_RIGHT},
    {"find", "sub start? end?", find, 0},
    {"format", "*", format_braces, 0},
    {"index", "sub start? end?", find, FIND_OR_FAIL},
    {"isalnum", "", is_in_class, CLASS_LETTER | CLASS_DIGIT},
    {"isalpha", "", is_in_class, CLASS_LETTER},
    {"isascii", "", is_in_class, CLASS_ASCII},
    {"isdecimal", "", is_in_class, CLASS_DIGIT},
    {"isdigit", "", is_in_class, CLASS_DIGIT},
    {"islower", "", is_in_case, STR_LOWER},
    {"isspace", "", is_in_class, CLASS_SPACE},
    {"isupper", "", is_in_case, STR_UPPER},
    {"join", "iterable", join_texts, 0},
    {"ljust", "width fillchar?", pad, STR_RIGHT},
    {"lower", "", recase, STR_LOWER},
    {"lstrip", "chars?", strip, STR_LEFT},
    {"partition", "sep", partition, STR_LEFT},
    {"removeprefix", "prefix", remove_affix, STR_LEFT},
    {"removesuffix", "suffix", remove_affix, STR_RIGHT},
    {"replace", "old new count?", replace_parts, 0},
    {"rfind", "sub start? end?", find, FIND_LAST},
    {"rindex", "sub start? end?", find, FIND_LAST | FIND_OR_FAIL},
    {"rjust", "width fillchar?", pad, STR_LEFT},
    {"rpartition", "sep", partition, STR_RIGHT},
    {"rsplit", "sep? maxsplit?", split, STR_RIGHT},
    {"rstrip", "chars?", strip, STR_RIGHT},
    {"split", "sep? maxsplit?", split, STR_LEFT},
    {"splitlines", "keepends?", split_lines, 0},
    {"startswith", "prefix start? end?", test_affix, STR_LEFT},
    {"strip", "chars?", strip, STR_BOTH},
    {"title", "", recase, STR_TITLE},
    {"upper", "", recase, STR_UPPER},
    {"zfill", "width", zero_fill, 0},
    {0},
};

/* Lists and dicts never change, so a copy can be the original. */
static struct value copy(const struct call *call)
{
    return call->self;
}

static struct value count_items(const struct call *call)
{
    int64_t count = 0;
    for (size_t i = 0; i < call->self.size; i++)
        count += value_equal(call->vm, call->self.items[i], call->arg[0]);
    return value_int(count);
}

static struct value index_of(const struct call *call)
{
    for (size_t i = 0; i < call->self.size; i++)
        if (value_equal(call->vm, call->self.items[i], call->arg[0]))
            return value_int((int64_t)i);
    vm_fail(call->vm, "'index' did not find the value in the list");
}

const struct builtin jinja_list_methods[] = {
    {"copy", "", copy, 0},
    {"count", "value", count_items, 0},
    {"index", "value", index_of, 0},
    {0},
};

static struct value get(const struct call *call)
{
    return value_or(dict_get(call->vm, call->self, call->arg[0]), value_or(call->arg[1], NONE));
}

static struct value view(const struct call *call)
{
    return dict_list(call->vm, call->self, call->variant);
}

const struct builtin jinja_dict_methods[] = {
    {"copy", "", copy, 0},
    {"get", "key default?", get, 0},
    {"items", "", view, DICT_ITEMS},
    {"keys", "", view, DICT_KEYS},
    {"values", "", view, DICT_VALUES},
    {0},
};

static struct value cycle(const struct call *call)
{
    struct value choices = call->given->positional;
    if (choices.size == 0)
        vm_fail(call->vm, "'cycle' needs something to cycle through");
    return choices.items[call->self.loop->index % choices.size];
}

static struct value changed(const struct call *call)
{
    struct value *last = &call->self.loop->last_changed;
    if (value_equal(call->vm, *last, call->given->positional))
        return value_bool(false);
    *last = value_join(call->vm, list_new(LIST_TUPLE), call->given->positional);
    return value_bool(true);
}

const struct builtin jinja_loop_methods[] = {
    {"changed", "*", changed, 0},
    {"cycle", "*", cycle, 0},
    {0},
};
