/* From tokens to a tree: parser.c reads tokens, and parse_*.c hold the grammar. */
#pragma once

#include "engine/text/jinja/lexer.h"
#include "engine/text/jinja/syntax.h"

#define PARSER_MAX_NESTING 100

/* Returns the template's statements. */
const struct node *parser_template(struct vm *vm, const struct lexeme *first);

struct parser {
    struct vm *vm;
    const struct lexeme *at;
    unsigned nesting;
    bool in_loop;
    unsigned macro_extras; /* seen in the macro that is being read */
};

/* Whether a token is the name or symbol `word`. */
bool lexeme_is(const struct lexeme *lexeme, const char *word);
struct value parser_take(struct parser *p);
bool parser_accept(struct parser *p, const char *word);
void parser_expect(struct parser *p, const char *word);
struct value parser_name(struct parser *p);
_Noreturn void parser_refuse(struct parser *p, const char *wanted);
/* Before each item of a list in brackets: takes the comma, or takes `closer` and returns false. */
bool parser_more(struct parser *p, bool first, const char *closer);
void parser_enter(struct parser *p);
void parser_leave(struct parser *p);
struct node *parser_node(struct parser *p, enum node_kind kind, struct node *a);
/* Puts a node at the end of a list, and returns the new end. */
struct node **parser_link(struct node **tail, struct node *node);

struct node *parser_expression(struct parser *p);
/* An expression that stops before `if`. */
struct node *parser_condition(struct parser *p);
/* One item, or a tuple of several without brackets. */
struct node *parser_tuple(struct parser *p, struct node *(*item)(struct parser *p));
/* The filter whose name comes next, applied to `subject`. */
struct node *parser_filter(struct parser *p, struct node *subject);
