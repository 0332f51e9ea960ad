/* Constrained decoding: which tokens may come next, so that the text stays valid. */
#pragma once

#include "engine/base/json.h"
#include "engine/text/tokenizer.h"

/* A vocabulary arranged for grammars to walk. It is constant, so any threads may share it. The
 * tokenizer must outlive it. `vocab` is the model's, which may exceed the tokenizer's. */
struct lexicon;

struct lexicon *lexicon_new(const struct tokenizer *tokenizer, size_t vocab, struct error *err);
void lexicon_free(struct lexicon *lexicon);

/* The texts that are allowed, and how far one has come. One thread uses it at a time. */
struct grammar;

/* JSON that meets the schema, which is not kept. With NULL, any JSON object. A schema that is
 * malformed, too large or beyond what can be enforced is an error that names the keyword. */
struct grammar *grammar_of_schema(const struct lexicon *lexicon, const struct json *schema,
                                  struct error *err);
/* Exactly one of these strings. */
struct grammar *grammar_of_choices(const struct lexicon *lexicon, const char *const *choices,
                                   size_t count, struct error *err);
void grammar_free(struct grammar *grammar);

/* Sets to -INFINITY those of logits[vocab] whose tokens cannot come next, and returns how many
 * remain. Special tokens never can, except that `stop_ids` (may be NULL) can once it is complete.
 * None remain only if memory ran out or the schema is too ambiguous to follow: end the reply with
 * an error then. */
size_t grammar_mask(struct grammar *grammar, const struct tokens *stop_ids, float *logits);
/* Takes a token that the mask left. False if it did not, and then nothing changes. */
bool grammar_accept(struct grammar *grammar, int32_t id);
/* The text so far is allowed as it is. */
bool grammar_is_complete(const struct grammar *grammar);
/* It is complete, and nothing could follow. */
bool grammar_is_over(const struct grammar *grammar);
