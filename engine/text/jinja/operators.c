#include "engine/text/jinja/operators.h"

#include "engine/text/jinja/builtins.h"
#include "engine/text/jinja/print.h"
#include "engine/text/jinja/str.h"

#include <math.h>

static _Noreturn void overflow(struct vm *vm)
{
    vm_unsupported(vm, "an integer of more than 64 bits");
}

static int64_t integer_power(struct vm *vm, int64_t base, int64_t exponent)
{
    int64_t result = 1;
    for (; exponent > 0; exponent /= 2) {
        if (exponent % 2 && __builtin_mul_overflow(result, base, &result))
            overflow(vm);
        if (exponent > 1 && __builtin_mul_overflow(base, base, &base))
            overflow(vm);
    }
    return result;
}

static int64_t integer_arithmetic(struct vm *vm, enum binary_op op, int64_t a, int64_t b)
{
    int64_t result = 0;
    bool overflowed = false;
    if (op == OP_ADD) {
        overflowed = __builtin_add_overflow(a, b, &result);
    } else if (op == OP_SUBTRACT) {
        overflowed = __builtin_sub_overflow(a, b, &result);
    } else if (op == OP_MULTIPLY || (op == OP_FLOOR_DIVIDE && b == -1)) {
        overflowed = __builtin_mul_overflow(a, b, &result);
    } else if (op == OP_POWER) {
        result = integer_power(vm, a, b);
    } else if (b != 0 && b != -1) {
        /* C rounds a quotient towards zero, and Python rounds it down. */
        bool lower = a % b != 0 && (a < 0) != (b < 0);
        result = op == OP_MODULO ? a % b + (lower ? b : 0) : a / b - lower;
    }
    if (overflowed)
        overflow(vm);
    return result;
}

static double real_arithmetic(enum binary_op op, double a, double b)
{
    switch (op) {
    case OP_ADD:
        return a + b;
    case OP_SUBTRACT:
        return a - b;
    case OP_MULTIPLY:
        return a * b;
    case OP_DIVIDE:
        return a / b;
    case OP_POWER:
        return pow(a, b);
    default:
        break;
    }
    double rest = fmod(a, b);
    if (rest != 0 && (rest < 0) != (b < 0))
        rest += b;
    return op == OP_MODULO ? copysign(rest, b) : round((a - rest) / b);
}

static struct value arithmetic(struct vm *vm, enum binary_op op, struct value a, struct value b)
{
    double x = value_as_real(vm, a), y = value_as_real(vm, b);
    if (op == OP_POWER ? x == 0 && y < 0 : op >= OP_DIVIDE && y == 0)
        vm_fail(vm, "division by zero");
    bool whole =
        value_is_integer(a) && value_is_integer(b) && op != OP_DIVIDE && (op != OP_POWER || y >= 0);
    return value_marked(whole ? value_int(integer_arithmetic(vm, op, a.integer, b.integer))
                              : value_float(real_arithmetic(op, x, y)),
                        a.literal || b.literal);
}

struct value operator_truncate(struct vm *vm, struct value number)
{
    if (value_is_integer(number))
        return value_marked(value_int(number.integer), number.literal);
    if (!(fabs(value_as_real(vm, number)) < 0x1p63))
        overflow(vm);
    return value_marked(value_int((int64_t)number.real), number.literal);
}

static bool is_sequence(struct value value)
{
    return value.kind == VALUE_STRING || value.kind == VALUE_LIST;
}

static struct value empty_like(struct value sequence)
{
    return sequence.kind == VALUE_STRING ? str_of("") : list_new(sequence.flavor);
}

static struct value repeat(struct vm *vm, struct value sequence, struct value count)
{
    struct value out = empty_like(sequence);
    str_append_repeated(vm, &out, sequence, value_as_int(vm, count));
    return out;
}

static bool contains(struct vm *vm, struct value whole, struct value part)
{
    if (whole.kind == VALUE_STRING)
        return str_find(vm, whole, value_expect(vm, part, VALUE_STRING), 0) != STR_NOT_FOUND;
    if (whole.kind == VALUE_DICT)
        return dict_get(vm, whole, part).kind != VALUE_ABSENT;
    struct value list = value_iterate(vm, whole);
    for (size_t i = 0; i < list.size; i++)
        if (value_equal(vm, list.items[i], part))
            return true;
    return false;
}

struct value operator_apply(struct vm *vm, enum binary_op op, struct value a, struct value b)
{
    switch (op) {
    case OP_CONCAT:
        return value_join(vm, print_str(vm, a), print_str(vm, b));
    case OP_EQUAL:
    case OP_NOT_EQUAL:
        return value_bool(value_equal(vm, a, b) == (op == OP_EQUAL));
    case OP_LESS:
    case OP_LESS_EQUAL:
        return value_bool(value_less(vm, a, b) || (op != OP_LESS && value_equal(vm, a, b)));
    case OP_GREATER:
    case OP_GREATER_EQUAL:
        return value_bool(value_less(vm, b, a) || (op != OP_GREATER && value_equal(vm, a, b)));
    case OP_IN:
    case OP_NOT_IN:
        return value_bool(contains(vm, b, a) == (op == OP_IN));
    default:
        break;
    }
    if (op == OP_ADD && is_sequence(a))
        return value_join(vm, a, value_expect(vm, b, a.kind));
    if (op == OP_MULTIPLY && (is_sequence(a) || is_sequence(b)))
        return is_sequence(a) ? repeat(vm, a, b) : repeat(vm, b, a);
    if (op == OP_MODULO && a.kind == VALUE_STRING)
        return print_percent(vm, a, b);
    return arithmetic(vm, op, a, b);
}

