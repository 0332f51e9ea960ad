/* Tokens that close a JSON value and run on past it, such as `"}}]` or `}` with a line end. A model
 * often ends its JSON with one, and a grammar that ends at the brace rules it out. Left at that,
 * the model's next choice is to stay in its string and ramble. So such a token's score goes to the
 * token that stops at the brace. One thread uses the table at a time. */
#pragma once

#include "engine/text/grammar.h"

struct overruns;

struct overruns *overruns_new(const struct tokenizer *tokenizer, size_t vocab, struct error *err);
void overruns_free(struct overruns *overruns);

/* As grammar_mask. */
size_t overruns_mask(struct overruns *overruns, struct grammar *grammar,
                     const struct tokens *stop_ids, float *scores);
