#include "engine/text/jinja/interpreter.h"

#include "engine/text/jinja/builtins.h"
#include "engine/text/jinja/operators.h"
#include "engine/text/jinja/str.h"

static void push(struct interpreter *in, struct value value)
{
    if (in->stack_size == INTERPRETER_MAX_ARGUMENTS)
        vm_fail(in->vm, "the calls in progress have more than the limit of %d arguments",
                INTERPRETER_MAX_ARGUMENTS);
    in->stack[in->stack_size++] = value;
}

/* Pushes an argument's value, after its name if it has one; or all that it unpacks to. */
static void push_argument(struct interpreter *in, const struct node *node)
{
    if (node->kind == NODE_STAR || node->kind == NODE_STARS) {
        struct value packed = interpreter_evaluate(in, node->a);
        bool named = node->kind == NODE_STARS;
        packed = named ? value_expect(in->vm, packed, VALUE_DICT) : value_iterate(in->vm, packed);
        vm_spend(in->vm, packed.size);
        for (size_t i = 0; i < packed.size; i++) {
            if (named && i % 2 == 0)
                value_expect(in->vm, packed.items[i], VALUE_STRING);
            push(in, packed.items[i]);
        }
    } else if (node->kind == NODE_KEYWORD) {
        push(in, node->value);
        push(in, interpreter_evaluate(in, node->a));
    } else {
        push(in, interpreter_evaluate(in, node));
    }
}

/* Leaves the arguments on the stack, which interpreter_evaluate pops. */
static struct arguments evaluate_arguments(struct interpreter *in, const struct node *call)
{
    struct arguments given = {list_new(LIST_TUPLE), dict_new()};
    size_t start = in->stack_size;
    for (const struct node *node = call->list; node; node = node->next) {
        push_argument(in, node);
        if (node->kind != NODE_KEYWORD && node->kind != NODE_STARS)
            given.positional.size = in->stack_size - start;
    }
    given.positional.items = in->stack + start;
    given.named.items = given.positional.items + given.positional.size;
    given.named.size = in->stack_size - start - given.positional.size;
    return given;
}

/* Binds the arguments that no parameter took, for a macro that asks for them. */
static void bind_extras(struct interpreter *in, const struct node *macro,
                        const struct arguments *given, size_t n_parameters)
{
    struct vm *vm = in->vm;
    struct value varargs = list_new(LIST_TUPLE), kwargs = dict_new();
    for (size_t i = n_parameters; i < given->positional.size; i++)
        list_push(vm, &varargs, given->positional.items[i]);
    for (size_t i = 0; i < given->named.size; i += 2) {
        struct value name = given->named.items[i], value = given->named.items[i + 1];
        const struct node *parameter = macro->list;
        size_t place = 0;
        for (; parameter && !value_equal(vm, parameter->value, name); parameter = parameter->next)
            place++;
        if (macro->variant & MACRO_CALLER && str_is(name, "caller"))
            scope_set(in, name, value);
        else if (!parameter || place < given->positional.size)
            dict_add(vm, &kwargs, name, value);
    }
    if (macro->variant & MACRO_VARARGS)
        scope_set(in, str_of("varargs"), varargs);
    else if (varargs.size)
        vm_fail(vm, "too many arguments for the macro '%.*s'", STR_QUOTE(macro->value));
    if (macro->variant & MACRO_KWARGS)
        scope_set(in, str_of("kwargs"), kwargs);
    else if (kwargs.size)
        vm_fail(vm, "the macro '%.*s' cannot take the argument '%.*s'", STR_QUOTE(macro->value),
                STR_QUOTE(kwargs.items[0]));
}

static struct value call_macro(struct interpreter *in, struct value callee,
                               const struct arguments *given)
{
    struct scope *outer = scope_enter(in, callee.scope);
    size_t count = 0;
    for (const struct node *node = callee.macro->list; node; node = node->next, count++) {
        struct value value = count < given->positional.size
                                 ? given->positional.items[count]
                                 : dict_get(in->vm, given->named, node->value);
        if (value.kind == VALUE_ABSENT)
            value = node->a ? interpreter_evaluate(in, node->a) : value_undefined(node->value);
        scope_set(in, node->value, value);
    }
    bind_extras(in, callee.macro, given, count);
    struct value output = interpreter_capture(in, callee.macro->body);
    scope_leave(in, outer);
    return output;
}

/* What a call's target stands for. A method's owner goes to `owner`, which saves storing it. */
static struct value evaluate_callee(struct interpreter *in, const struct node *node,
                                    struct value *owner)
{
    if (node->kind != NODE_ATTRIBUTE)
        return interpreter_evaluate(in, node);
    *owner = interpreter_evaluate(in, node->a);
    in->vm->line = node->line;
    const struct builtin *method = builtin_method(*owner, node->value);
    if (method)
        return (struct value){.kind = VALUE_BUILTIN, .builtin = method, .self = owner};
    struct value callee = operator_attribute(in->vm, *owner, node->value);
    if (callee.kind == VALUE_UNDEFINED)
        vm_unsupported(in->vm, "the method '%.*s' of %s", STR_QUOTE(node->value),
                       value_describe(*owner));
    return callee;
}

static struct value evaluate_call(struct interpreter *in, const struct node *node)
{
    struct value owner, callee = evaluate_callee(in, node->a, &owner);
    struct arguments given = evaluate_arguments(in, node);
    if (callee.kind == VALUE_MACRO)
        return call_macro(in, callee, &given);
    value_expect(in->vm, callee, VALUE_BUILTIN);
    return builtin_call(in->vm, callee.builtin, callee.self ? *callee.self : ABSENT, &given);
}

