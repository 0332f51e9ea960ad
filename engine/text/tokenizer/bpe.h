/* Byte-pair encoding of one word. It keeps its scratch space, so one thread uses it at a time. */
#pragma once

#include "engine/text/tokenizer/vocabulary.h"
#include "engine/text/tokens.h"

struct bpe_options {
    bool ignore_merges; /* a word that is a token is taken whole */
    /* As in tiktoken, there is no list of merges: any two neighbours that spell a token join, the
     * lowest id first. Every byte must have a token. */
    bool ids_are_ranks;
    int32_t unknown_id; /* for a byte without a token; with -1 such a byte is dropped */
    bool fuse_unknown;  /* a run of such bytes is one token */
};

struct bpe;

/* The vocabulary has all its findable tokens by now, and outlives the result. */
struct bpe *bpe_new(const struct vocabulary *vocabulary, const struct bpe_options *options,
                    size_t max_merges, struct error *err);
void bpe_free(struct bpe *bpe);

/* Merges of a lower rank, which is below 2^31, are made first. */
void bpe_add_merge(struct bpe *bpe, int32_t left, int32_t right, int32_t merged, uint32_t rank);

/* Appends the ids of a word of 1 to 2^31 - 1 bytes. Takes O(n log n) time. With `plain`, a
 * control token that the merges arrive at is given as its single bytes instead. */
bool bpe_encode(struct bpe *bpe, const char *word, size_t size, bool plain, struct tokens *out,
                struct error *err);
