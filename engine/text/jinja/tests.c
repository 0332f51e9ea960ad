/* What may follow `is`. */
#include "engine/text/jinja/builtins.h"
#include "engine/text/jinja/operators.h"
#include "engine/text/jinja/print.h"
#include "engine/text/jinja/str.h"

#define KIND(name) (1 << VALUE_##name)
/* An undefined value acts as an empty sequence. */
#define SEQUENCES (KIND(STRING) | KIND(LIST) | KIND(DICT) | KIND(UNDEFINED))

static struct value has_kind(const struct call *call)
{
    return value_bool(call->variant >> call->self.kind & 1);
}

static struct value is_boolean(const struct call *call)
{
    return value_bool(call->self.kind == VALUE_BOOL && call->self.integer == call->variant);
}

static struct value compare(const struct call *call)
{
    return operator_apply(call->vm, call->variant, call->self, call->arg[0]);
}

static struct value same_as(const struct call *call)
{
    struct value a = call->self, b = call->arg[0];
    if (a.kind == b.kind && (a.kind == VALUE_LIST || a.kind == VALUE_DICT))
        return value_bool(a.items == b.items && a.size == b.size);
    return value_bool(a.kind == b.kind && value_equal(call->vm, a, b));
}

static struct value leaves_remainder(const struct call *call)
{
    struct value divisor = value_or(call->arg[0], value_int(2));
    struct value rest = operator_apply(call->vm, OP_MODULO, call->self, divisor);
    return value_bool(value_equal(call->vm, rest, value_int(call->variant)));
}

static struct value has_case(const struct call *call)
{
    return value_bool(str_has_case(call->vm, print_str(call->vm, call->self), call->variant));
}

static struct value names_builtin(const struct call *call)
{
    return value_bool(call->self.kind == VALUE_STRING &&
                      (call->variant ? builtin_test : builtin_filter)(call->self));
}

const struct builtin jinja_tests[] = {
    {"defined", "", has_kind, 0xFFFF & ~KIND(UNDEFINED)},
    {"undefined", "", has_kind, KIND(UNDEFINED)},
    {"none", "", has_kind, KIND(NONE)},
    {"boolean", "", has_kind, KIND(BOOL)},
    {"integer", "", has_kind, KIND(INT)},
    {"float", "", has_kind, KIND(FLOAT)},
    {"number", "", has_kind, KIND(BOOL) | KIND(INT) | KIND(FLOAT)},
    {"string", "", has_kind, KIND(STRING)},
    {"mapping", "", has_kind, KIND(DICT)},
    {"sequence", "", has_kind, SEQUENCES},
    {"iterable", "", has_kind, SEQUENCES | KIND(LOOP)},
    {"callable", "", has_kind, KIND(MACRO) | KIND(BUILTIN) | KIND(LOOP) | KIND(UNDEFINED)},
    {"true", "", is_boolean, true},
    {"false", "", is_boolean, false},
    {"even", "", leaves_remainder, 0},
    {"odd", "", leaves_remainder, 1},
    {"divisibleby", "num", leaves_remainder, 0},
    {"lower", "", has_case, STR_LOWER},
    {"upper", "", has_case, STR_UPPER},
    {"filter", "", names_builtin, false},
    {"test", "", names_builtin, true},
    {"sameas", "other", same_as, 0},
    {"in", "seq", compare, OP_IN},
    {"==", "other", compare, OP_EQUAL},
    {"eq", "other", compare, OP_EQUAL},
    {"equalto", "other", compare, OP_EQUAL},
    {"!=", "other", compare, OP_NOT_EQUAL},
    {"ne", "other", compare, OP_NOT_EQUAL},
    {"<", "other", compare, OP_LESS},
    {"lt", "other", compare, OP_LESS},
    {"lessthan", "other", compare, OP_LESS},
    {"<=", "other", compare, OP_LESS_EQUAL},
    {"le", "other", compare, OP_LESS_EQUAL},
    {">", "other", compare, OP_GREATER},
    {"gt", "other", compare, OP_GREATER},
    {"greaterthan", "other", compare, OP_GREATER},
    {">=", "other", compare, OP_GREATER_EQUAL},
    {"ge", "other", compare, OP_GREATER_EQUAL},
    {0},
};
