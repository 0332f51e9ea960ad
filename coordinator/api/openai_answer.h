/* Answers a request to /v1/chat/completions or /v1/completions: starts a completion for each
 * choice, and writes their events in OpenAI's shapes, as a stream or as one body. */
#pragma once

#include "coordinator/api/completion.h"

#define MAX_CHOICES 64

/* The fields that shape the reply, rather than what the model says. */
struct openai_shape {
    enum completion_kind kind;
    size_t n_prompts, n_samples; /* their product is 1 to MAX_CHOICES */
    bool streams, streams_usage, has_logprobs, echoes;
};

/* Takes over `request`, and ends the exchange, at once or later. */
void openai_answer(struct http_exchange *exchange, struct service *service, struct json *request,
                   const struct openai_shape *shape);
