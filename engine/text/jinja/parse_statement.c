/* Statements. Each parse_ function starts after its tag's name and stops before its last `%}`. */
#include "engine/text/jinja/parser.h"

#include "engine/text/jinja/str.h"

static struct node *parse_body(struct parser *p);

/* Reads the rest of an opening tag, the statements under it, and the `{%` of the next tag. */
static struct node *parse_block(struct parser *p, const char *end_word)
{
    unsigned line = p->vm->line;
    parser_accept(p, ":");
    parser_expect(p, "%}");
    parser_enter(p);
    struct node *body = parse_body(p);
    parser_leave(p);
    if (!parser_accept(p, "{%")) {
        p->vm->line = line;
        vm_fail(p->vm, "this block has no '%s'", end_word);
    }
    return body;
}

/* A block that `break` and `continue` cannot leave. */
static struct node *parse_closed_block(struct parser *p, const char *end_word)
{
    bool in_loop = p->in_loop;
    p->in_loop = false;
    struct node *body = parse_block(p, end_word);
    parser_expect(p, end_word);
    p->in_loop = in_loop;
    return body;
}

static struct node *parse_if(struct parser *p)
{
    struct node *node = parser_node(p, NODE_IF, NULL), **tail = &node->list;
    do {
        struct node *branch = parser_node(p, NODE_BRANCH, parser_tuple(p, parser_condition));
        branch->body = parse_block(p, "endif");
        tail = parser_link(tail, branch);
    } while (parser_accept(p, "elif"));
    if (parser_accept(p, "else")) {
        *tail = parser_node(p, NODE_BRANCH, NULL);
        (*tail)->body = parse_block(p, "endif");
    }
    parser_expect(p, "endif");
    return node;
}

/* A name, a namespace's attribute, or a tuple of these. */
static struct node *parse_target(struct parser *p)
{
    if (parser_accept(p, "(")) {
        parser_enter(p);
        struct node *inner = parser_tuple(p, parse_target);
        parser_leave(p);
        parser_expect(p, ")");
        return inner;
    }
    struct node *node = parser_node(p, NODE_NAME, NULL);
    node->value = parser_name(p);
    if (parser_accept(p, ".")) {
        node = parser_node(p, NODE_ATTRIBUTE, node);
        node->value = parser_name(p);
    }
    return node;
}

static struct node *parse_for(struct parser *p)
{
    struct node *node = parser_node(p, NODE_FOR, parser_tuple(p, parse_target));
    parser_expect(p, "in");
    node->b = parser_tuple(p, parser_condition);
    if (parser_accept(p, "if"))
        node->c = parser_expression(p);
    if (parser_accept(p, "recursive"))
        vm_unsupported(p->vm, "a 'recursive' loop");
    bool in_loop = p->in_loop;
    p->in_loop = true;
    node->body = parse_block(p, "endfor");
    p->in_loop = in_loop;
    if (parser_accept(p, "else"))
        node->list = parse_block(p, "endfor");
    parser_expect(p, "endfor");
    return node;
}

/* A block's output, through the filters in its opening tag. */
static struct node *parse_capture(struct parser *p, bool starts_with_filter, const char *end_word)
{
    struct node *capture = parser_node(p, NODE_CAPTURE, NULL);
    struct node *node = starts_with_filter ? parser_filter(p, capture) : capture;
    while (parser_accept(p, "|"))
        node = parser_filter(p, node);
    capture->body = parse_closed_block(p, end_word);
    return node;
}

static struct node *parse_set(struct parser *p)
{
    struct node *node = parser_node(p, NODE_SET, parser_tuple(p, parse_target));
    node->b = parser_accept(p, "=") ? parser_tuple(p, parser_expression)
                                    : parse_capture(p, false, "endset");
    return node;
}

static struct node *parse_filter_block(struct parser *p)
{
    return parser_node(p, NODE_OUTPUT, parse_capture(p, true, "endfilter"));
}

/* Reads on from an opening parenthesis. */
static struct node *parse_parameters(struct parser *p)
{
    struct node *parameters = NULL, **tail = &parameters;
    while (parser_more(p, !parameters, ")")) {
        struct node *parameter = parser_node(p, NODE_KEYWORD, NULL);
        parameter->value = parser_name(p);
        if (parser_accept(p, "="))
            parameter->a = parser_expression(p);
        tail = parser_link(tail, parameter);
    }
    return parameters;
}

static void parse_macro_body(struct parser *p, struct node *macro, const char *end_word)
{
    unsigned outer_extras = p->macro_extras;
    p->macro_extras = 0;
    macro->body = parse_closed_block(p, end_word);
    macro->variant = p->macro_extras;
    p->macro_extras |= outer_extras;
}

