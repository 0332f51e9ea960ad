/* Fits what clients send to what the model's format accepts. Requests that it accepts are left as
 * they are. */
#pragma once

#include "coordinator/api/order.h"

/* Tries the format on a few small chats, and notes in the model what it refuses. */
void adapt_study(struct served_model *model);
/* `*copy` is the request to render, which the caller frees, or NULL if the order's own will do. */
bool adapt_request(const struct served_model *model, const struct order *order, struct json **copy,
                   struct error *err);
