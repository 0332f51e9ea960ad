/* The steps that cut text into the words that BPE encodes one by one. Start from {0}. One thread
 * uses a pre-tokenizer at a time. */
#pragma once

#include "engine/text/tokenizer/pattern.h"

#define PRETOKENIZER_MAX_STEPS 32

enum pretokenizer_kind {
    /* Splits, named for what becomes of each match of `pattern`. */
    SPLIT_REMOVED,
    SPLIT_ISOLATED,
    SPLIT_MERGED_WITH_PREVIOUS,
    SPLIT_MERGED_WITH_NEXT,
    SPLIT_CONTIGUOUS,
    /* Rewrites. */
    REWRITE_PREFIX_SPACE,
    REWRITE_SPELL_BYTES, /* for splits that work on the byte-level alphabet */
    REWRITE_READ_BYTES,  /* back from it */
};

struct pretokenizer_step {
    enum pretokenizer_kind kind;
    struct pattern *pattern;
    bool invert; /* the gaps count as the matches */
    struct buffer rewritten;
};

struct pretokenizer {
    struct pretokenizer_step steps[PRETOKENIZER_MAX_STEPS];
    size_t n_steps;
};

/* Appends a step, or returns NULL. The caller fills in a split's pattern, which the step owns. */
struct pretokenizer_step *pretokenizer_add(struct pretokenizer *pretokenizer,
                                           enum pretokenizer_kind kind, struct error *err);
void pretokenizer_free(struct pretokenizer *pretokenizer);

/* A word is never empty. Returning false ends the split with a failure. */
typedef bool word_visitor(void *context, const char *word, size_t size);

bool pretokenizer_split(struct pretokenizer *pretokenizer, const char *text, size_t size,
                        word_visitor *visit, void *context, struct error *err);
