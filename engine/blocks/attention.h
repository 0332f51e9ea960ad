/* Softmax attention with grouped keys, over the caches of any number of sequences. */
#pragma once

#include "engine/kernels/compute.h"

struct attention_shape {
    size_t n_heads, n_kv_heads, head_dim;
    float scale;                 /* of each query-key product */
    size_t window;               /* positions that a query sees, its own included; 0 for all */
    enum weight_type cache_type; /* WEIGHT_F32 or WEIGHT_F16 (which saturates) */
    size_t all_see; /* 0 if it is causal; or else every query sees this many first positions */
};

/* One layer's keys and values for one sequence. Positions are grouped in pages, so that the first
 * n positions are always a prefix of the bytes and can be copied or saved as such. */
#define ATTENTION_PAGE_POSITIONS 64
size_t attention_page_bytes(const struct attention_shape *shape);

struct attention_row {
    void *cache; /* page-aligned, and zero or stale beyond what was written */
    size_t position;
};

/* Stores each row's key and value, then attends. The rows of one sequence are adjacent and at
 * consecutive positions. q and out are [n_rows][n_heads][head_dim]; k and v are
 * [n_rows][n_kv_heads][head_dim]. Without q and out it only stores, and without k and v it only
 * attends. Fails only if scratch cannot grow. */
bool attention_forward(struct compute *compute, const struct attention_shape *shape,
                       const struct attention_row *rows, size_t n_rows, const float *q,
                       const float *k, const float *v, float *out, struct error *err);
