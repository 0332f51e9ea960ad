/* The expert slice: gate, up, activation and down over a run of an expert's channels, with the
 * result added as integers, so that no sum depends on where or in what order slices ran. */
#pragma once

#include "engine/kernels/compute.h"
#include "engine/kernels/constants.h"

enum {
    EXPERT_GATE,
    EXPERT_UP,
    EXPERT_DOWN,
    EXPERT_MATRIX_COUNT,
};

/* These numbers are stored and sent: append only. */
enum activation_kind {
    ACTIVATION_SILU,         /* silu(gate) * up */
    ACTIVATION_SILU_CLAMPED, /* the same, with gate <= gate_limit and |up| <= up_limit */
    /* cap(gate, gate_limit) * sigmoid(gate) * cap(up, up_limit); cap(x, c) = c tanh(x / c) */
    ACTIVATION_SITU,
    ACTIVATION_KIND_COUNT,
};

struct activation {
    enum activation_kind kind;
    float gate_limit, up_limit; /* for the kinds that bound their inputs */
};

/* Consecutive slices of one expert, and the tokens routed to it. */
struct expert_run {
    /* gate and up are [channels][hidden], down is [hidden][channels]. The last slice of the
     * channels may be short. */
    struct matrix matrices[EXPERT_MATRIX_COUNT];
    size_t n_tokens;
    const uint32_t *tokens; /* [n_tokens]: distinct rows of the batch */
    const float *weights;   /* [n_tokens]: routing weights */
};

struct expert_batch {
    struct activation activation;
    size_t hidden, slice_width;
    bool precise;
    size_t n_rows;
    enum input_form form; /* expert_input_form of the runs' gate and up types */
    const void *inputs;   /* [n_rows][input_bytes(form, hidden)], aligned as malloc aligns */
    int64_t *sums;        /* [n_rows][hidden]: added to */
};

/* The one form that serves both gate and up. */
enum input_form expert_input_form(enum weight_type gate, enum weight_type up, bool precise);

/* Adds weight * down(activation(gate x, up x)) to the sums, for each slice and token of each run.
 * Runs given together share the threads' barriers. Scratch grows to a bound of a few MB. Inputs on
 * a 32-byte boundary save a copy. After an error the sums are of no use. */
bool experts_accumulate(struct compute *compute, const struct expert_batch *batch,
                        const struct expert_run *runs, size_t n_runs, struct error *err);

/* out[i] = sums[i] * 2^-28, rounded once. */
void fixed_to_float(const struct compute *compute, const int64_t *sums, size_t count, float *out);
/* gate[i] = activation(gate[i], up[i]), for dense layers. */
void activation_apply(struct compute *compute, const struct activation *activation, float *gate,
                      const float *up, size_t count);
