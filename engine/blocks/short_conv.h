/* The short causal convolution in front of a recurrent layer: each channel mixes its last few
 * inputs, and goes through SiLU. The compute's owner calls it. */
#pragma once

#include "engine/blocks/row_state.h"
#include "engine/kernels/compute.h"

#define SHORT_CONV_MAX_TAPS 16

struct short_conv {
    size_t n_channels, n_taps;
    const float *weights; /* [n_channels][n_taps]: the last tap meets the present input */
};

/* One sequence's earlier inputs, which are zero at position 0. */
size_t short_conv_history_bytes(const struct short_conv *conv);

/* Replaces x[n_rows][n_channels], and advances histories[row]. The rows of one sequence are in the
 * order of their positions. */
void short_conv_forward(struct compute *compute, const struct short_conv *conv,
                        const struct row_state *histories, size_t n_rows, float *x);
