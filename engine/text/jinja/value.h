/* A template's values, which behave as Python's. They are passed by value and their content
 * belongs to a vm. Only a namespace can be changed by a template, as in Jinja2's sandbox. */
#pragma once

#include "engine/base/json.h"
#include "engine/text/jinja/vm.h"

enum value_kind {
    VALUE_ABSENT, /* an argument or key that was not given; templates never see it */
    VALUE_UNDEFINED,
    VALUE_NONE,
    VALUE_BOOL,
    VALUE_INT,
    VALUE_FLOAT,
    VALUE_STRING,
    VALUE_LIST,
    VALUE_DICT,
    VALUE_NAMESPACE,
    VALUE_LOOP,
    VALUE_MACRO,
    VALUE_BUILTIN,
};

/* The Python types that are all stored as a list. */
enum list_flavor {
    LIST_PLAIN,
    LIST_TUPLE,
    LIST_VIEW,      /* range(), keys(), values() and items() */
    LIST_GENERATOR, /* from map, select and their kin: true even when empty */
};

/* The storage behind strings and lists that were built by joining. The used part has free space
 * at both ends, so whichever value touches an end can grow there without being copied. A string's
 * literal marks lie `high - low` bytes after its text. */
struct room {
    char *low, *begin, *end, *high;
};

struct value {
    uint8_t kind;   /* enum value_kind */
    uint8_t flavor; /* enum list_flavor */
    bool literal;   /* it came from the request; a string with a room has a mark per byte instead */
    union {
        struct {
            union {
                const char *data;          /* a string, or the name of what is undefined */
                const struct value *items; /* a list, or a dict's keys and values in turn */
            };
            size_t size; /* of `data` or `items` */
            struct room *room;
        };
        int64_t integer; /* also a bool */
        double real;
        struct value *attributes; /* a namespace's dict */
        struct loop *loop;
        struct {
            const struct node *macro;
            struct scope *scope;
        };
        struct {
            const struct builtin *builtin;
            const struct value *self; /* NULL unless it is a method */
        };
    };
};

struct loop {
    struct value items;
    size_t index;
    struct value last_changed; /* the arguments of the last loop.changed() */
};

#define ABSENT ((struct value){.kind = VALUE_ABSENT})
#define NONE ((struct value){.kind = VALUE_NONE})

static inline struct value value_bool(bool flag)
{
    return (struct value){.kind = VALUE_BOOL, .integer = flag};
}

static inline struct value value_int(int64_t integer)
{
    return (struct value){.kind = VALUE_INT, .integer = integer};
}

static inline struct value value_float(double real)
{
    return (struct value){.kind = VALUE_FLOAT, .real = real};
}

static inline struct value value_marked(struct value value, bool literal)
{
    value.literal = literal;
    return value;
}

static inline bool value_is_integer(struct value value)
{
    return value.kind == VALUE_INT || value.kind == VALUE_BOOL;
}

static inline bool value_is_number(struct value value)
{
    return value_is_integer(value) || value.kind == VALUE_FLOAT;
}

/* False for an optional argument that was left out or is none. */
static inline bool value_is_given(struct value value)
{
    return value.kind != VALUE_ABSENT && value.kind != VALUE_NONE;
}

static inline struct value value_or(struct value value, struct value otherwise)
{
    return value.kind == VALUE_ABSENT ? otherwise : value;
}

/* `name` is for the error if the value is used; it is ignored unless it is a string. */
struct value value_undefined(struct value name);
/* Borrows the document's strings, marks everything literal, and raises the vm's limits. */
struct value value_from_json(struct vm *vm, const struct json *json);

/* "a string", "none": for errors. */
const char *value_describe(struct value value);
/* Fails, saying that `wanted` was expected instead of this value. */
_Noreturn void value_refuse(struct vm *vm, struct value value, const char *wanted);
struct value value_expect(struct vm *vm, struct value value, enum value_kind kind);
int64_t value_as_int(struct vm *vm, struct value value);
double value_as_real(struct vm *vm, struct value value);

bool value_is_true(struct value value);
bool value_equal(struct vm *vm, struct value a, struct value b);
bool value_less(struct vm *vm, struct value a, struct value b);
size_t value_length(struct vm *vm, struct value value);
/* What a for loop would visit, as a plain list. */
struct value value_iterate(struct vm *vm, struct value value);
/* Joins two strings or two lists. A chain of joins at either end takes linear time in all. */
struct value value_join(struct vm *vm, struct value a, struct value b);

struct value list_new(enum list_flavor flavor);
void list_push(struct vm *vm, struct value *list, struct value item);
/* A stable sort of `list` by `keys`, a list of the same length. */
struct value list_sorted(struct vm *vm, struct value list, struct value keys, bool reverse);

struct value dict_new(void);
struct value dict_copy(struct vm *vm, struct value dict);
/* ABSENT if the key is missing. */
struct value dict_get(struct vm *vm, struct value dict, struct value key);
/* Changes the dict in place, so it must be one that the caller made or copied. */
void dict_set(struct vm *vm, struct value *dict, struct value key, struct value item);
/* Appends a key that the dict is known to lack. */
void dict_add(struct vm *vm, struct value *dict, struct value key, struct value item);

enum dict_part {
    DICT_KEYS,
    DICT_VALUES,
    DICT_ITEMS
};
struct value dict_list(struct vm *vm, struct value dict, enum dict_part part);
