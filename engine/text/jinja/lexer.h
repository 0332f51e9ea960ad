/* From a template's source to tokens. White space control, comments and raw blocks end here. */
#pragma once

#include "engine/text/jinja/value.h"

enum lexeme_kind {
    LEXEME_END,
    LEXEME_TEXT,
    LEXEME_NAME,
    LEXEME_SYMBOL, /* an operator, a bracket, or one of {{ }} {% %} */
    LEXEME_CONSTANT,
};

struct lexeme {
    enum lexeme_kind kind;
    unsigned line;
    struct value value;  /* a constant's value; otherwise the text */
    struct lexeme *next; /* the end leads to itself */
};

const struct lexeme *lexer_split(struct vm *vm, const char *source, size_t size);
