/* From an order to the tokens of its prompt, on the preparer's thread. */
#pragma once

#include "coordinator/api/order.h"

/* `index` says which prompt of a list. Also tells how the reply is to be read. */
bool prompting_encode(const struct served_model *model, const struct order *order, size_t index,
                      struct tokens *prompt, struct reply_form *form, struct api_error *error);
