#include "engine/text/jinja/builtins.h"

#include "engine/text/jinja/str.h"

#define STEPS_PER_CALL 4

static const struct builtin *find(const struct builtin *table, struct value name)
{
    for (; table && table->name && name.size; table++)
        if (table->name[0] == name.data[0] && str_is(name, table->name))
            return table;
    return NULL;
}

const struct builtin *builtin_filter(struct value name)
{
    const struct builtin *filter = find(jinja_text_filters, name);
    filter = filter ? filter : find(jinja_list_filters, name);
    return filter ? filter : find(jinja_number_filters, name);
}

const struct builtin *builtin_test(struct value name)
{
    return find(jinja_tests, name);
}

const struct builtin *builtin_global(struct value name)
{
    return find(jinja_globals, name);
}

const struct builtin *builtin_method(struct value owner, struct value name)
{
    static const struct builtin *const tables[VALUE_BUILTIN + 1] = {
        [VALUE_STRING] = jinja_str_methods,
        [VALUE_LIST] = jinja_list_methods,
        [VALUE_DICT] = jinja_dict_methods,
        [VALUE_LOOP] = jinja_loop_methods,
    };
    return find(tables[owner.kind], name);
}

static void bind_arguments(struct call *call, const struct builtin *builtin)
{
    const struct arguments *given = call->given;
    size_t count = 0, n_named = 0;
    for (const char *at = builtin->parameters; *at; at += strspn(at, "? "), count++) {
        struct value name = str_view(at, strcspn(at, "? "));
        at += name.size;
        if (count < given->positional.size) {
            call->arg[count] = given->positional.items[count];
            continue;
        }
        call->arg[count] = dict_get(call->vm, given->named, name);
        if (call->arg[count].kind != VALUE_ABSENT)
            n_named++;
        else if (*at != '?')
            vm_fail(call->vm, "'%s' needs the argument '%.*s'", builtin->name, STR_QUOTE(name));
    }
    if (given->positional.size > count || n_named < given->named.size / 2)
        vm_fail(call->vm, "'%s' was given other arguments than (%s)", builtin->name,
                builtin->parameters);
}

struct value builtin_call(struct vm *vm, const struct builtin *builtin, struct value self,
                          const struct arguments *given)
{
    struct call call = {.vm = vm, .self = self, .given = given, .variant = builtin->variant};
    vm_spend(vm, STEPS_PER_CALL);
    if (builtin->parameters[0] != '*')
        bind_arguments(&call, builtin);
    vm_enter(vm); /* `map` calls other filters. */
    struct value result = builtin->run(&call);
    vm_leave(vm);
    return result;
}

int64_t call_int(const struct call *call, size_t index, int64_t otherwise)
{
    return value_is_given(call->arg[index]) ? value_as_int(call->vm, call->arg[index]) : otherwise;
}
