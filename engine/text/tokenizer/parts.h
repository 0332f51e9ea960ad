/* What a tokenizer is made of, for the loaders. A loader gets a zeroed tokenizer and fills it in
 * any order that has the vocabulary before the merges, and the added tokens last. */
#pragma once

#include "engine/text/tokenizer.h"
#include "engine/text/tokenizer/added.h"
#include "engine/text/tokenizer/bpe.h"
#include "engine/text/tokenizer/normalizer.h"
#include "engine/text/tokenizer/pretokenizer.h"

struct tokenizer {
    struct vocabulary vocabulary;
    struct bpe *bpe;
    struct normalizer normalizer;
    struct pretokenizer pretokenizer;
    struct added_set added_raw;        /* matched before normalising */
    struct added_set added_normalized; /* matched after it, by their own normal form */
    struct added_set added_names;      /* all of them as they are written, for tokenizer_find */
    struct tokens document_prefix, document_suffix;
    /* If not 0, text is first cut into parts of this many characters, and then wherever a run of
     * white space, or a run without any, grows past the second number. */
    size_t max_part_characters, max_run_characters;
};

/* Adds a token, whose id may be one of the vocabulary's, and decides whether it is a control. */
bool tokenizer_add_token(struct tokenizer *tokenizer, struct added_token token, bool normalized,
                         struct error *err);

/* The loaders. `path` names the file in errors. */
bool tokenizer_load_json(struct tokenizer *tokenizer, const char *folder, const char *path,
                         struct error *err);
bool tokenizer_load_tiktoken(struct tokenizer *tokenizer, const char *folder, const char *path,
                             struct error *err);
