/* Added tokens: texts that are matched whole, leftmost and then longest, before any splitting.
 * Start from {0}, add the tokens, and call added_set_finish. */
#pragma once

#include "engine/base/error.h"
#include "engine/text/tokenizer/unicode.h"

#define ADDED_MAX_BYTES 1024

struct added_token {
    const char *text;
    size_t size;
    int32_t id;
    bool special;
    bool control;        /* it does not match where it touches a literal byte */
    bool lstrip, rstrip; /* it swallows the white space on that side */
    bool single_word;    /* it does not match next to a letter or digit */
};

struct added_set {
    struct added_token *tokens; /* sorted by text, which the set owns */
    size_t count, capacity;
    size_t first[257]; /* where the tokens that start with each byte begin */
};

/* Copies the token. One with no text is left out, as it could never match. */
bool added_set_add(struct added_set *set, const struct added_token *token, struct error *err);
void added_set_finish(struct added_set *set);
void added_set_free(struct added_set *set);

/* The id of the token with exactly this text, or -1. */
int32_t added_set_find(const struct added_set *set, const char *text, size_t size);

/* A walk over a text. Set the first two members and leave the rest zero. */
struct added_scan {
    const struct added_set *set;
    struct marked_text text;
    size_t searched;  /* the next match starts here or later */
    size_t consumed;  /* the end of the last token, with the space that it swallowed */
    size_t space_end; /* of the last run of space that was measured */
};

/* Gives the text up to the next token, and its id. At the end the id is -1. */
int32_t added_scan_next(struct added_scan *scan, struct marked_text *before);
