#include "coordinator/api/prompting.h"

#include "coordinator/api/adapt.h"
#include "coordinator/api/fields.h"
#include "coordinator/api/image_parts.h"
#include "engine/text/conversation.h"

#include <ctype.h>
#include <string.h>

static bool blame(struct api_error *error, const char *param)
{
    error->status = 400;
    error->param = param;
    return false;
}

/* Clients match the opening words of OpenAI's message, to know when to shorten a history. */
static bool check_length(const struct served_model *model, size_t count, bool is_exact,
                         const char *param, struct api_error *error)
{
    return count < model->context ||
           api_refuse(error, 400, "context_length_exceeded", param,
                      "This model's maximum context length is %zu tokens, but the prompt has "
                      "%s%zu and the answer needs at least one; shorten it, or start the server "
                      "with a larger --ctx",
                      model->context, is_exact ? "" : "at least ", count);
}

/* Tokenizing megabytes would hold up the requests behind this one. */
static bool check_bytes(const struct served_model *model, const char *text, size_t size,
                        const char *param, struct api_error *error)
{
    return size < model->context ||
           check_length(model, tokenizer_min_tokens(model->tokenizer, text, size), false, param,
                        error);
}

static const struct json *last_text(const struct json *message)
{
    const struct json *content = json_get(message, "content");
    return json_kind(content) == JSON_ARRAY
               ? chat_part_text(json_at(content, json_count(content) - 1))
               : content;
}

static void truncate_prompt(struct prompt *prompt, size_t size)
{
    buffer_truncate(&prompt->text, size);
    buffer_truncate(&prompt->literal, size);
    const size_t *cuts = (const size_t *)prompt->cuts.data;
    size_t count = prompt->cuts.size / sizeof *cuts;
    while (count > 0 && cuts[count - 1] > size)
        count--;
    buffer_truncate(&prompt->cuts, count * sizeof *cuts);
}

/* The end of the last place where the prompt has this text from the request, or 0. */
static size_t find_literal(const struct prompt *prompt, const char *text, size_t size)
{
    /* It is sought only at the end of each literal run, which keeps the search linear. */
    for (size_t end = prompt->text.size; end > 0;) {
        size_t start = end;
        while (start > 0 && prompt->literal.data[start - 1])
            start--;
        size_t trimmed = end;
        while (trimmed > start && isspace((unsigned char)prompt->text.data[trimmed - 1]))
            trimmed--;
        if (trimmed - start >= size && memcmp(prompt->text.data + trimmed - size, text, size) == 0)
            return end;
        end = start < end ? start : end - 1;
    }
    return 0;
}

/* Drops what the format wrote after the message's text. Formats may trim that text. */
static bool reopen_message(struct prompt *prompt, const struct json *message,
                           struct api_error *error)
{
    const char *text = json_string(last_text(message), "");
    size_t size = json_string_size(last_text(message));
    for (; size > 0 && isspace((unsigned char)*text); size--)
        text++;
    while (size > 0 && isspace((unsigned char)text[size - 1]))
        size--;
    size_t end = size ? find_literal(prompt, text, size) : 0;
    if (end == 0)
        return field_refuse(error, "continue_final_message",
                            "the last message cannot be continued: %s",
                            size ? "the chat template rewrites its text" : "it has no text");
    truncate_prompt(prompt, end);
    return true;
}

static bool render(const struct served_model *model, const struct order *order,
                   struct prompt *prompt, struct error *err)
{
    struct json *copy;
    bool rendered = adapt_request(model, order, &copy, err) &&
                    chat_format_render(model->format, copy ? copy : order->request, prompt, err) &&
                    prompt_check(prompt, err);
    json_free(copy);
    return rendered;
}

static bool encode_chat(const struct served_model *model, const struct order *order,
                        struct tokens *tokens, struct reply_form *form, struct api_error *error)
{
    struct prompt prompt = {0};
    bool ok = (render(model, order, &prompt, &error->err) || blame(error, "messages")) &&
              (!order->continued || reopen_message(&prompt, order->continued, error)) &&
              (order->kind == COMPLETION_COUNT ||
               check_bytes(model, prompt.text.data, prompt.text.size, "messages", error)) &&
              (tokenizer_encode_prompt(model->tokenizer, &prompt, tokens, &error->err) ||
               blame(error, "messages"));
    if (ok)
        *form = chat_format_reply(model->format, &prompt);
    if (order->continued) {
        form->first = REPLY_CONTENT;
        form->is_continued = true;
    }
    prompt_free(&prompt);
    return ok;
}

