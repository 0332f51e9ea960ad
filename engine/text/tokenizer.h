/* Text to token ids and back. One thread uses a tokenizer at a time. */
#pragma once

#include "engine/text/prompt.h"
#include "engine/text/tokens.h"

#define TOKENIZER_MAX_TEXT_BYTES ((size_t)64 << 20)

struct tokenizer;

/* `folder` may also be a GGUF file. ERROR_NOT_FOUND if it has no tokenizer. */
struct tokenizer *tokenizer_open(const char *folder, struct error *err);
void tokenizer_close(struct tokenizer *tokenizer);

/* Appends the ids of UTF-8 text, with nothing added. Every added token in it is recognised. */
bool tokenizer_encode(struct tokenizer *tokenizer, const char *text, size_t size,
                      struct tokens *out, struct error *err);
/* The same, with what the tokenizer puts around a plain document, such as a BOS token. */
bool tokenizer_encode_document(struct tokenizer *tokenizer, const char *text, size_t size,
                               struct tokens *out, struct error *err);
/* The same as tokenizer_encode, except that a control token that touches a literal byte is text.
 * Control tokens are the special ones, and the added tokens that look like markup: <think>. */
bool tokenizer_encode_prompt(struct tokenizer *tokenizer, const struct prompt *prompt,
                             struct tokens *out, struct error *err);

/* A count that the text's tokens are sure to reach, found without encoding it. It is 0 for a
 * tokenizer that may drop any amount of text. */
size_t tokenizer_min_tokens(const struct tokenizer *tokenizer, const char *text, size_t size);

/* One more than the highest id. A model may have more rows than this. */
size_t tokenizer_size(const struct tokenizer *tokenizer);
/* The id of the token with exactly this text, or -1. */
int32_t tokenizer_find(const struct tokenizer *tokenizer, const char *text);
bool tokenizer_is_special(const struct tokenizer *tokenizer, int32_t id);
/* A token's bytes, which may be part of a character. An id without a token has none. */
const char *tokenizer_piece(const struct tokenizer *tokenizer, int32_t id, size_t *size);
