/* Expressions, from the tightest binding to the loosest. */
#include "engine/text/jinja/parser.h"

#include "engine/text/jinja/builtins.h"
#include "engine/text/jinja/operators.h"
#include "engine/text/jinja/str.h"

enum level {
    LEVEL_COMPARE,
    LEVEL_SUM,
    LEVEL_CONCAT,
    LEVEL_PRODUCT,
    LEVEL_POWER,
    LEVEL_UNARY
};

static const struct infix {
    const char *word;
    enum level level;
    enum binary_op op;
} infixes[] = {
    {"==", LEVEL_COMPARE, OP_EQUAL},  {"!=", LEVEL_COMPARE, OP_NOT_EQUAL},
    {"<", LEVEL_COMPARE, OP_LESS},    {"<=", LEVEL_COMPARE, OP_LESS_EQUAL},
    {">", LEVEL_COMPARE, OP_GREATER}, {">=", LEVEL_COMPARE, OP_GREATER_EQUAL},
    {"in", LEVEL_COMPARE, OP_IN},     {"not", LEVEL_COMPARE, OP_NOT_IN},
    {"+", LEVEL_SUM, OP_ADD},         {"-", LEVEL_SUM, OP_SUBTRACT},
    {"~", LEVEL_CONCAT, OP_CONCAT},   {"*", LEVEL_PRODUCT, OP_MULTIPLY},
    {"/", LEVEL_PRODUCT, OP_DIVIDE},  {"//", LEVEL_PRODUCT, OP_FLOOR_DIVIDE},
    {"%", LEVEL_PRODUCT, OP_MODULO},  {"**", LEVEL_POWER, OP_POWER},
};

static struct node *constant(struct parser *p, struct value value)
{
    struct node *node = parser_node(p, NODE_CONSTANT, NULL);
    node->value = value;
    node->value.room = NULL; /* Renders share the tree, so none may grow a constant in place. */
    return node;
}

/* A list of constants is built once, not each time that a loop comes to it. */
static struct node *sequence(struct parser *p, struct node *items, enum list_flavor flavor)
{
    struct value values = list_new(flavor);
    const struct node *item = items;
    for (; item && item->kind == NODE_CONSTANT; item = item->next)
        list_push(p->vm, &values, item->value);
    if (!item)
        return constant(p, values);
    struct node *node = parser_node(p, NODE_LIST, NULL);
    node->list = items;
    node->variant = flavor;
    return node;
}

static struct node *parse_name(struct parser *p)
{
    struct value name = parser_take(p);
    if (str_is(name, "true") || str_is(name, "True"))
        return constant(p, value_bool(true));
    if (str_is(name, "false") || str_is(name, "False"))
        return constant(p, value_bool(false));
    if (str_is(name, "none") || str_is(name, "None"))
        return constant(p, NONE);
    p->macro_extras |= (str_is(name, "varargs") ? MACRO_VARARGS : 0) |
                       (str_is(name, "kwargs") ? MACRO_KWARGS : 0) |
                       (str_is(name, "caller") ? MACRO_CALLER : 0);
    struct node *node = parser_node(p, NODE_NAME, NULL);
    node->value = name;
    return node;
}

static bool at_string(const struct parser *p)
{
    return p->at->kind == LEXEME_CONSTANT && p->at->value.kind == VALUE_STRING;
}

static struct node *parse_primary(struct parser *p)
{
    struct node *items = NULL, **tail = &items;
    if (p->at->kind == LEXEME_NAME)
        return parse_name(p);
    if (p->at->kind == LEXEME_CONSTANT) {
        struct value value = parser_take(p);
        while (value.kind == VALUE_STRING && at_string(p))
            str_append(p->vm, &value, parser_take(p));
        return constant(p, value);
    }
    if (parser_accept(p, "(")) {
        struct node *inner = lexeme_is(p->at, ")") ? sequence(p, NULL, LIST_TUPLE)
                                                   : parser_tuple(p, parser_expression);
        parser_expect(p, ")");
        return inner;
    }
    if (parser_accept(p, "[")) {
        while (parser_more(p, !items, "]"))
            tail = parser_link(tail, parser_expression(p));
        return sequence(p, items, LIST_PLAIN);
    }
    if (!parser_accept(p, "{"))
        parser_refuse(p, "an expression");
    struct node *dict = parser_node(p, NODE_DICT, NULL);
    for (tail = &dict->list; parser_more(p, !dict->list, "}");) {
        tail = parser_link(tail, parser_expression(p));
        parser_expect(p, ":");
        tail = parser_link(tail, parser_expression(p));
    }
    return dict;
}