static struct value loop_attribute(const struct loop *loop, struct value name)
{
    int64_t index = (int64_t)loop->index, length = (int64_t)loop->items.size;
    const struct {
        const char *name;
        struct value value;
    } attributes[] = {
        {"index0", value_int(index)},
        {"index", value_int(index + 1)},
        {"first", value_bool(index == 0)},
        {"last", value_bool(index + 1 == length)},
        {"previtem", index > 0 ? loop->items.items[index - 1] : ABSENT},
        {"nextitem", index + 1 < length ? loop->items.items[index + 1] : ABSENT},
        {"length", value_int(length)},
        {"revindex", value_int(length - index)},
        {"revindex0", value_int(length - index - 1)},
        {"depth", value_int(1)},
        {"depth0", value_int(0)},
    };
    for (size_t i = 0; i < COUNT_OF(attributes); i++)
        if (str_is(name, attributes[i].name))
            return attributes[i].value;
    return ABSENT;
}

/* What is stored under a key or an index, or ABSENT. */
static struct value member(struct vm *vm, struct value value, struct value key)
{
    if (value.kind == VALUE_UNDEFINED)
        value_refuse(vm, value, "something to look into");
    if (value.kind == VALUE_DICT || value.kind == VALUE_NAMESPACE)
        return dict_get(vm, value.kind == VALUE_DICT ? value : *value.attributes, key);
    if (value.kind == VALUE_LOOP && key.kind == VALUE_STRING)
        return loop_attribute(value.loop, key);
    if (!is_sequence(value) || !value_is_integer(key))
        return ABSENT;
    int64_t index = key.integer + (key.integer < 0 ? (int64_t)value_length(vm, value) : 0);
    if (index < 0 || (uint64_t)index >= value.size)
        return ABSENT;
    if (value.kind == VALUE_LIST)
        return value.items[index];
    size_t at = str_offset(vm, value, (size_t)index);
    return at < value.size ? str_take(value, &at) : ABSENT;
}

static struct value bound_method(struct vm *vm, struct value value, struct value name)
{
    const struct builtin *method = name.kind == VALUE_STRING ? builtin_method(value, name) : NULL;
    if (!method)
        return ABSENT;
    struct value *self = vm_alloc(vm, sizeof *self);
    *self = value;
    return (struct value){.kind = VALUE_BUILTIN, .builtin = method, .self = self};
}

struct value operator_attribute(struct vm *vm, struct value value, struct value name)
{
    struct value found = bound_method(vm, value, name);
    if (found.kind == VALUE_ABSENT)
        found = member(vm, value, name);
    return value_or(found, value_undefined(name));
}

struct value operator_item(struct vm *vm, struct value value, struct value key)
{
    struct value found = member(vm, value, key);
    if (found.kind == VALUE_ABSENT)
        found = bound_method(vm, value, key);
    return value_or(found, value_undefined(key));
}

/* Resolves a bound to an index from `lowest` (0, or -1 going backwards) to lowest + length. */
static int64_t slice_bound(struct vm *vm, struct value bound, int64_t length, int64_t lowest,
                           bool default_high)
{
    int64_t highest = lowest + length;
    if (!value_is_given(bound))
        return default_high ? highest : lowest;
    int64_t index = value_as_int(vm, bound);
    index += index < 0 ? length : 0;
    return index < lowest ? lowest : index > highest ? highest : index;
}

struct value operator_slice(struct vm *vm, struct value value, struct value start,
                            struct value stop, struct value step)
{
    if (!is_sequence(value))
        value_refuse(vm, value, "a string or a list to slice");
    int64_t stride = value_is_given(step) ? value_as_int(vm, step) : 1;
    if (stride == 0)
        vm_fail(vm, "a slice's step cannot be zero");
    int64_t length = (int64_t)value_length(vm, value), lowest = stride < 0 ? -1 : 0;
    int64_t from = slice_bound(vm, start, length, lowest, stride < 0);
    int64_t to = slice_bound(vm, stop, length, lowest, stride > 0);
    if (stride == 1 && from < to && value.kind == VALUE_STRING)
        return str_cut(value, str_offset(vm, value, (size_t)from),
                       str_offset(vm, value, (size_t)to));
    if (stride == 1 && from < to) {
        value.items += from;
        value.size = (size_t)(to - from);
        return value;
    }
    struct value out = empty_like(value), items = value_iterate(vm, value);
    while (stride > 0 ? from < to : from > to) {
        if (value.kind == VALUE_STRING)
            str_append(vm, &out, items.items[from]);
        else
            list_push(vm, &out, items.items[from]);
        if (__builtin_add_overflow(from, stride, &from))
            break;
    }
    return out;
}
