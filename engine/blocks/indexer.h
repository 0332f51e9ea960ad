/* The indexer chooses the compressed entries that a row will attend to. An entry's score is the
 * sum over a few small heads of weight * max(0, query . key). Among equal scores the earlier entry
 * wins. One layer may also nominate blocks of entries, to which later layers keep their search. */
#pragma once

#include "engine/blocks/packing.h"

struct indexer_shape {
    size_t n_heads, head_dim, top_k;
    size_t block_size, top_blocks; /* of candidates */
    struct packing key_packing;
};

enum indexer_role {
    INDEXER_FREE,
    INDEXER_NOMINATES, /* also keeps the blocks with the best entries, and the newest block */
    INDEXER_HELD,      /* searches only those */
};

/* Numbers in rising order. */
struct selection {
    uint32_t *ids;
    size_t count;
};

struct indexer_row {
    const uint8_t *keys;
    size_t n_keys;
    const float *queries;      /* [n_heads][head_dim] */
    const float *weights;      /* [n_heads] */
    struct selection *entries; /* with room for top_k */
    struct selection *blocks;  /* with room for top_blocks */
};

/* Fails only if scratch cannot grow, which it does when the context doubles. */
bool indexer_select(struct compute *compute, const struct indexer_shape *shape,
                    enum indexer_role role, const struct indexer_row *rows, size_t n_rows,
                    struct error *err);