/* Reads on from an opening parenthesis. */
static struct node *parse_arguments(struct parser *p)
{
    struct node *arguments = NULL, **tail = &arguments;
    for (bool named = false; parser_more(p, !arguments, ")");) {
        named |= lexeme_is(p->at->next, "=") || lexeme_is(p->at, "**");
        if (named && lexeme_is(p->at, "*"))
            vm_unsupported(p->vm, "'*' after a named argument");
        if (parser_accept(p, named ? "**" : "*")) {
            struct node *packed = parser_expression(p);
            tail = parser_link(tail, parser_node(p, named ? NODE_STARS : NODE_STAR, packed));
            continue;
        }
        if (!named) {
            tail = parser_link(tail, parser_expression(p));
            continue;
        }
        struct value name = parser_name(p);
        parser_expect(p, "=");
        struct node *keyword = parser_node(p, NODE_KEYWORD, parser_expression(p));
        keyword->value = name;
        tail = parser_link(tail, keyword);
    }
    return arguments;
}

static struct node *parse_bound(struct parser *p)
{
    return lexeme_is(p->at, ":") || lexeme_is(p->at, "]") ? constant(p, NONE)
                                                          : parser_expression(p);
}

static struct node *parse_subscript(struct parser *p, struct node *subject)
{
    struct node *node = parser_node(p, NODE_ITEM, subject);
    node->b = parse_bound(p);
    if (parser_accept(p, ":")) {
        node->kind = NODE_SLICE;
        node->list = node->b;
        node->list->next = parse_bound(p);
        node->list->next->next = parser_accept(p, ":") ? parse_bound(p) : constant(p, NONE);
    }
    parser_expect(p, "]");
    return node;
}

static struct node *parse_postfix(struct parser *p, struct node *node)
{
    for (;;) {
        if (parser_accept(p, "[")) {
            node = parse_subscript(p, node);
        } else if (parser_accept(p, "(")) {
            node = parser_node(p, NODE_CALL, node);
            node->list = parse_arguments(p);
        } else if (!parser_accept(p, ".")) {
            return node;
        } else if (p->at->value.kind == VALUE_INT) {
            node = parser_node(p, NODE_ITEM, node);
            node->b = constant(p, parser_take(p));
        } else {
            node = parser_node(p, NODE_ATTRIBUTE, node);
            node->value = parser_name(p);
        }
    }
}

struct node *parser_filter(struct parser *p, struct node *subject)
{
    struct node *node = parser_node(p, NODE_FILTER, subject);
    node->value = parser_name(p);
    node->builtin = builtin_filter(node->value);
    if (parser_accept(p, "("))
        node->list = parse_arguments(p);
    return node;
}

/* Whether a test's argument follows without parentheses, as in `is divisibleby 3`. */
static bool at_bare_argument(const struct parser *p)
{
    if (p->at->kind == LEXEME_NAME)
        return !lexeme_is(p->at, "else") && !lexeme_is(p->at, "or") && !lexeme_is(p->at, "and");
    return p->at->kind == LEXEME_CONSTANT || lexeme_is(p->at, "[") || lexeme_is(p->at, "{");
}

static struct node *parse_test(struct parser *p, struct node *subject)
{
    bool negated = parser_accept(p, "not");
    struct node *node = parser_node(p, NODE_TEST, subject);
    node->value = parser_name(p);
    node->builtin = builtin_test(node->value);
    if (parser_accept(p, "("))
        node->list = parse_arguments(p);
    else if (at_bare_argument(p))
        node->list = parse_postfix(p, parse_primary(p));
    return negated ? parser_node(p, NODE_NOT, node) : node;
}

