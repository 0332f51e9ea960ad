/* Sparse latent attention as a mixer of the decoder. In some layers an indexer chooses the
 * index_topk positions that each row attends to, and the layers after it keep that choice. */
#pragma once

#include "engine/models/decoder.h"

struct mixer sparse_mla_configure(struct binder *binder, const struct decoder *decoder);