static bool encode_text(const struct served_model *model, const struct json *prompt,
                        struct tokens *tokens, struct api_error *error)
{
    if (json_kind(prompt) == JSON_STRING && !model->tokenizer)
        return field_unsupported(error, "prompt",
                                 "this model has no tokenizer; send a list of token ids");
    const char *text = json_string(prompt, NULL);
    size_t size = json_string_size(prompt);
    if (text)
        return check_bytes(model, text, size, "prompt", error) &&
               (tokenizer_encode_document(model->tokenizer, text, size, tokens, &error->err) ||
                blame(error, "prompt"));
    if (json_kind(prompt) != JSON_ARRAY)
        return field_refuse(error, "prompt",
                            "the request needs a 'prompt': a string, a list of token ids, or a "
                            "list of either");
    for (size_t i = 0; i < json_count(prompt); i++) {
        int64_t id = json_int(json_at(prompt, i), -1);
        if (!tokens_append(tokens, id >= 0 && id <= INT32_MAX ? (int32_t)id : -1, &error->err))
            return false;
    }
    return true;
}

static bool check_tokens(const struct served_model *model, const struct tokens *prompt,
                         bool is_whole, const char *param, struct api_error *error)
{
    if (prompt->count == 0)
        return field_refuse(error, param, "the prompt is empty");
    if (!check_length(model, prompt->count, is_whole, param, error))
        return false;
    for (size_t i = 0; i < prompt->count; i++)
        if ((size_t)prompt->ids[i] >= model->vocab)
            return field_refuse(error, param, "token %zu of the prompt is not an id from 0 to %zu",
                                i, model->vocab - 1);
    return true;
}

static size_t count_id(const struct tokens *tokens, int32_t id)
{
    size_t count = 0;
    for (size_t i = 0; i < tokens->count; i++)
        count += tokens->ids[i] == id;
    return count;
}

static bool pair_images(const struct served_model *model, const struct order *order,
                        struct model_input *input, struct api_error *error)
{
    input->n_placeholders = count_id(&input->tokens, images_placeholder(model->network));
    struct image_tracer tracer;
    struct prompt prompt = {0};
    struct order traced = *order;
    bool ok = image_tracer_make(&tracer, order->request, &error->err);
    traced.request = tracer.request;
    ok = (ok && render(model, &traced, &prompt, &error->err)) || blame(error, "messages");
    size_t n_images = order->images.count, count = 0;
    for (size_t at = 0, index; ok && (index = image_tracer_next(&tracer, &prompt, &at)) < n_images;
         count++)
        if (count < MAX_IMAGES)
            input->indices[count] = index;
    json_free(tracer.request);
    prompt_free(&prompt);
    return ok && ((count == input->n_placeholders && count <= MAX_IMAGES) ||
                  field_unsupported(error, "messages",
                                    "the model's chat template has a place for %zu of these %zu "
                                    "images; send them in the user's messages, or serve the model "
                                    "without that template",
                                    input->n_placeholders, count));
}

bool prompting_add_image(const struct served_model *model, const struct order *order,
                         struct model_input *input, struct api_error *error)
{
    size_t before = images_positions(&input->images), index = input->indices[input->n_added];
    if (!image_parts_attach(&order->images, index, model->network, &input->images, error))
        return false;
    input->n_positions += images_positions(&input->images) - before - 1; /* less its placeholder */
    bool is_last = ++input->n_added == input->n_placeholders;
    if (order->kind == COMPLETION_COUNT) {
        images_truncate(&input->images, 0);
        image_parts_forget(&order->images, index);
        return true;
    }
    return check_length(model, input->n_positions, is_last, "messages", error) &&
           (!is_last || images_place(&input->images, model->network, &input->tokens, &error->err));
}

bool prompting_encode(const struct served_model *model, const struct order *order, size_t index,
                      struct model_input *input, struct reply_form *form, struct api_error *error)
{
    struct tokens *tokens = &input->tokens;
    bool is_chat = order->kind != COMPLETION_TEXT, has_images = order->images.count > 0;
    const char *param = is_chat ? "messages" : "prompt";
    *form = (struct reply_form){.first = REPLY_CONTENT};
    if (!(is_chat ? encode_chat(model, order, tokens, form, error)
                  : encode_text(model, completion_prompt(order->request, index), tokens, error)))
        return false;
    input->n_positions = tokens->count;
    /* The ids are checked before the images bring theirs, which no client may send. */
    return (order->kind == COMPLETION_COUNT ||
            check_tokens(model, tokens, !has_images, param, error)) &&
           (!has_images ||
            (pair_images(model, order, input, error) &&
             image_parts_survey(&order->images, input->indices, input->n_placeholders, error)));
}
