/* A conversation typed at the command line, and its way to tokens. Start from {0}. */
#pragma once

#include "engine/text/chat.h"
#include "engine/text/tokenizer.h"

struct conversation {
    struct buffer messages; /* the elements of a JSON array */
    bool no_thinking;
};

void conversation_add(struct conversation *conversation, const char *role, const char *text,
                      size_t size);
/* Replaces `tokens` with the prompt for the next answer. */
bool conversation_tokens(const struct conversation *conversation, const struct chat_format *format,
                         struct tokenizer *tokenizer, struct tokens *tokens, struct error *err);
/* Shows an answer's text as it comes. On a terminal, control characters other than tabs and line
 * ends are left out, so that a model cannot steer it. */
void print_answer_text(const char *text, size_t size);
