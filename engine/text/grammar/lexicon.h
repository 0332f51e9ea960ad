/* The vocabulary as two tries. Plain tokens are whole characters that a string holds unescaped:
 * nearly all of a vocabulary, and in a string without a pattern only their length matters. */
#pragma once

#include "engine/text/grammar.h"

#define LEXICON_NOT_PLAIN UINT8_MAX

/* Nodes are in depth-first order, so a walk reads memory forwards. */
struct trie_node {
    uint32_t skip;  /* the first node that is not below this one */
    uint32_t token; /* that ends here, or `vocab` */
    uint16_t depth; /* bytes before this one */
    uint8_t byte;
};

struct trie {
    struct trie_node *nodes;
    uint32_t count;
};

struct lexicon {
    const struct tokenizer *tokenizer;
    size_t vocab;
    size_t longest;   /* bytes */
    uint8_t *lengths; /* [vocab]: a plain token's characters, or LEXICON_NOT_PLAIN */
    struct trie plain, others;
};

/* A token's bytes, or none if a grammar never allows it. */
const uint8_t *lexicon_piece(const struct lexicon *lexicon, int32_t id, size_t *size);
