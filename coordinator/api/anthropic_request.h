/* Translates a request of Anthropic's Messages API into the OpenAI chat request that a completion
 * takes. */
#pragma once

#include "coordinator/api/http.h"

/* The caller frees the result. Unknown fields are left out. */
struct json *anthropic_translate(const struct json *request, struct api_error *error);
