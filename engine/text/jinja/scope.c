#include "engine/text/jinja/interpreter.h"

#include "engine/text/jinja/str.h"

struct binding {
    struct value name, value;
    struct binding *next;
};

struct scope *scope_enter(struct interpreter *in, struct scope *parent)
{
    struct scope *previous = in->scope, *scope = in->spare_scopes;
    if (scope)
        in->spare_scopes = scope->parent;
    else
        scope = vm_alloc(in->vm, sizeof *scope);
    *scope = (struct scope){.parent = parent};
    in->scope = scope;
    return previous;
}

void scope_leave(struct interpreter *in, struct scope *previous)
{
    struct scope *scope = in->scope;
    in->scope = previous;
    if (scope->captured)
        return;
    while (scope->bindings) {
        struct binding *binding = scope->bindings;
        scope->bindings = binding->next;
        binding->next = in->spare_bindings;
        in->spare_bindings = binding;
    }
    scope->parent = in->spare_scopes;
    in->spare_scopes = scope;
}

void scope_capture(struct interpreter *in)
{
    for (struct scope *scope = in->scope; scope && !scope->captured; scope = scope->parent)
        scope->captured = true;
}

static struct binding *find(struct vm *vm, const struct scope *scope, struct value name)
{
    struct binding *binding = scope->bindings;
    size_t passed = 0;
    for (; binding; binding = binding->next, passed++)
        if (binding->name.size == name.size && str_compare(vm, binding->name, name) == 0)
            break;
    vm_spend(vm, 1 + passed / 4);
    return binding;
}

void scope_set(struct interpreter *in, struct value name, struct value value)
{
    struct binding *binding = find(in->vm, in->scope, name);
    if (binding) {
        binding->value = value;
        return;
    }
    binding = in->spare_bindings;
    if (binding)
        in->spare_bindings = binding->next;
    else
        binding = vm_alloc(in->vm, sizeof *binding);
    *binding = (struct binding){name, value, in->scope->bindings};
    in->scope->bindings = binding;
}

struct value scope_get(struct interpreter *in, struct value name)
{
    for (const struct scope *scope = in->scope; scope; scope = scope->parent) {
        const struct binding *binding = find(in->vm, scope, name);
        if (binding)
            return binding->value;
    }
    return ABSENT;
}
