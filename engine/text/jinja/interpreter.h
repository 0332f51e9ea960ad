/* Runs a tree: execute.c has the statements, evaluate.c the expressions, scope.c the variables. */
#pragma once

#include "engine/text/jinja/syntax.h"

/* Returns the output. `variables` is a dict. */
struct value interpreter_run(struct vm *vm, const struct node *body, struct value variables);

struct scope {
    struct scope *parent;
    struct binding *bindings;
    bool captured; /* a macro was defined in it, and may outlive it */
};

struct interpreter {
    struct vm *vm;
    struct scope *scope;
    struct value out;
    /* Scopes and bindings are used again, so that a loop's rounds cost no memory. */
    struct scope *spare_scopes;
    struct binding *spare_bindings;
    /* The arguments of the calls in progress. */
    struct value *stack;
    size_t stack_size;
};

#define INTERPRETER_MAX_ARGUMENTS 4096

/* Enters a new scope under `parent`, and returns the one to go back to. */
struct scope *scope_enter(struct interpreter *in, struct scope *parent);
void scope_leave(struct interpreter *in, struct scope *previous);
void scope_capture(struct interpreter *in);
void scope_set(struct interpreter *in, struct value name, struct value value);
/* ABSENT if no scope has the name. */
struct value scope_get(struct interpreter *in, struct value name);

struct value interpreter_evaluate(struct interpreter *in, const struct node *node);
/* Runs statements in the current scope, and returns their output instead of writing it. */
struct value interpreter_capture(struct interpreter *in, const struct node *body);
