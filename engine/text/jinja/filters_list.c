/* Filters over the items of a list, the keys of a dict or the characters of a string. */
#include "engine/text/jinja/builtins.h"
#include "engine/text/jinja/operators.h"
#include "engine/text/jinja/print.h"
#include "engine/text/jinja/str.h"

#include <stdlib.h>

enum {
    SELECT_REJECTS = 1,
    SELECT_BY_ATTRIBUTE = 2
};

static struct value items_of(const struct call *call)
{
    return value_iterate(call->vm, call->self);
}

/* The steps of an `attribute` argument such as "function.name" or "content.0". */
static struct value path_of(struct vm *vm, struct value attribute)
{
    struct value path = list_new(LIST_PLAIN);
    if (attribute.kind != VALUE_STRING) {
        if (value_is_given(attribute))
            list_push(vm, &path, attribute);
        return path;
    }
    struct value names = str_split(vm, attribute, str_of("."), -1, STR_LEFT);
    for (size_t i = 0; i < names.size; i++) {
        struct value name = names.items[i];
        if (name.size && str_strip(vm, name, str_of("0123456789"), STR_LEFT).size == 0)
            name = value_int(strtoll(str_terminated(vm, name), NULL, 10));
        list_push(vm, &path, name);
    }
    return path;
}

static struct value follow(struct vm *vm, struct value item, struct value path,
                           struct value otherwise)
{
    vm_spend(vm, 1 + path.size);
    for (size_t i = 0; i < path.size; i++) {
        item = operator_item(vm, item, path.items[i]);
        if (item.kind == VALUE_UNDEFINED && value_is_given(otherwise))
            item = otherwise;
    }
    return item;
}

/* What the items are compared by. */
static struct value keys_of(struct vm *vm, struct value items, struct value attribute,
                            bool case_sensitive)
{
    struct value keys = list_new(LIST_PLAIN), path = path_of(vm, attribute);
    for (size_t i = 0; i < items.size; i++) {
        struct value key = follow(vm, items.items[i], path, ABSENT);
        if (key.kind == VALUE_STRING && !case_sensitive)
            key = str_change_case(vm, key, STR_LOWER);
        list_push(vm, &keys, key);
    }
    return keys;
}

static struct value end_item(const struct call *call)
{
    struct value items = call->self.kind == VALUE_STRING ? call->self : items_of(call);
    return operator_item(call->vm, items, value_int(call->variant));
}

static struct value reverse(const struct call *call)
{
    struct value items = call->self.kind == VALUE_STRING ? call->self : items_of(call);
    items = operator_slice(call->vm, items, ABSENT, ABSENT, value_int(-1));
    if (items.kind == VALUE_LIST && call->self.flavor != LIST_GENERATOR)
        items.flavor = LIST_GENERATOR;
    return items;
}

static struct value join(const struct call *call)
{
    struct vm *vm = call->vm;
    struct value items = items_of(call), path = path_of(vm, call->arg[1]);
    struct value out = str_of(""), separator = print_str(vm, call->arg[0]);
    for (size_t i = 0; i < items.size; i++) {
        if (i > 0)
            str_append(vm, &out, separator);
        str_append(vm, &out, print_str(vm, follow(vm, items.items[i], path, ABSENT)));
    }
    return out;
}

static struct value sum(const struct call *call)
{
    struct value terms = keys_of(call->vm, items_of(call), call->arg[0], true);
    struct value total = value_or(call->arg[1], value_int(0));
    for (size_t i = 0; i < terms.size; i++)
        total = operator_apply(call->vm, OP_ADD, total, terms.items[i]);
    return total;
}

static struct value extreme(const struct call *call)
{
    struct value items = items_of(call);
    struct value keys = keys_of(call->vm, items, call->arg[1], value_is_true(call->arg[0]));
    size_t best = 0;
    for (size_t i = 1; i < keys.size; i++)
        if (operator_apply(call->vm, call->variant, keys.items[i], keys.items[best]).integer)
            best = i;
    return items.size ? items.items[best] : value_undefined(ABSENT);
}

static struct value sort(const struct call *call)
{
    struct vm *vm = call->vm;
    struct value items = items_of(call), attributes = list_new(LIST_PLAIN);
    if (call->arg[2].kind == VALUE_STRING)
        attributes = str_split(vm, call->arg[2], str_of(","), -1, STR_LEFT);
    else
        list_push(vm, &attributes, call->arg[2]);
    /* The sort is stable, so sorting by each attribute from the last sorts by them all. */
    for (size_t i = attributes.size; i-- > 0;) {
        struct value keys = keys_of(vm, items, attributes.items[i], value_is_true(call->arg[1]));
        items = list_sorted(vm, items, keys, value_is_true(call->arg[0]));
    }
    return items;
}

static struct value dictsort(const struct call *call)
{
    struct vm *vm = call->vm;
    struct value by = value_expect(vm, value_or(call->arg[1], str_of("key")), VALUE_STRING);
    if (!str_is(by, "key") && !str_is(by, "value"))
        vm_fail(vm, "'dictsort' sorts by 'key' or by 'value'");
    struct value pairs = dict_list(vm, value_expect(vm, call->self, VALUE_DICT), DICT_ITEMS);
    struct value keys =
        keys_of(vm, pairs, value_int(str_is(by, "value")), value_is_true(call->arg[0]));
    return list_sorted(vm, pairs, keys, value_is_true(call->arg[2]));
}

