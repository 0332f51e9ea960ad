/* Values as text, in the ways that Python writes them. Quotes, brackets and escapes are literal
 * where the value that they stand for is. */
#pragma once

#include "engine/text/jinja/value.h"

/* The arguments of json.dumps. Zeroed, it is json.dumps(ensure_ascii=False). */
struct json_style {
    bool ascii_only;
    bool sort_keys;
    struct value indent;                        /* a string, or ABSENT for one line */
    struct value item_separator, key_separator; /* strings, or ABSENT */
};

struct value print_str(struct vm *vm, struct value value);
struct value print_repr(struct vm *vm, struct value value);
struct value print_json(struct vm *vm, struct value value, struct json_style style);

/* format % values: `values` is a tuple, a dict or a lone value. */
struct value print_percent(struct vm *vm, struct value format, struct value values);
/* format.format(*positional, **named) */
struct value print_braces(struct vm *vm, struct value format, struct value positional,
                          struct value named);
