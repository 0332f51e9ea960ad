/* A prompt: text that remembers which bytes came from a conversation rather than from a template.
 * Those bytes are literal: the tokenizer never reads a control token out of them. */
#pragma once

#include "engine/base/buffer.h"

struct prompt {
    struct buffer text;
    struct buffer literal; /* one byte per byte of text: 1 where it is literal, else 0 */
    struct buffer cuts;    /* of size_t, rising: offsets that no token spans */
};

void prompt_append(struct prompt *prompt, const char *text, size_t size, bool literal);
/* Has what follows tokenized apart from what came before. */
void prompt_cut(struct prompt *prompt);
/* Fails if an append ran out of memory. */
bool prompt_check(const struct prompt *prompt, struct error *err);
void prompt_free(struct prompt *prompt);
