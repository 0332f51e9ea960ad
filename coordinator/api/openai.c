/* The routes of OpenAI's API. */
#include "coordinator/api/fields.h"
#include "coordinator/api/openai_answer.h"
#include "coordinator/api/responses.h"

#include <string.h>

/* The one model answers to any name, so that a client's built-in default works. */
static void reply_with_model(struct http_exchange *exchange, struct service *service,
                             const char *before, const char *after)
{
    struct scheduler_status status;
    scheduler_read_status(service_scheduler(service), &status);
    const char *name = service_model_name(service);
    struct buffer out = {0};
    buffer_printf(&out, "%s{\"id\":", before);
    json_append_string(&out, name, strlen(name));
    /* Anthropic's clients ask at the same path, and read other members. */
    buffer_append_text(&out, ",\"display_name\":");
    json_append_string(&out, name, strlen(name));
    buffer_printf(&out,
                  ",\"type\":\"model\",\"created_at\":\"1970-01-01T00:00:00Z\","
                  "\"lifecycle\":\"active\",\"max_input_tokens\":%zu",
                  status.context - 1);
    /* OpenAI's has no such member, so this is OpenRouter's. */
    buffer_printf(&out,
                  ",\"architecture\":{\"input_modalities\":[\"text\"%s],"
                  "\"output_modalities\":[\"text\"]}",
                  service_sees(service) ? ",\"image\"" : "");
    buffer_printf(&out,
                  ",\"object\":\"model\",\"created\":0,\"owned_by\":\"shimmer\","
                  "\"max_model_len\":%zu}%s",
                  status.context, after);
    http_reply(exchange, 200, "application/json", &out);
    buffer_free(&out);
}

static void list_models(struct http_exchange *exchange, struct service *service)
{
    reply_with_model(exchange, service, "{\"object\":\"list\",\"data\":[", "],\"has_more\":false}");
}

static void show_model(struct http_exchange *exchange, struct service *service)
{
    reply_with_model(exchange, service, "", "");
}

static bool read_text_shape(struct openai_shape *shape, const struct json *request,
                            struct api_error *error)
{
    int64_t best_of = 1;
    if (!field_flag(request, "echo", &shape->echoes, error) ||
        !field_is(request, "suffix", JSON_STRING, error) ||
        !field_integer(request, "best_of", 0, INT64_MAX, &best_of, error))
        return false;
    if (json_string_size(json_get(request, "suffix")) > 0)
        return field_unsupported(error, "suffix",
                                 "'suffix' is not supported; write the model's fill-in-the-middle "
                                 "markers in the prompt");
    if ((size_t)best_of > shape->n_samples)
        return field_unsupported(error, "best_of", "'best_of' is not supported; use 'n'");
    shape->has_logprobs = json_get(request, "logprobs") != NULL;
    shape->n_prompts = completion_count_prompts(request);
    if (shape->n_prompts > MAX_CHOICES / shape->n_samples)
        return field_refuse(error, "prompt",
                            "the number of prompts times 'n' is over the limit of %d; send them in "
                            "several requests",
                            MAX_CHOICES);
    for (size_t i = 0; shape->echoes && i < shape->n_prompts; i++)
        if (shape->has_logprobs || json_kind(completion_prompt(request, i)) == JSON_ARRAY)
            return field_unsupported(error, "echo",
                                     "'echo' works only with prompts that are strings, and without "
                                     "'logprobs'; `shimmer perplexity` scores a text");
    return true;
}

static bool read_shape(struct openai_shape *shape, const struct json *request,
                       struct api_error *error)
{
    int64_t n = 1;
    if (!field_integer(request, "n", 1, MAX_CHOICES, &n, error) ||
        !field_flag(request, "stream", &shape->streams, error) ||
        !field_is(request, "stream_options", JSON_OBJECT, error) ||
        !field_flag(json_get(request, "stream_options"), "stream_options.include_usage",
                    &shape->streams_usage, error))
        return false;
    shape->n_prompts = 1;
    shape->n_samples = (size_t)n;
    shape->has_logprobs = json_flag(json_get(request, "logprobs"), false);
    return shape->kind == COMPLETION_CHAT || read_text_shape(shape, request, error);
}

static void complete(struct http_exchange *exchange, struct service *service,
                     enum completion_kind kind)
{
    struct api_error error = {0};
    struct openai_shape shape = {.kind = kind};
    struct json *request = http_json_body(exchange, &error);
    if (request && read_shape(&shape, request, &error)) {
        openai_answer(exchange, service, request, &shape);
    } else {
        json_free(request);
        http_fail(exchange, &error);
    }
}

static void complete_chat(struct http_exchange *exchange, struct service *service)
{
    complete(exchange, service, COMPLETION_CHAT);
}

static void complete_text(struct http_exchange *exchange, struct service *service)
{
    complete(exchange, service, COMPLETION_TEXT);
}

const struct http_route openai_routes[] = {
    {"GET", "/v1/models", list_models},
    {"GET", "/v1/models/*", show_model},
    {"POST", "/v1/chat/completions", complete_chat},
    {"POST", "/v1/completions", complete_text},
    {"POST", "/v1/responses", responses_create},
    {0},
};
