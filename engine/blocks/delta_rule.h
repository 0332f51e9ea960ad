/* Linear attention by the gated delta rule, as in Gated DeltaNet and Kimi Delta Attention: each
 * head keeps a matrix from keys to values, which decays and is corrected at every position. Prefill
 * and decode use the one recurrent form. The compute's owner calls it. */
#pragma once

#include "engine/blocks/row_state.h"
#include "engine/kernels/compute.h"

#define DELTA_MAX_KEY_DIM 1024

struct delta_shape {
    size_t n_heads;     /* of values */
    size_t n_key_heads; /* each serves a run of n_heads / n_key_heads */
    size_t key_dim, value_dim;
    bool decay_per_key; /* or else one for each head */
    float norm_eps;     /* added to the sum of squares of a query or a key */
    bool interleaved;   /* value head v pairs with key head v % n_key_heads, in place of runs */
};

/* One sequence's matrices, which are zero at position 0. */
size_t delta_state_bytes(const struct delta_shape *shape);

/* The rows of one sequence are in the order of their positions. */
struct delta_batch {
    size_t n_rows;
    const struct row_state *states; /* [n_rows]: advanced */
    /* A row of q and k is [n_key_heads][key_dim], and of v [n_heads][value_dim]. Queries and keys
     * are brought to unit length here, and queries then divided by sqrt(key_dim). */
    const float *q, *k, *v;
    size_t key_stride, value_stride; /* from row to row, in floats */
    const float *log_decay;          /* [n_rows][n_heads][key_dim or 1] */
    const float *beta;               /* [n_rows][n_heads]: how much of the error is corrected */
    float *out;                      /* [n_rows][n_heads][value_dim] */
};

void delta_rule_forward(struct compute *compute, const struct delta_shape *shape,
                        const struct delta_batch *batch);
