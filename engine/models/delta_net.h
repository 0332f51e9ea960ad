/* Gated DeltaNet as a mixer of the decoder: a short convolution, the delta rule with one decay for
 * each head, and a gated norm. A sequence's state has the same size at every position. */
#pragma once

#include "engine/models/decoder.h"

/* Reads the config's linear_* keys. */
struct mixer delta_net_configure(struct binder *binder, const struct decoder *decoder);
