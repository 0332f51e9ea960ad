#include "engine/text/jinja/value.h"

#include "engine/text/jinja/str.h"

#include <string.h>

/* What a JSON value counts as towards the limits, besides its text. */
#define INPUT_BYTES_PER_VALUE 16

struct value value_undefined(struct value name)
{
    struct value value = name.kind == VALUE_STRING ? name : str_of("");
    value.kind = VALUE_UNDEFINED;
    return value;
}

static struct value convert_json(struct vm *vm, const struct json *json)
{
    struct value value = NONE;
    switch (json_kind(json)) {
    case JSON_NULL:
        break;
    case JSON_BOOL:
        return value_bool(json_flag(json, false));
    case JSON_INT:
        return value_int(json_int(json, 0));
    case JSON_FLOAT:
        return value_float(json_number(json, 0));
    case JSON_STRING:
        vm_admit(vm, json_string_size(json));
        return str_view(json_string(json, ""), json_string_size(json));
    case JSON_ARRAY:
        value = list_new(LIST_PLAIN);
        for (size_t i = 0; i < json_count(json); i++)
            list_push(vm, &value, value_from_json(vm, json_at(json, i)));
        break;
    case JSON_OBJECT:
        value = dict_new();
        for (struct json_member m = {0}; json_next(json, &m);) {
            struct value key = value_marked(str_of(m.key), true);
            vm_admit(vm, key.size);
            dict_add(vm, &value, key, value_from_json(vm, m.value));
        }
        break;
    }
    return value;
}

struct value value_from_json(struct vm *vm, const struct json *json)
{
    vm_admit(vm, INPUT_BYTES_PER_VALUE);
    return value_marked(convert_json(vm, json), true);
}

const char *value_describe(struct value value)
{
    static const char *const names[] = {
        [VALUE_ABSENT] = "nothing",     [VALUE_UNDEFINED] = "an undefined value",
        [VALUE_NONE] = "none",          [VALUE_BOOL] = "a boolean",
        [VALUE_INT] = "an integer",     [VALUE_FLOAT] = "a float",
        [VALUE_STRING] = "a string",    [VALUE_LIST] = "a list",
        [VALUE_DICT] = "a dict",        [VALUE_NAMESPACE] = "a namespace",
        [VALUE_LOOP] = "a loop",        [VALUE_MACRO] = "a macro",
        [VALUE_BUILTIN] = "a function",
    };
    return names[value.kind];
}

void value_refuse(struct vm *vm, struct value value, const char *wanted)
{
    if (value.kind == VALUE_UNDEFINED && value.size)
        vm_fail(vm, "'%.*s' is undefined", STR_QUOTE(value));
    vm_fail(vm, "expected %s, not %s", wanted, value_describe(value));
}

struct value value_expect(struct vm *vm, struct value value, enum value_kind kind)
{
    if (value.kind != kind)
        value_refuse(vm, value, value_describe((struct value){.kind = kind}));
    return value;
}

int64_t value_as_int(struct vm *vm, struct value value)
{
    if (!value_is_integer(value))
        value_refuse(vm, value, "an integer");
    return value.integer;
}

double value_as_real(struct vm *vm, struct value value)
{
    if (!value_is_number(value))
        value_refuse(vm, value, "a number");
    return value.kind == VALUE_FLOAT ? value.real : (double)value.integer;
}

bool value_is_true(struct value value)
{
    switch (value.kind) {
    case VALUE_ABSENT:
    case VALUE_UNDEFINED:
    case VALUE_NONE:
        return false;
    case VALUE_BOOL:
    case VALUE_INT:
        return value.integer != 0;
    case VALUE_FLOAT:
        return value.real != 0;
    case VALUE_STRING:
    case VALUE_LIST:
    case VALUE_DICT:
        return value.size > 0 || value.flavor == LIST_GENERATOR;
    default:
        return true;
    }
}

/* The length of the part that two lists have in common. */
static size_t equal_prefix(struct vm *vm, struct value a, struct value b)
{
    size_t at = 0;
    vm_enter(vm);
    while (at < a.size && at < b.size && value_equal(vm, a.items[at], b.items[at]))
        at++;
    vm_leave(vm);
    return at;
}

static bool dicts_equal(struct vm *vm, struct value a, struct value b)
{
    bool equal = a.size == b.size;
    vm_enter(vm);
    for (size_t i = 0; equal && i < a.size; i += 2)
        equal = value_equal(vm, a.items[i + 1], dict_get(vm, b, a.items[i]));
    vm_leave(vm);
    return equal;
}

