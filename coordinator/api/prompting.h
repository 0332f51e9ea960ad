/* From an order to the tokens and images of its prompt, on the preparer's thread. */
#pragma once

#include "coordinator/api/order.h"
#include "engine/models/images.h"

/* What the model is to read. Start from {0}. */
struct model_input {
    struct tokens tokens;
    struct images images; /* placed in the tokens once all are added */
    size_t n_positions;   /* of both; an order that is only counted gets nothing else */
    size_t n_placeholders, n_added;
    size_t indices[MAX_IMAGES]; /* for each placeholder, its image among the order's */
};

/* `index` says which prompt of a list. Also tells how the reply is to be read. Images
 * are only placeholders as yet. */
bool prompting_encode(const struct served_model *model, const struct order *order, size_t index,
                      struct model_input *input, struct reply_form *form, struct api_error *error);
/* Adds the next placeholder's image, and fails if the prompt then cannot fit. */
bool prompting_add_image(const struct served_model *model, const struct order *order,
                         struct model_input *input, struct api_error *error);
