/* From an order to the tokens and images of its prompt, on the preparer's thread. */
#pragma once

#include "coordinator/api/order.h"
#include "engine/models/images.h"

#include <stdatomic.h>

/* What the model is to read. Start from {0}. */
struct model_input {
    struct tokens tokens;
    struct images images; /* placed in the tokens */
    size_t n_positions;   /* of both; an order that is only counted gets nothing else */
    /* May be NULL. Once another thread sets it, no more images are decoded. */
    const atomic_bool *is_unwanted;
};

/* `index` says which prompt of a list. Also tells how the reply is to be read. */
bool prompting_encode(const struct served_model *model, const struct order *order, size_t index,
                      struct model_input *input, struct reply_form *form, struct api_error *error);
