#include "engine/text/jinja/interpreter.h"

#include "engine/text/jinja/print.h"
#include "engine/text/jinja/str.h"

enum flow {
    FLOW_ON,
    FLOW_BREAK,
    FLOW_CONTINUE
};

static enum flow execute(struct interpreter *in, const struct node *body);

static void assign(struct interpreter *in, const struct node *target, struct value value)
{
    if (target->kind == NODE_NAME) {
        scope_set(in, target->value, value);
    } else if (target->kind == NODE_ATTRIBUTE) {
        struct value owner = interpreter_evaluate(in, target->a);
        dict_set(in->vm, value_expect(in->vm, owner, VALUE_NAMESPACE).attributes, target->value,
                 value);
    } else {
        struct value items = value_iterate(in->vm, value);
        const struct node *part = target->list;
        size_t i = 0;
        for (; part && i < items.size; part = part->next)
            assign(in, part, items.items[i++]);
        if (part || i < items.size)
            vm_fail(in->vm, "too %s values to unpack", part ? "few" : "many");
    }
}

static enum flow execute_if(struct interpreter *in, const struct node *node)
{
    for (const struct node *branch = node->list; branch; branch = branch->next)
        if (!branch->a || value_is_true(interpreter_evaluate(in, branch->a)))
            return execute(in, branch->body);
    return FLOW_ON;
}

/* The items that a loop visits: those that pass its `if`. */
static struct value loop_items(struct interpreter *in, const struct node *node)
{
    struct value items = value_iterate(in->vm, interpreter_evaluate(in, node->b));
    if (!node->c)
        return items;
    struct value kept = list_new(LIST_PLAIN);
    struct scope *outer = scope_enter(in, in->scope);
    for (size_t i = 0; i < items.size; i++) {
        assign(in, node->a, items.items[i]);
        if (value_is_true(interpreter_evaluate(in, node->c)))
            list_push(in->vm, &kept, items.items[i]);
    }
    scope_leave(in, outer);
    return kept;
}

static enum flow execute_for(struct interpreter *in, const struct node *node)
{
    struct loop *loop = vm_alloc(in->vm, sizeof *loop);
    *loop = (struct loop){.items = loop_items(in, node)};
    enum flow flow = FLOW_ON;
    /* Jinja2 runs `else` unless some round reached the end of the body. */
    bool completed = false;
    for (size_t i = 0; i < loop->items.size && flow != FLOW_BREAK; i++) {
        /* Each round has a scope of its own: what it sets, the next does not see. */
        struct scope *outer = scope_enter(in, in->scope);
        loop->index = i;
        scope_set(in, str_of("loop"), (struct value){.kind = VALUE_LOOP, .loop = loop});
        assign(in, node->a, loop->items.items[i]);
        flow = execute(in, node->body);
        completed |= flow == FLOW_ON;
        scope_leave(in, outer);
    }
    if (completed)
        return FLOW_ON;
    struct scope *outer = scope_enter(in, in->scope);
    flow = execute(in, node->list);
    scope_leave(in, outer);
    return flow;
}

static enum flow execute_with(struct interpreter *in, const struct node *node)
{
    struct scope *outer = scope_enter(in, in->scope), *inner = in->scope;
    for (const struct node *assignment = node->list; assignment; assignment = assignment->next) {
        in->scope = outer;
        struct value value = interpreter_evaluate(in, assignment->b);
        in->scope = inner;
        assign(in, assignment->a, value);
    }
    enum flow flow = execute(in, node->body);
    scope_leave(in, outer);
    return flow;
}

static enum flow execute_statement(struct interpreter *in, const struct node *node)
{
    switch (node->kind) {
    case NODE_OUTPUT:
        str_append(in->vm, &in->out, print_str(in->vm, interpreter_evaluate(in, node->a)));
        return FLOW_ON;
    case NODE_SET:
        assign(in, node->a, interpreter_evaluate(in, node->b));
        return FLOW_ON;
    case NODE_IF:
        return execute_if(in, node);
    case NODE_FOR:
        return execute_for(in, node);
    case NODE_WITH:
        return execute_with(in, node);
    default:
        return node->kind == NODE_BREAK ? FLOW_BREAK : FLOW_CONTINUE;
    }
}

static enum flow execute(struct interpreter *in, const struct node *body)
{
    enum flow flow = FLOW_ON;
    vm_enter(in->vm);
    for (const struct node *node = body; node && flow == FLOW_ON; node = node->next) {
        in->vm->line = node->line;
        flow = execute_statement(in, node);
    }
    vm_leave(in->vm);
    return flow;
}

struct value interpreter_capture(struct interpreter *in, const struct node *body)
{
    struct value outer = in->out;
    in->out = str_of("");
    execute(in, body);
    struct value captured = in->out;
    in->out = outer;
    return captured;
}

struct value interpreter_run(struct vm *vm, const struct node *body, struct value variables)
{
    struct interpreter in = {.vm = vm};
    in.stack = vm_alloc(vm, INTERPRETER_MAX_ARGUMENTS * sizeof *in.stack);
    scope_enter(&in, NULL);
    for (size_t i = 0; i < variables.size; i += 2)
        scope_set(&in, variables.items[i], variables.items[i + 1]);
    return interpreter_capture(&in, body);
}
