/* The steps that rewrite text before it is split. Start from {0}. One thread uses a normaliser at
 * a time. What comes of a literal byte is literal, so no step can launder a control token. */
#pragma once

#include "engine/text/prompt.h"
#include "engine/text/tokenizer/pattern.h"
#include "engine/text/tokenizer/unicode.h"

#define NORMALIZER_MAX_STEPS 32
/* Of the text that any step takes or gives. */
#define NORMALIZER_MAX_BYTES (256 * MIB)

enum normalizer_kind {
    NORMALIZE_NFC,
    NORMALIZE_NFD,
    NORMALIZE_NFKC,
    NORMALIZE_NFKD,
    NORMALIZE_LOWERCASE,
    NORMALIZE_STRIP_ACCENTS,
    NORMALIZE_STRIP_LEFT,
    NORMALIZE_STRIP_RIGHT,
    NORMALIZE_PREPEND, /* `content` */
    NORMALIZE_REPLACE, /* `pattern` with `content` */
};

struct normalizer_step {
    enum normalizer_kind kind;
    struct pattern *pattern;
    struct buffer content;
};

struct normalizer {
    struct normalizer_step steps[NORMALIZER_MAX_STEPS];
    size_t n_steps;
    struct prompt outputs[2]; /* Steps write to these in turn. */
    struct buffer characters, sort_keys;
};

/* Appends a step, or returns NULL. The caller fills in its pattern and content, which it owns. */
struct normalizer_step *normalizer_add(struct normalizer *normalizer, enum normalizer_kind kind,
                                       struct error *err);
/* Replaces `text` with its normal form, which lasts until the next call. */
bool normalizer_apply(struct normalizer *normalizer, struct marked_text *text, struct error *err);
void normalizer_free(struct normalizer *normalizer);
