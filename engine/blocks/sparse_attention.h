/* Attention over a window of recent positions and a choice of compressed entries. One vector is
 * both key and value for all heads, and each head has a sink: a score that has no value. */
#pragma once

#include "engine/blocks/history.h"
#include "engine/blocks/packing.h"

struct sparse_attention_shape {
    size_t n_heads, head_dim, window;
    struct packing window_packing, entry_packing;
};

struct sparse_attention_row {
    struct history window;
    const uint8_t *entries;
    const uint32_t *chosen; /* [n_chosen], or NULL for the first n_chosen entries */
    size_t n_chosen;
};

/* Replaces each query of heads[n_rows][n_heads][head_dim] by what it attends to. Fails only if
 * scratch cannot grow. */
bool sparse_attention_forward(struct compute *compute, const struct sparse_attention_shape *shape,
                              const float *sinks, const struct sparse_attention_row *rows,
                              size_t n_rows, float *heads, struct error *err);
