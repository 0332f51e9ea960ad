/* A conversation typed at the command line, and its way to tokens. */
#pragma once

#include "coordinator/cli/shared_options.h"
#include "engine/text/chat.h"
#include "engine/text/tokenizer.h"

struct conversation {
    struct buffer messages; /* the elements of a JSON array */
    const struct answer_options *options;
};

/* With the system message of the options, which it borrows. */
struct conversation conversation_start(const struct answer_options *options);
void conversation_add(struct conversation *conversation, const char *role, const char *text,
                      size_t size);
void conversation_add_answer(struct conversation *conversation, const struct answer *answer);
/* Replaces `tokens` with the prompt for the next answer, and tells how to read that answer. */
bool conversation_tokens(const struct conversation *conversation, const struct chat_format *format,
                         struct tokenizer *tokenizer, struct tokens *tokens,
                         struct reply_form *reply, struct error *err);
/* Shows an answer's text as it comes. On a terminal, control characters other than tabs and line
 * ends are left out, so that a model cannot steer it. */
void print_answer_text(const char *text, size_t size);
/* The same for reasoning, on stderr, and dimmed on a terminal. The answer's text ends its line. */
void print_reasoning_text(const char *text, size_t size);