static struct node *parse_signed(struct parser *p)
{
    bool negative = parser_accept(p, "-");
    if (!negative && !parser_accept(p, "+"))
        return parse_postfix(p, parse_primary(p));
    parser_enter(p);
    struct node *node = parser_node(p, NODE_SIGN, parse_signed(p));
    node->variant = negative;
    parser_leave(p);
    return node;
}

static struct node *parse_unary(struct parser *p)
{
    for (struct node *node = parse_signed(p);;) {
        if (parser_accept(p, "|"))
            node = parser_filter(p, node);
        else if (parser_accept(p, "is"))
            node = parse_test(p, node);
        else
            return node;
    }
}

/* If an operator of this level comes next, takes it and returns its node without operands. */
static struct node *accept_infix(struct parser *p, enum level level)
{
    for (const struct infix *infix = infixes; infix < infixes + COUNT_OF(infixes); infix++) {
        if (infix->level != level || !parser_accept(p, infix->word))
            continue;
        if (infix->op == OP_NOT_IN)
            parser_expect(p, "in");
        struct node *node = parser_node(p, NODE_BINARY, NULL);
        node->variant = infix->op;
        return node;
    }
    return NULL;
}

static struct node *parse_arithmetic(struct parser *p, enum level level)
{
    if (level == LEVEL_UNARY)
        return parse_unary(p);
    struct node *left = parse_arithmetic(p, level + 1);
    for (struct node *node; (node = accept_infix(p, level)); left = node) {
        node->a = left;
        node->b = parse_arithmetic(p, level + 1);
    }
    return left;
}

static struct node *parse_comparison(struct parser *p)
{
    struct node *first = parse_arithmetic(p, LEVEL_SUM), *links = NULL, **tail = &links;
    for (struct node *link; (link = accept_infix(p, LEVEL_COMPARE));) {
        link->b = parse_arithmetic(p, LEVEL_SUM);
        tail = parser_link(tail, link);
    }
    if (!links)
        return first;
    struct node *node = parser_node(p, NODE_COMPARE, first);
    node->list = links;
    return node;
}

static struct node *parse_not(struct parser *p)
{
    parser_enter(p);
    struct node *node =
        parser_accept(p, "not") ? parser_node(p, NODE_NOT, parse_not(p)) : parse_comparison(p);
    parser_leave(p);
    return node;
}

static struct node *parse_and(struct parser *p)
{
    struct node *node = parse_not(p);
    while (parser_accept(p, "and")) {
        node = parser_node(p, NODE_AND, node);
        node->b = parse_not(p);
    }
    return node;
}

struct node *parser_condition(struct parser *p)
{
    struct node *node = parse_and(p);
    while (parser_accept(p, "or")) {
        node = parser_node(p, NODE_OR, node);
        node->b = parse_and(p);
    }
    return node;
}

struct node *parser_expression(struct parser *p)
{
    struct node *node = parser_condition(p);
    while (parser_accept(p, "if")) {
        struct node *choice = parser_node(p, NODE_CHOICE, parser_condition(p));
        choice->b = node;
        parser_enter(p);
        choice->c =
            parser_accept(p, "else") ? parser_expression(p) : constant(p, value_undefined(ABSENT));
        parser_leave(p);
        node = choice;
    }
    return node;
}

struct node *parser_tuple(struct parser *p, struct node *(*item)(struct parser *p))
{
    struct node *first = item(p), **tail = &first->next;
    if (!lexeme_is(p->at, ","))
        return first;
    while (parser_accept(p, ",") && !lexeme_is(p->at, ")") && !lexeme_is(p->at, "}}") &&
           !lexeme_is(p->at, "%}"))
        tail = parser_link(tail, item(p));
    return sequence(p, first, LIST_TUPLE);
}
