/* Global functions: Jinja's, and the two that transformers adds. */
#include "engine/text/jinja/builtins.h"
#include "engine/text/jinja/print.h"
#include "engine/text/jinja/str.h"

#include <stdlib.h>

#define MAX_RANGE 100000 /* as in Jinja2's sandbox */
#define MAX_DATE_BYTES 1024

static struct value range(const struct call *call)
{
    bool has_start = call->arg[1].kind != VALUE_ABSENT;
    int64_t at = has_start ? value_as_int(call->vm, call->arg[0]) : 0;
    int64_t stop = value_as_int(call->vm, call->arg[has_start]), step = call_int(call, 2, 1);
    if (step == 0)
        vm_fail(call->vm, "a range's step cannot be zero");
    struct value list = list_new(LIST_VIEW);
    while (step > 0 ? at < stop : at > stop) {
        if (list.size == MAX_RANGE)
            vm_fail(call->vm, "a range is longer than the limit of %d items", MAX_RANGE);
        list_push(call->vm, &list, value_int(at));
        if (__builtin_add_overflow(at, step, &at))
            break;
    }
    return list;
}

static struct value dict(const struct call *call)
{
    struct vm *vm = call->vm;
    struct value positional = call->given->positional, named = call->given->named;
    if (positional.size > 1)
        vm_fail(vm, "a dict is made from one argument at most, and named ones");
    struct value source = positional.size ? positional.items[0] : dict_new(), made = dict_new();
    if (source.kind == VALUE_DICT) {
        made = dict_copy(vm, source);
    } else {
        source = value_iterate(vm, source);
        for (size_t i = 0; i < source.size; i++) {
            struct value pair = value_iterate(vm, source.items[i]);
            if (pair.size != 2)
                vm_fail(vm, "a dict is made from pairs");
            dict_set(vm, &made, pair.items[0], pair.items[1]);
        }
    }
    for (size_t i = 0; i < named.size; i += 2)
        dict_set(vm, &made, named.items[i], named.items[i + 1]);
    return made;
}

static struct value namespace(const struct call *call)
{
    struct value *attributes = vm_alloc(call->vm, sizeof *attributes);
    *attributes = dict(call);
    return (struct value){.kind = VALUE_NAMESPACE, .attributes = attributes};
}

static struct value raise_exception(const struct call *call)
{
    struct value message = print_str(call->vm, call->arg[0]);
    vm_fail(call->vm, "the template refuses the request: %.*s", (int)min_size(message.size, 640),
            message.data);
}

static time_t now(struct vm *vm)
{
    const char *fixed = getenv("SOURCE_DATE_EPOCH");
    if (!fixed || !*fixed)
        return time(NULL);
    char *end;
    long long seconds = strtoll(fixed, &end, 10);
    if (*end)
        vm_fail(vm, "SOURCE_DATE_EPOCH must be a number of seconds, not '%.40s'", fixed);
    return (time_t)seconds;
}

static struct value strftime_now(const struct call *call)
{
    struct vm *vm = call->vm;
    struct value format = value_expect(vm, call->arg[0], VALUE_STRING), out = str_of("");
    time_t seconds = now(vm);
    struct tm local;
    if (!localtime_r(&seconds, &local))
        vm_fail(vm, "the date is out of range; check SOURCE_DATE_EPOCH");
    /* transformers formats a time without a zone, whose name and offset are empty. */
    struct value pieces = str_split(vm, format, str_of("%%"), -1, STR_LEFT), plain = str_of("");
    for (size_t i = 0; i < pieces.size; i++) {
        struct value piece = str_replace(vm, pieces.items[i], str_of("%z"), str_of(""), -1);
        str_append(vm, &plain, str_of(i > 0 ? "%%" : ""));
        str_append(vm, &plain, str_replace(vm, piece, str_of("%Z"), str_of(""), -1));
    }
    char text[MAX_DATE_BYTES];
    vm_spend(vm, sizeof text / 8);
    size_t size = strftime(text, sizeof text, str_terminated(vm, plain), &local);
    if (size == 0 && plain.size > 0)
        vm_fail(vm, "a date is longer than the limit of %d bytes", MAX_DATE_BYTES);
    str_append_bytes(vm, &out, text, size, str_any_literal(vm, format));
    return out;
}

const struct builtin jinja_globals[] = {
    {"dict", "*", dict, 0},
    {"namespace", "*", namespace, 0},
    {"raise_exception", "message", raise_exception, 0},
    {"range", "start stop? step?", range, 0},
    {"strftime_now", "format", strftime_now, 0},
    {0},
};
