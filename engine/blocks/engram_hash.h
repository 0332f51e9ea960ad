/* Which rows of the Engram tables a position reads: hashes of the n-grams that end there, over
 * classes of tokens that differ only in case, accents and spacing. A checkpoint stores none of
 * this; it follows from the tokenizer and the config. Any threads may read a hash at once. */
#pragma once

#include "engine/base/arena.h"
#include "engine/base/error.h"

#include <stdint.h>

#define ENGRAM_MAX_NGRAM 16
#define ENGRAM_MAX_COLUMNS 4096 /* of all layers together */

/* As config.json has them; engram_hash_init checks every value. */
struct engram_hash_config {
    size_t vocab;
    size_t max_ngram_size, n_heads;
    size_t engram_vocab_size; /* where the search for primes starts */
    size_t pad_token_id;
    size_t compressed_vocab_size;
    size_t n_layers;
    const size_t *layer_ids; /* [n_layers] */
    const uint64_t *n_rows;  /* [n_layers]: engram_num_embeddings */
};

struct engram_hash {
    size_t max_ngram_size, n_heads;
    size_t n_columns; /* rows that a position reads in one layer: (max_ngram_size - 1) * n_heads */
    size_t vocab;
    uint32_t pad_class;
    uint32_t *classes;     /* [vocab] */
    uint64_t *multipliers; /* [n_layers][max_ngram_size] */
    uint64_t *primes;      /* [n_layers][n_columns] */
};

/* Reads the tokenizer in `folder`. Fails if it, or a table's size, disagrees with the config. The
 * arrays belong to `arena`, and `config` is not kept. */
bool engram_hash_init(struct engram_hash *hash, const struct engram_hash_config *config,
                      const char *folder, struct arena *arena, struct error *err);

/* Writes the rows, [n_columns], that `position` reads from the table of layer_ids[table].
 * `tokens` is the sequence from its start; only the last max_ngram_size ids up to `position` are
 * read. A negative id, which is how to pass an image position, ends the look-back. */
void engram_hash_rows(const struct engram_hash *hash, size_t table, const int32_t *tokens,
                      size_t position, uint64_t *rows);
