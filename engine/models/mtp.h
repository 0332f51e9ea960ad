/* The multi-token prediction head of a decoder: one more layer, whose position i joins the model's
 * output there to the embedding of token i + 1, and predicts token i + 2. */
#pragma once

#include "engine/models/decoder.h"

struct mtp_kind {
    /* Of the head's own tensors, and of its layer's. NULL stands for the prefix that a layer after
     * the last would have. */
    const char *prefix, *layer_prefix;
    const char *count_key; /* in the config */
    const char *embedding_norm, *hidden_norm, *projection, *output_norm;
    bool blanks_first_token; /* position 0 gets zeros for its embedding */
};

/* A head that is numbered as one more layer. Only the name of its last norm varies. */
#define MTP_USUAL_KIND(output_norm_name)                                                           \
    {                                                                                              \
        .count_key = "num_nextn_predict_layers", .embedding_norm = "enorm.weight",                 \
        .hidden_norm = "hnorm.weight", .projection = "eh_proj.weight",                             \
        .output_norm = (output_norm_name), .blanks_first_token = true,                             \
    }

/* For a family's bind_extra. `kind` must outlive the model. */
const void *mtp_bind(struct binder *binder, const struct mtp_kind *kind);
