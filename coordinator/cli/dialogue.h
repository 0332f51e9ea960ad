/* A conversation typed at the command line, and its way to tokens. */
#pragma once

#include "coordinator/cli/shared_options.h"
#include "engine/models/images.h"
#include "engine/text/chat.h"
#include "engine/text/tokenizer.h"

struct dialogue {
    struct buffer messages; /* the elements of a JSON array */
    const struct answer_options *options;
    const struct json *tools; /* borrowed, or NULL */
    size_t n_results;         /* of tool calls, whose ids count along with it */
};

/* With the system message of the options, which it borrows. */
struct dialogue dialogue_start(const struct answer_options *options);
/* A user's message: the images, and then the text unless there is none. */
void dialogue_add_user(struct dialogue *dialogue, size_t n_images, const char *text, size_t size);
/* Its calls are kept only if the model finished. Each must then get its result, in order. */
void dialogue_add_answer(struct dialogue *dialogue, const struct answer *answer);
void dialogue_add_result(struct dialogue *dialogue, const struct answer_call *call,
                         const struct buffer *result);
/* Replaces `tokens` with the prompt for the next answer, and tells how to read that answer. */
bool dialogue_tokens(const struct dialogue *dialogue, const struct chat_format *format,
                     struct tokenizer *tokenizer, struct tokens *tokens, struct reply_form *reply,
                     struct error *err);
/* Adds the PNG or JPEG in a file or pipe. */
bool attach_image_file(struct images *images, const struct model *model, const char *path,
                       struct error *err);
/* Shows an answer's text as it comes. On a terminal, control characters other than tabs and line
 * ends are left out, so that a model cannot steer it. */
void print_answer_text(const char *text, size_t size);
/* The same for reasoning, on stderr, and dimmed on a terminal. The answer's text ends its line. */
void print_reasoning_text(const char *text, size_t size);
