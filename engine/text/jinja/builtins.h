/* Filters, tests, methods and global functions. Each is a row in a table and a function. */
#pragma once

#include "engine/text/jinja/value.h"

#define BUILTIN_MAX_PARAMETERS 4

/* These borrow from the interpreter's stack: keep the items, never the tuple or the dict. */
struct arguments {
    struct value positional; /* a tuple */
    struct value named;      /* a dict */
};

struct call {
    struct vm *vm;
    struct value self;                        /* what is filtered or tested, or a method's owner */
    struct value arg[BUILTIN_MAX_PARAMETERS]; /* by parameter; ABSENT if left out */
    const struct arguments *given;
    int variant;
};

/* A table ends with a row of zeros. */
struct builtin {
    const char *name;
    /* Names parted by spaces, with ? after an optional one. "*" takes anything, in `given`. */
    const char *parameters;
    struct value (*run)(const struct call *call);
    int variant; /* tells apart the rows that share a function */
};

extern const struct builtin jinja_text_filters[], jinja_number_filters[], jinja_list_filters[];
extern const struct builtin jinja_tests[], jinja_globals[];
extern const struct builtin jinja_str_methods[], jinja_list_methods[], jinja_dict_methods[],
    jinja_loop_methods[];

/* Each returns NULL if there is no such one. */
const struct builtin *builtin_filter(struct value name);
const struct builtin *builtin_test(struct value name);
const struct builtin *builtin_global(struct value name);
const struct builtin *builtin_method(struct value owner, struct value name);

struct value builtin_call(struct vm *vm, const struct builtin *builtin, struct value self,
                          const struct arguments *given);
/* An optional argument that must be an integer. */
int64_t call_int(const struct call *call, size_t index, int64_t otherwise);
