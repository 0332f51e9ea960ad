/* Filters that give text. Most turn what they are given into a string first. */
#include "engine/text/jinja/builtins.h"
#include "engine/text/jinja/print.h"
#include "engine/text/jinja/str.h"

static struct value string(const struct call *call)
{
    return print_str(call->vm, call->self);
}

static struct value fallback(const struct call *call)
{
    bool missing = call->self.kind == VALUE_UNDEFINED ||
                   (value_is_true(call->arg[1]) && !value_is_true(call->self));
    return missing ? value_or(call->arg[0], str_of("")) : call->self;
}

static struct value trim(const struct call *call)
{
    return str_strip(call->vm, string(call), call->arg[0], STR_BOTH);
}

static struct value change_case(const struct call *call)
{
    return str_change_case(call->vm, string(call), call->variant);
}

static struct value replace(const struct call *call)
{
    return str_replace(call->vm, string(call), print_str(call->vm, call->arg[0]),
                       print_str(call->vm, call->arg[1]), call_int(call, 2, -1));
}

static struct value center(const struct call *call)
{
    return str_pad(call->vm, string(call), call_int(call, 0, 80), str_of(" "), STR_BOTH);
}

/* An indent is given as its text or as a number of spaces. */
static struct value indent_text(struct vm *vm, struct value width)
{
    if (width.kind == VALUE_STRING)
        return width;
    return str_pad(vm, str_of(""), value_as_int(vm, width), str_of(" "), STR_LEFT);
}

static struct value indent(const struct call *call)
{
    struct vm *vm = call->vm;
    struct value margin = indent_text(vm, value_or(call->arg[0], value_int(4))), out = str_of("");
    struct value text = value_join(vm, value_expect(vm, call->self, VALUE_STRING), str_of("\n"));
    struct value lines = str_split_lines(vm, text, false);
    for (size_t i = 0; i < lines.size; i++) {
        struct value line = lines.items[i];
        if (i > 0)
            str_append_bytes(vm, &out, "\n", 1,
                             str_is_literal(text, (size_t)(line.data - text.data) - 1));
        if (i == 0 ? value_is_true(call->arg[1]) : line.size || value_is_true(call->arg[2]))
            str_append(vm, &out, margin);
        str_append(vm, &out, line);
    }
    return out;
}

static struct value truncate_text(const struct call *call)
{
    struct vm *vm = call->vm;
    struct value text = string(call), end = print_str(vm, value_or(call->arg[2], str_of("...")));
    int64_t length = call_int(call, 0, 255), end_length = (int64_t)str_length(vm, end);
    int64_t leeway = call_int(call, 3, 5);
    if (length < end_length || leeway < 0)
        vm_fail(vm, "'truncate' needs room for its ending, and a leeway of zero or more");
    if ((int64_t)str_length(vm, text) - leeway <= length)
        return text;
    text = str_cut(text, 0, str_offset(vm, text, (size_t)(length - end_length)));
    if (!value_is_true(call->arg[1]))
        text = str_split(vm, text, str_of(" "), 1, STR_RIGHT).items[0];
    return value_join(vm, text, end);
}

static struct value escape(const struct call *call)
{
    static const char specials[] = "&<>'\"";
    static const char *const entities[] = {"&amp;", "&lt;", "&gt;", "&#39;", "&#34;"};
    struct value text = string(call), out = str_of("");
    for (size_t at = 0; at < text.size; at++) {
        const char *special = memchr(specials, text.data[at], COUNT_OF(entities));
        str_append(
            call->vm, &out,
            special ? value_marked(str_of(entities[special - specials]), str_is_literal(text, at))
                    : str_cut(text, at, at + 1));
    }
    return out;
}

static struct value format(const struct call *call)
{
    const struct arguments *given = call->given;
    return print_percent(call->vm, string(call),
                         given->named.size ? given->named : given->positional);
}

/* transformers' own filter, which is json.dumps: unlike Jinja2's, it leaves < and > alone. */
static struct value tojson(const struct call *call)
{
    struct vm *vm = call->vm;
    struct json_style style = {.ascii_only = value_is_true(call->arg[0]),
                               .sort_keys = value_is_true(call->arg[3])};
    if (value_is_given(call->arg[1]))
        style.indent = indent_text(vm, call->arg[1]);
    if (value_is_given(call->arg[2])) {
        struct value separators = value_iterate(vm, call->arg[2]);
        if (separators.size != 2)
            vm_fail(vm, "'tojson' needs two separators");
        style.item_separator = value_expect(vm, separators.items[0], VALUE_STRING);
        style.key_separator = value_expect(vm, separators.items[1], VALUE_STRING);
    }
    return print_json(vm, call->self, style);
}

const struct builtin jinja_text_filters[] = {
    {"capitalize", "", change_case, STR_CAPITALIZE},
    {"center", "width?", center, 0},
    {"d", "default_value? boolean?", fallback, 0},
    {"default", "default_value? boolean?", fallback, 0},
    {"e", "", escape, 0},
    {"escape", "", escape, 0},
    {"format", "*", format, 0},
    {"indent", "width? first? blank?", indent, 0},
    {"lower", "", change_case, STR_LOWER},
    {"replace", "old new count?", replace, 0},
    {"safe", "", string, 0},
    {"string", "", string, 0},
    {"title", "", change_case, STR_TITLE_WORDS},
    {"tojson", "ensure_ascii? indent? separators? sort_keys?", tojson, 0},
    {"trim", "chars?", trim, 0},
    {"truncate", "length? killwords? end? leeway?", truncate_text, 0},
    {"upper", "", change_case, STR_UPPER},
    {0},
};
