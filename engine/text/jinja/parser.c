#include "engine/text/jinja/parser.h"

#include "engine/text/jinja/str.h"

bool lexeme_is(const struct lexeme *lexeme, const char *word)
{
    return (lexeme->kind == LEXEME_NAME || lexeme->kind == LEXEME_SYMBOL) &&
           str_is(lexeme->value, word);
}

struct value parser_take(struct parser *p)
{
    const struct lexeme *taken = p->at;
    p->vm->line = taken->line;
    p->at = taken->next;
    return taken->value;
}

bool parser_accept(struct parser *p, const char *word)
{
    if (!lexeme_is(p->at, word))
        return false;
    parser_take(p);
    return true;
}

static _Noreturn void refuse(struct parser *p, const char *quote, const char *wanted)
{
    p->vm->line = p->at->line;
    if (p->at->kind == LEXEME_NAME || p->at->kind == LEXEME_SYMBOL)
        vm_fail(p->vm, "expected %s%s%s, not '%.*s'", quote, wanted, quote,
                STR_QUOTE(p->at->value));
    vm_fail(p->vm, "expected %s%s%s, not %s", quote, wanted, quote,
            p->at->kind == LEXEME_END ? "the end of the template" : value_describe(p->at->value));
}

void parser_refuse(struct parser *p, const char *wanted)
{
    refuse(p, "", wanted);
}

void parser_expect(struct parser *p, const char *word)
{
    if (!parser_accept(p, word))
        refuse(p, "'", word);
}

struct value parser_name(struct parser *p)
{
    if (p->at->kind != LEXEME_NAME)
        parser_refuse(p, "a name");
    return parser_take(p);
}

bool parser_more(struct parser *p, bool first, const char *closer)
{
    if (first || parser_accept(p, ","))
        return !parser_accept(p, closer);
    parser_expect(p, closer);
    return false;
}

void parser_enter(struct parser *p)
{
    if (++p->nesting > PARSER_MAX_NESTING)
        vm_fail(p->vm, "the template nests deeper than the limit of %d levels", PARSER_MAX_NESTING);
}

void parser_leave(struct parser *p)
{
    p->nesting--;
}

struct node *parser_node(struct parser *p, enum node_kind kind, struct node *a)
{
    struct node *node = vm_alloc(p->vm, sizeof *node);
    *node = (struct node){.kind = kind, .line = p->vm->line, .a = a};
    return node;
}

struct node **parser_link(struct node **tail, struct node *node)
{
    *tail = node;
    return &node->next;
}