/* As in Jinja2, an unknown filter or test is harmless in a branch that is not taken. */
static struct value evaluate_filter(struct interpreter *in, const struct node *node)
{
    if (!node->builtin)
        vm_unsupported(in->vm, "the %s '%.*s'", node->kind == NODE_TEST ? "test" : "filter",
                       STR_QUOTE(node->value));
    struct value subject = interpreter_evaluate(in, node->a);
    struct arguments given = evaluate_arguments(in, node);
    return builtin_call(in->vm, node->builtin, subject, &given);
}

static struct value evaluate_name(struct interpreter *in, const struct node *node)
{
    struct value value = scope_get(in, node->value);
    if (value.kind != VALUE_ABSENT)
        return value;
    const struct builtin *global = builtin_global(node->value);
    return global ? (struct value){.kind = VALUE_BUILTIN, .builtin = global}
                  : value_undefined(node->value);
}

static struct value evaluate_list(struct interpreter *in, const struct node *node)
{
    struct value list = list_new(node->variant);
    for (const struct node *item = node->list; item; item = item->next)
        list_push(in->vm, &list, interpreter_evaluate(in, item));
    return list;
}

static struct value evaluate_dict(struct interpreter *in, const struct node *node)
{
    struct value dict = dict_new();
    for (const struct node *item = node->list; item; item = item->next->next) {
        struct value key = interpreter_evaluate(in, item);
        dict_set(in->vm, &dict, key, interpreter_evaluate(in, item->next));
    }
    return dict;
}

static struct value evaluate_constant(struct interpreter *in, const struct node *node)
{
    (void)in;
    return node->value;
}

static struct value evaluate_attribute(struct interpreter *in, const struct node *node)
{
    return operator_attribute(in->vm, interpreter_evaluate(in, node->a), node->value);
}

static struct value evaluate_item(struct interpreter *in, const struct node *node)
{
    struct value owner = interpreter_evaluate(in, node->a);
    return operator_item(in->vm, owner, interpreter_evaluate(in, node->b));
}

static struct value evaluate_slice(struct interpreter *in, const struct node *node)
{
    struct value owner = interpreter_evaluate(in, node->a);
    const struct value *bounds = evaluate_arguments(in, node).positional.items;
    return operator_slice(in->vm, owner, bounds[0], bounds[1], bounds[2]);
}

static struct value evaluate_sign(struct interpreter *in, const struct node *node)
{
    struct value number = interpreter_evaluate(in, node->a);
    if (!value_is_number(number))
        value_refuse(in->vm, number, "a number");
    return operator_apply(in->vm, OP_MULTIPLY, number, value_int(node->variant ? -1 : 1));
}

static struct value evaluate_logic(struct interpreter *in, const struct node *node)
{
    struct value first = interpreter_evaluate(in, node->a);
    bool truth = value_is_true(first);
    if (node->kind == NODE_NOT)
        return value_bool(!truth);
    if (node->kind == NODE_CHOICE)
        return interpreter_evaluate(in, truth ? node->b : node->c);
    return truth == (node->kind == NODE_OR) ? first : interpreter_evaluate(in, node->b);
}

static struct value evaluate_binary(struct interpreter *in, const struct node *node)
{
    struct value left = interpreter_evaluate(in, node->a);
    return operator_apply(in->vm, node->variant, left, interpreter_evaluate(in, node->b));
}

static struct value evaluate_comparison(struct interpreter *in, const struct node *node)
{
    struct value left = interpreter_evaluate(in, node->a);
    for (const struct node *link = node->list; link; link = link->next) {
        struct value right = interpreter_evaluate(in, link->b);
        if (!value_is_true(operator_apply(in->vm, link->variant, left, right)))
            return value_bool(false);
        left = right;
    }
    return value_bool(true);
}

static struct value evaluate_capture(struct interpreter *in, const struct node *node)
{
    struct scope *outer = scope_enter(in, in->scope);
    struct value output = interpreter_capture(in, node->body);
    scope_leave(in, outer);
    return output;
}

static struct value evaluate_macro(struct interpreter *in, const struct node *node)
{
    scope_capture(in);
    return (struct value){.kind = VALUE_MACRO, .macro = node, .scope = in->scope};
}

/* A table rather than a switch also keeps each level of recursion to one small stack frame. */
static struct value (*const evaluators[])(struct interpreter *in, const struct node *node) = {
    [NODE_CONSTANT] = evaluate_constant,   [NODE_NAME] = evaluate_name,
    [NODE_LIST] = evaluate_list,           [NODE_DICT] = evaluate_dict,
    [NODE_ATTRIBUTE] = evaluate_attribute, [NODE_ITEM] = evaluate_item,
    [NODE_SLICE] = evaluate_slice,         [NODE_CALL] = evaluate_call,
    [NODE_FILTER] = evaluate_filter,       [NODE_TEST] = evaluate_filter,
    [NODE_SIGN] = evaluate_sign,           [NODE_NOT] = evaluate_logic,
    [NODE_AND] = evaluate_logic,           [NODE_OR] = evaluate_logic,
    [NODE_CHOICE] = evaluate_logic,        [NODE_BINARY] = evaluate_binary,
    [NODE_COMPARE] = evaluate_comparison,  [NODE_CAPTURE] = evaluate_capture,
    [NODE_MACRO] = evaluate_macro,
};

struct value interpreter_evaluate(struct interpreter *in, const struct node *node)
{
    unsigned line = in->vm->line;
    size_t stack_size = in->stack_size;
    in->vm->line = node->line;
    vm_enter(in->vm);
    struct value value = evaluators[node->kind](in, node);
    vm_leave(in->vm);
    in->stack_size = stack_size;
    in->vm->line = line;
    return value;
}
