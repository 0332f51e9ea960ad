/* Filters that give a number. */
#include "engine/text/jinja/builtins.h"
#include "engine/text/jinja/operators.h"
#include "engine/text/jinja/str.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define MAX_DECIMALS 100

/* A number as it is, or read from a string: as an integer if `base` is not 0 and it is one.
 * ABSENT if it is no number. */
static struct value to_number(struct vm *vm, struct value value, int base)
{
    if (value.kind == VALUE_UNDEFINED)
        value_refuse(vm, value, "a number");
    if (value.kind != VALUE_STRING)
        return value_is_number(value) ? value : ABSENT;
    struct value text = str_strip(vm, value, ABSENT, STR_BOTH);
    if (text.size == 0)
        return ABSENT;
    vm_spend(vm, text.size);
    const char *digits = str_terminated(vm, text);
    char *end = NULL;
    errno = 0;
    struct value number = value_int(base ? strtoll(digits, &end, base) : 0);
    if (end != digits + text.size || errno)
        number = value_float(strtod(digits, &end));
    /* strtod also reads hexadecimal, which Python's float() does not. */
    if (end != digits + text.size || (number.kind == VALUE_FLOAT && strpbrk(digits, "xX")))
        return ABSENT;
    return value_marked(number, str_any_literal(vm, text));
}

static struct value to_int(const struct call *call)
{
    int64_t base = call_int(call, 1, 10);
    if (base < 2 || base > 36)
        vm_unsupported(call->vm, "a base outside 2 to 36");
    struct value number = to_number(call->vm, call->self, (int)base);
    if (number.kind == VALUE_ABSENT || (number.kind == VALUE_FLOAT && !isfinite(number.real)))
        return value_or(call->arg[0], value_int(0));
    return operator_truncate(call->vm, number);
}

static struct value to_float(const struct call *call)
{
    struct value number = to_number(call->vm, call->self, 0);
    if (number.kind == VALUE_ABSENT)
        return value_or(call->arg[0], value_float(0));
    return value_marked(value_float(value_as_real(call->vm, number)), number.literal);
}

static struct value absolute(const struct call *call)
{
    bool negative = signbit(value_as_real(call->vm, call->self));
    return operator_apply(call->vm, OP_MULTIPLY, call->self, value_int(negative ? -1 : 1));
}

/* Python rounds the exact decimal expansion, and so does printf. */
static double round_nearest(struct vm *vm, double real, int decimals)
{
    if (decimals < 0)
        return nearbyint(real / pow(10, -decimals)) * pow(10, -decimals);
    char text[512];
    vm_spend(vm, 32 + (uint64_t)snprintf(text, sizeof text, "%.*f", decimals, real));
    return strtod(text, NULL);
}

static struct value round_number(const struct call *call)
{
    struct vm *vm = call->vm;
    struct value method = value_expect(vm, value_or(call->arg[1], str_of("common")), VALUE_STRING);
    int64_t decimals = call_int(call, 0, 0);
    if (decimals < -MAX_DECIMALS || decimals > MAX_DECIMALS)
        vm_unsupported(vm, "a precision above %d", MAX_DECIMALS);
    double real = value_as_real(vm, call->self), scale = pow(10, (double)decimals);
    bool common = str_is(method, "common");
    if (common)
        real = round_nearest(vm, real, (int)decimals);
    else if (str_is(method, "ceil") || str_is(method, "floor"))
        real = ((str_is(method, "ceil") ? ceil : floor)(real * scale) + 0.0) / scale;
    else
        vm_fail(vm, "'round' knows the methods common, ceil and floor");
    struct value result = value_marked(value_float(real), call->self.literal);
    if (!common || !value_is_integer(call->self))
        return result;
    return operator_truncate(vm, decimals < 0 ? result : call->self);
}

static struct value length(const struct call *call)
{
    return value_int((int64_t)value_length(call->vm, call->self));
}

const struct builtin jinja_number_filters[] = {
    {"abs", "", absolute, 0},
    {"count", "", length, 0},
    {"float", "default?", to_float, 0},
    {"int", "default? base?", to_int, 0},
    {"length", "", length, 0},
    {"round", "precision? method?", round_number, 0},
    {0},
};
