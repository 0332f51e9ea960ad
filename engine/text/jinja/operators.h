/* Python's operators on values, and Jinja's rules for attributes and subscripts. */
#pragma once

#include "engine/text/jinja/value.h"

enum binary_op {
    OP_ADD,
    OP_SUBTRACT,
    OP_MULTIPLY,
    OP_DIVIDE,
    OP_FLOOR_DIVIDE,
    OP_MODULO,
    OP_POWER,
    OP_CONCAT,
    OP_EQUAL,
    OP_NOT_EQUAL,
    OP_LESS,
    OP_LESS_EQUAL,
    OP_GREATER,
    OP_GREATER_EQUAL,
    OP_IN,
    OP_NOT_IN,
};

struct value operator_apply(struct vm *vm, enum binary_op op, struct value a, struct value b);
/* int(number) */
struct value operator_truncate(struct vm *vm, struct value number);

/* `value.name` prefers a method to a key, and `value[key]` a key to a method. Both give an
 * undefined value if there is neither. */
struct value operator_attribute(struct vm *vm, struct value value, struct value name);
struct value operator_item(struct vm *vm, struct value value, struct value key);
/* A bound that was left out is ABSENT. */
struct value operator_slice(struct vm *vm, struct value value, struct value start,
                            struct value stop, struct value step);
