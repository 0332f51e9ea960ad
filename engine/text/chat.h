/* From a conversation to a prompt, in a model's own chat format. */
#pragma once

#include "engine/base/json.h"
#include "engine/text/reply.h"

struct chat_format;

/* ERROR_NOT_FOUND if the model in the folder has neither a template nor a built-in encoding. */
struct chat_format *chat_format_open(const char *folder, struct error *err);
void chat_format_close(struct chat_format *format);

/* Appends the prompt for an OpenAI chat request: `messages`, and optionally `tools`,
 * `reasoning_effort`, `chat_template_kwargs` and `add_generation_prompt` (true by default).
 * Every byte that came from the request is marked literal. */
bool chat_format_render(const struct chat_format *format, const struct json *request,
                        struct prompt *out, struct error *err);
/* How to split the model's reply to a prompt that the format rendered. */
struct reply_form chat_format_reply(const struct chat_format *format, const struct prompt *prompt);
