/* OpenAI's Responses API, without stored responses: a client sends the whole conversation, and the
 * prefix cache makes that cheap. Call these on the event loop's thread. */
#pragma once

#include "coordinator/api/http.h"

/* Stands between a namespace and a function's name, in the one name that the model sees. */
#define NAMESPACE_JOINT "__"

void responses_create(struct http_exchange *exchange, struct service *service);
/* The request of a chat completion that means the same, which the caller frees. */
struct json *responses_translate(const struct json *request, struct api_error *error);