static struct node *parse_macro(struct parser *p)
{
    struct node *node = parser_node(p, NODE_SET, parser_node(p, NODE_NAME, NULL));
    node->b = parser_node(p, NODE_MACRO, NULL);
    node->a->value = node->b->value = parser_name(p);
    parser_expect(p, "(");
    node->b->list = parse_parameters(p);
    parse_macro_body(p, node->b, "endmacro");
    return node;
}

/* The block becomes a macro, passed as the argument `caller`. */
static struct node *parse_call(struct parser *p)
{
    struct node *caller = parser_node(p, NODE_KEYWORD, parser_node(p, NODE_MACRO, NULL));
    caller->value = caller->a->value = str_of("caller");
    if (parser_accept(p, "("))
        caller->a->list = parse_parameters(p);
    struct node *call = parser_expression(p), **tail = &call->list;
    if (call->kind != NODE_CALL)
        vm_fail(p->vm, "'call' needs a call of a macro");
    while (*tail)
        tail = &(*tail)->next;
    *tail = caller;
    parse_macro_body(p, caller->a, "endcall");
    return parser_node(p, NODE_OUTPUT, call);
}

static struct node *parse_with(struct parser *p)
{
    struct node *node = parser_node(p, NODE_WITH, NULL), **tail = &node->list;
    while (!lexeme_is(p->at, "%}") && (!node->list || parser_accept(p, ","))) {
        struct node *assignment = parser_node(p, NODE_SET, parse_target(p));
        parser_expect(p, "=");
        assignment->b = parser_expression(p);
        tail = parser_link(tail, assignment);
    }
    node->body = parse_block(p, "endwith");
    parser_expect(p, "endwith");
    return node;
}

/* transformers marks the assistant's words with this tag, for training. It changes no output. */
static struct node *parse_generation(struct parser *p)
{
    struct node *node = parser_node(p, NODE_WITH, NULL);
    node->body = parse_closed_block(p, "endgeneration");
    return node;
}

static struct node *parse_jump(struct parser *p, enum node_kind kind)
{
    if (!p->in_loop)
        vm_fail(p->vm, "'%s' is outside a loop", kind == NODE_BREAK ? "break" : "continue");
    return parser_node(p, kind, NULL);
}

static struct node *parse_break(struct parser *p)
{
    return parse_jump(p, NODE_BREAK);
}

static struct node *parse_continue(struct parser *p)
{
    return parse_jump(p, NODE_CONTINUE);
}

static const struct {
    const char *name;
    struct node *(*parse)(struct parser *p);
} tags[] = {
    {"if", parse_if},       {"for", parse_for},
    {"set", parse_set},     {"macro", parse_macro},
    {"call", parse_call},   {"filter", parse_filter_block},
    {"with", parse_with},   {"generation", parse_generation},
    {"break", parse_break}, {"continue", parse_continue},
};

static struct node *parse_statement(struct parser *p)
{
    if (p->at->kind == LEXEME_TEXT) {
        struct value text = parser_take(p);
        struct node *node = parser_node(p, NODE_OUTPUT, parser_node(p, NODE_CONSTANT, NULL));
        node->a->value = text;
        return node;
    }
    if (parser_accept(p, "{{")) {
        struct node *node = parser_node(p, NODE_OUTPUT, parser_tuple(p, parser_expression));
        parser_expect(p, "}}");
        return node;
    }
    parser_expect(p, "{%");
    struct value name = parser_name(p);
    for (size_t i = 0; i < COUNT_OF(tags); i++) {
        if (str_is(name, tags[i].name)) {
            struct node *node = tags[i].parse(p);
            parser_expect(p, "%}");
            return node;
        }
    }
    vm_unsupported(p->vm, "the tag '%.*s'", STR_QUOTE(name));
}

static bool at_end_of_body(const struct parser *p)
{
    const struct lexeme *word = p->at->next;
    if (!lexeme_is(p->at, "{%") || word->kind != LEXEME_NAME)
        return p->at->kind == LEXEME_END;
    return lexeme_is(word, "else") || lexeme_is(word, "elif") ||
           (word->value.size >= 3 && memcmp(word->value.data, "end", 3) == 0);
}

static struct node *parse_body(struct parser *p)
{
    struct node *body = NULL, **tail = &body;
    while (!at_end_of_body(p))
        tail = parser_link(tail, parse_statement(p));
    return body;
}

const struct node *parser_template(struct vm *vm, const struct lexeme *first)
{
    struct parser p = {.vm = vm, .at = first};
    struct node *body = parse_body(&p);
    if (parser_accept(&p, "{%"))
        vm_fail(vm, "'%.*s' belongs to no open block", STR_QUOTE(p.at->value));
    return body;
}