static struct value pairs(const struct call *call)
{
    struct value list = list_new(LIST_GENERATOR);
    if (call->self.kind != VALUE_UNDEFINED)
        list = dict_list(call->vm, value_expect(call->vm, call->self, VALUE_DICT), DICT_ITEMS);
    list.flavor = LIST_GENERATOR;
    return list;
}

static struct value unique(const struct call *call)
{
    struct vm *vm = call->vm;
    struct value items = items_of(call), seen = list_new(LIST_PLAIN);
    struct value keys = keys_of(vm, items, call->arg[1], value_is_true(call->arg[0]));
    struct value kept = list_new(LIST_GENERATOR);
    for (size_t i = 0; i < items.size; i++) {
        if (operator_apply(vm, OP_IN, keys.items[i], seen).integer)
            continue;
        list_push(vm, &seen, keys.items[i]);
        list_push(vm, &kept, items.items[i]);
    }
    return kept;
}

static struct value batch(const struct call *call)
{
    struct vm *vm = call->vm;
    struct value items = items_of(call), rows = list_new(LIST_GENERATOR);
    int64_t width = value_as_int(vm, call->arg[0]);
    if (width < 1)
        vm_fail(vm, "'batch' needs a count of one or more");
    for (size_t at = 0; at < items.size;) {
        struct value row = list_new(LIST_PLAIN);
        while ((int64_t)row.size < width && (at < items.size || value_is_given(call->arg[1])))
            list_push(vm, &row, at < items.size ? items.items[at++] : call->arg[1]);
        list_push(vm, &rows, row);
    }
    return rows;
}

/* Takes the first positional argument off, leaving those to pass on. */
static struct value shift(struct vm *vm, struct arguments *given)
{
    if (given->positional.size == 0)
        vm_fail(vm, "a filter needs the name of an attribute or of another filter");
    given->positional.size--;
    return *given->positional.items++;
}

static const struct builtin *shift_builtin(struct vm *vm, struct arguments *given, bool is_test)
{
    struct value name = value_expect(vm, shift(vm, given), VALUE_STRING);
    const struct builtin *builtin = is_test ? builtin_test(name) : builtin_filter(name);
    if (!builtin)
        vm_unsupported(vm, "the %s '%.*s'", is_test ? "test" : "filter", STR_QUOTE(name));
    return builtin;
}

static struct value map(const struct call *call)
{
    struct vm *vm = call->vm;
    struct value out = list_new(LIST_GENERATOR);
    if (!value_is_true(call->self))
        return out;
    struct arguments rest = *call->given;
    struct value attribute = dict_get(vm, rest.named, str_of("attribute"));
    struct value otherwise = dict_get(vm, rest.named, str_of("default"));
    bool by_attribute = rest.positional.size == 0 && attribute.kind != VALUE_ABSENT;
    const struct builtin *filter = by_attribute ? NULL : shift_builtin(vm, &rest, false);
    struct value items = items_of(call), path = path_of(vm, attribute);
    for (size_t i = 0; i < items.size; i++)
        list_push(vm, &out,
                  filter ? builtin_call(vm, filter, items.items[i], &rest)
                         : follow(vm, items.items[i], path, otherwise));
    return out;
}

static struct value select_items(const struct call *call)
{
    struct vm *vm = call->vm;
    struct value out = list_new(LIST_GENERATOR);
    if (!value_is_true(call->self))
        return out;
    struct arguments rest = *call->given;
    struct value path = path_of(vm, call->variant & SELECT_BY_ATTRIBUTE ? shift(vm, &rest) : NONE);
    const struct builtin *test = rest.positional.size ? shift_builtin(vm, &rest, true) : NULL;
    struct value items = items_of(call);
    for (size_t i = 0; i < items.size; i++) {
        struct value subject = follow(vm, items.items[i], path, ABSENT);
        bool passes = value_is_true(test ? builtin_call(vm, test, subject, &rest) : subject);
        if (passes != (bool)(call->variant & SELECT_REJECTS))
            list_push(vm, &out, items.items[i]);
    }
    return out;
}

const struct builtin jinja_list_filters[] = {
    {"batch", "linecount fill_with?", batch, 0},
    {"dictsort", "case_sensitive? by? reverse?", dictsort, 0},
    {"first", "", end_item, 0},
    {"items", "", pairs, 0},
    {"join", "d? attribute?", join, 0},
    {"last", "", end_item, -1},
    {"list", "", items_of, 0},
    {"map", "*", map, 0},
    {"max", "case_sensitive? attribute?", extreme, OP_GREATER},
    {"min", "case_sensitive? attribute?", extreme, OP_LESS},
    {"reject", "*", select_items, SELECT_REJECTS},
    {"rejectattr", "*", select_items, SELECT_REJECTS | SELECT_BY_ATTRIBUTE},
    {"reverse", "", reverse, 0},
    {"select", "*", select_items, 0},
    {"selectattr", "*", select_items, SELECT_BY_ATTRIBUTE},
    {"sort", "reverse? case_sensitive? attribute?", sort, 0},
    {"sum", "attribute? start?", sum, 0},
    {"unique", "case_sensitive? attribute?", unique, 0},
    {0},
};