bool value_equal(struct vm *vm, struct value a, struct value b)
{
    vm_spend(vm, 1);
    if (value_is_integer(a) && value_is_integer(b))
        return a.integer == b.integer;
    if (value_is_number(a) && value_is_number(b))
        return value_as_real(vm, a) == value_as_real(vm, b);
    if (a.kind != b.kind)
        return false;
    switch (a.kind) {
    case VALUE_STRING:
        return a.size == b.size && str_compare(vm, a, b) == 0;
    case VALUE_LIST:
        return a.flavor == b.flavor && a.size == b.size && equal_prefix(vm, a, b) == a.size;
    case VALUE_DICT:
        return dicts_equal(vm, a, b);
    case VALUE_NAMESPACE:
        return a.attributes == b.attributes;
    case VALUE_LOOP:
        return a.loop == b.loop;
    case VALUE_MACRO:
        return a.macro == b.macro;
    case VALUE_BUILTIN:
        return a.builtin == b.builtin && a.self == b.self;
    default:
        return true;
    }
}

bool value_less(struct vm *vm, struct value a, struct value b)
{
    vm_spend(vm, 1);
    if (value_is_integer(a) && value_is_integer(b))
        return a.integer < b.integer;
    if (a.kind == VALUE_STRING)
        return str_compare(vm, a, value_expect(vm, b, VALUE_STRING)) < 0;
    if (a.kind != VALUE_LIST)
        return value_as_real(vm, a) < value_as_real(vm, b);
    size_t at = equal_prefix(vm, a, value_expect(vm, b, VALUE_LIST));
    if (at == a.size || at == b.size)
        return a.size < b.size;
    vm_enter(vm);
    bool less = value_less(vm, a.items[at], b.items[at]);
    vm_leave(vm);
    return less;
}

size_t value_length(struct vm *vm, struct value value)
{
    switch (value.kind) {
    case VALUE_UNDEFINED:
        return 0;
    case VALUE_STRING:
        return str_length(vm, value);
    case VALUE_LIST:
        return value.size;
    case VALUE_DICT:
        return value.size / 2;
    case VALUE_LOOP:
        return value.loop->items.size;
    default:
        value_refuse(vm, value, "something with a length");
    }
}

struct value value_iterate(struct vm *vm, struct value value)
{
    struct value list = list_new(LIST_PLAIN);
    if (value.kind == VALUE_LIST) {
        list = value;
    } else if (value.kind == VALUE_DICT) {
        list = dict_list(vm, value, DICT_KEYS);
    } else if (value.kind == VALUE_STRING) {
        for (size_t at = 0; at < value.size;)
            list_push(vm, &list, str_take(value, &at));
    } else if (value.kind != VALUE_UNDEFINED) {
        value_refuse(vm, value, "something to iterate over");
    }
    list.flavor = LIST_PLAIN;
    return list;
}

static size_t byte_size(struct value value)
{
    return value.kind == VALUE_STRING ? value.size : value.size * sizeof value;
}

static void store(struct vm *vm, const struct room *room, char *place, struct value value)
{
    vm_spend(vm, 1 + byte_size(value) / VM_BYTES_PER_STEP);
    memcpy(place, value.data, byte_size(value));
    if (value.kind != VALUE_STRING)
        return;
    char *marks = place + (room->high - room->low);
    if (value.room)
        memcpy(marks, value.data + (value.room->high - value.room->low), value.size);
    else
        memset(marks, value.literal, value.size);
}

/* Copies a value into a new room, which can take `extra` more bytes and then as much again. */
static struct value rehouse(struct vm *vm, struct value value, size_t extra)
{
    size_t size = byte_size(value), needed = size + extra;
    size_t front = needed / 4 / sizeof value * sizeof value;
    uint64_t capacity = front + 2 * (uint64_t)needed;
    struct room *room =
        vm_alloc(vm, sizeof *room + (value.kind == VALUE_STRING ? 2 * capacity : capacity));
    char *low = (char *)(room + 1);
    *room = (struct room){low, low + front, low + front + size, low + capacity};
    store(vm, room, room->begin, value);
    value.data = room->begin;
    value.room = room;
    return value;
}

static bool can_append(struct value value, size_t extra)
{
    return value.room && value.data + byte_size(value) == value.room->end &&
           extra <= (size_t)(value.room->high - value.room->end);
}

static bool can_prepend(struct value value, size_t extra)
{
    return value.room && value.data == value.room->begin &&
           extra <= (size_t)(value.room->begin - value.room->low);
}

struct value value_join(struct vm *vm, struct value a, struct value b)
{
    if (b.size == 0)
        return a;
    if (a.size == 0 && a.kind == VALUE_STRING)
        return b;
    if (a.size < b.size && can_prepend(b, byte_size(a))) {
        b.room->begin -= byte_size(a);
        store(vm, b.room, b.room->begin, a);
        a.room = b.room;
        a.data = b.room->begin;
    } else {
        if (!can_append(a, byte_size(b)))
            a = rehouse(vm, a, byte_size(b));
        store(vm, a.room, a.room->end, b);
        a.room->end += byte_size(b);
    }
    a.size += b.size;
    return a;
}
