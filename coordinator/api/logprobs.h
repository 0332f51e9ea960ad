/* Log-probabilities in OpenAI's shapes. They are the model's own: before bias, penalties,
 * constraints and temperature. */
#pragma once

#include "coordinator/api/served_model.h"

/* Appends one element of a chat's logprobs.content: the token, and the `n_top` likeliest. */
void logprobs_append(struct buffer *out, const struct served_model *model, const float *logits,
                     int32_t id, size_t n_top);
/* Appends the object that /v1/completions has in place of a list of such elements. `*offset` is
 * where the first token starts, in characters, and moves past the last. */
void logprobs_append_columns(struct buffer *out, const struct json *elements, size_t *offset);
