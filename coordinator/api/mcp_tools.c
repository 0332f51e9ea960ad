#include "coordinator/api/mcp_tools.h"

#include "coordinator/api/completion.h"
#include "coordinator/api/status_json.h"
#include "engine/base/common.h"

#include <stdio.h>
#include <stdlib.h>

#define PROGRESS_INTERVAL_S 0.2
/* Makes one line of text of the JSON written inside it. */
#define JSON_TEXT(...) #__VA_ARGS__

struct mcp_job {
    struct mcp_listener listener;
    struct completion *completion;
    struct buffer text, reasoning;
    bool has_schema;
    size_t progress;
    double progress_at_s;
};

static void append_content(struct buffer *result, const char *text, size_t size, bool is_error)
{
    buffer_append_text(result, "\"content\":[{\"type\":\"text\",\"text\":");
    json_append_string(result, text, size);
    buffer_printf(result, "}],\"isError\":%s", is_error ? "true" : "false");
}

static void append_failure(struct buffer *result, const struct error *err)
{
    append_content(result, err->message, strlen(err->message), true);
}

/* generate */

static const struct argument {
    const char *name;
    enum json_kind kind;
    const char *kind_name;
    bool passes_through; /* under the same name */
} generate_arguments[] = {
    {"prompt", JSON_STRING, "a string"},           {"messages", JSON_ARRAY, "an array"},
    {"system", JSON_STRING, "a string"},           {"json_schema", JSON_OBJECT, "an object"},
    {"max_tokens", JSON_INT, "an integer", true},  {"seed", JSON_INT, "an integer", true},
    {"temperature", JSON_FLOAT, "a number", true},
};

static bool take_argument(struct buffer *request, const struct json_member *member,
                          struct error *err)
{
    for (size_t i = 0; i < COUNT_OF(generate_arguments); i++) {
        const struct argument *argument = &generate_arguments[i];
        if (strcmp(member->key, argument->name) != 0)
            continue;
        if (member->value && json_kind(member->value) != argument->kind &&
            !(argument->kind == JSON_FLOAT && json_is_number(member->value)))
            return error_set(err, ERROR_INVALID, "`%s` must be %s", argument->name,
                             argument->kind_name);
        if (member->value && argument->passes_through) {
            buffer_printf(request, "\"%s\":", argument->name);
            json_append_value(request, member->value);
            buffer_append_text(request, ",");
        }
        return true;
    }
    return error_set(err, ERROR_INVALID, "`%.100s` is not an argument of generate", member->key);
}

static void append_message(struct buffer *request, const char *role, const struct json *content)
{
    buffer_printf(request, "{\"role\":\"%s\",\"content\":", role);
    json_append_value(request, content);
    buffer_append_text(request, "}");
}

/* As an OpenAI request. */
static bool translate(const struct json *arguments, struct buffer *request, struct error *err)
{
    const struct json *prompt = json_get(arguments, "prompt"),
                      *messages = json_get(arguments, "messages"),
                      *system = json_get(arguments, "system"),
                      *schema = json_get(arguments, "json_schema");
    buffer_append_text(request, "{");
    for (struct json_member member = {0}; json_next(arguments, &member);)
        if (!take_argument(request, &member, err))
            return false;
    if ((prompt != NULL) == (json_count(messages) > 0))
        return error_set(err, ERROR_INVALID, "give either `prompt` or `messages`, and not both");
    if (schema) {
        buffer_append_text(request, "\"response_format\":{\"type\":\"json_schema\","
                                    "\"json_schema\":{\"name\":\"answer\",\"schema\":");
        json_append_value(request, schema);
        buffer_append_text(request, "}},");
    }
    buffer_append_text(request, "\"messages\":[");
    if (system) {
        append_message(request, "system", system);
        buffer_append_text(request, ",");
    }
    if (prompt)
        append_message(request, "user", prompt);
    for (size_t i = 0; i < json_count(messages); i++) {
        buffer_append_text(request, i > 0 ? "," : "");
        json_append_value(request, json_at(messages, i));
    }
    buffer_append_text(request, "]}");
    return buffer_check(request, "the request", err);
}

static void append_answer(struct buffer *result, const struct mcp_job *job,
                          const struct completion_event *done)
{
    const char *text = buffer_text(&job->text);
    bool is_whole = done->finish != FINISHED_LENGTH;
    result->failed |= job->text.failed || job->reasoning.failed;
    append_content(result, text, job->text.size, false);
    buffer_append_text(result, ",\"structuredContent\":{\"text\":");
    json_append_string(result, text, job->text.size);
    if (job->reasoning.size > 0) {
        buffer_append_text(result, ",\"reasoning\":");
        json_append_string(result, job->reasoning.data, job->reasoning.size);
    }
    if (job->has_schema && is_whole) {
        /* In brackets, since the value may be a lone string or number. */
        struct buffer list = {0};
        buffer_printf(&list, "[%s]", text);
        struct json *parsed = json_parse(buffer_text(&list), list.size, "it", &(struct error){0});
        if (json_count(parsed) == 1) {
            buffer_append_text(result, ",\"json\":");
            json_append_value(result, json_at(parsed, 0));
        }
        json_free(parsed);
        buffer_free(&list);
    }
    buffer_printf(result,
                  ",\"finish_reason\":\"%s\",\"usage\":{\"prompt_tokens\":%zu,"
                  "\"cached_tokens\":%zu,\"completion_tokens\":%zu}}",
                  is_whole ? "stop" : "length", done->n_prompt, done->n_cached, done->n_output);
}

static void report_progress(struct mcp_job *job, const struct completion_event *event)
{
    size_t progress = event->n_output > 0 ? event->n_prompt + event->n_output : event->n_known;
    double now = clock_now_s();
    if (progress <= job->progress || now < job->progress_at_s + PROGRESS_INTERVAL_S)
        return;
    job->progress = progress;
    job->progress_at_s = now;
    char message[96];
    if (event->n_output > 0)
        snprintf(message, sizeof message, "tokens written: %zu", event->n_output);
    else
        snprintf(message, sizeof message, "prompt tokens read: %zu of %zu", event->n_known,
                 event->n_prompt);
    job->listener.progress(job->listener.context, progress, message);
}

static void free_job(struct mcp_job *job)
{
    buffer_free(&job->text);
    buffer_free(&job->reasoning);
    free(job);
}

static void on_event(void *context, const struct completion_event *event)
{
    struct mcp_job *job = context;
    if (event->kind == COMPLETION_CONTENT)
        buffer_append(&job->text, event->text, event->size);
    if (event->kind == COMPLETION_REASONING)
        buffer_append(&job->reasoning, event->text, event->size);
    if (event->kind != COMPLETION_DONE && event->kind != COMPLETION_FAILED) {
        report_progress(job, event);
        return;
    }
    struct buffer result = {0};
    if (event->kind == COMPLETION_DONE)
        append_answer(&result, job, event);
    else
        append_failure(&result, &event->error->err);
    job->listener.finish(job->listener.context, &result);
    free_job(job);
}

static struct mcp_job *start_generate(struct service *service, const struct json *arguments,
                                      struct mcp_listener listener, struct buffer *result)
{
    struct api_error error = {0};
    struct buffer text = {0};
    struct json *request = NULL;
    struct mcp_job *job = calloc(1, sizeof *job);
    if (!job)
        error_no_memory(&error.err, "the request");
    else if (translate(arguments, &text, &error.err))
        request = json_parse(text.data, text.size, "the request", &error.err);
    buffer_free(&text);
    if (request) {
        job->listener = listener;
        job->has_schema = json_get(arguments, "json_schema") != NULL;
        job->completion =
            completion_start(service, COMPLETION_CHAT, request, on_event, job, &error);
        if (job->completion)
            return job;
    }
    append_failure(result, &error.err);
    free(job);
    return NULL;
}

void mcp_job_cancel(struct mcp_job *job)
{
    completion_cancel(job->completion);
    free_job(job);
}

/* cluster_status */

static void append_status(struct buffer *out, const struct service *service)
{
    struct scheduler_status status;
    scheduler_read_status(service_scheduler(service), &status);
    buffer_append_text(out, "{");
    status_append_members(out, service, &status);
    buffer_append_text(out, "}");
}

static struct mcp_job *start_status(struct service *service, const struct json *arguments,
                                    struct mcp_listener listener, struct buffer *result)
{
    (void)arguments;
    (void)listener;
    struct buffer status = {0};
    append_status(&status, service);
    result->failed |= status.failed;
    append_content(result, buffer_text(&status), status.size, false);
    buffer_printf(result, ",\"structuredContent\":%s", buffer_text(&status));
    buffer_free(&status);
    return NULL;
}

// clang-format off
static const char generate_definition[] = JSON_TEXT(
    "title": "Generate text",
    "description": "Asks the model that Shimmer serves. Give either prompt or messages.",
    "annotations": {"readOnlyHint": true, "openWorldHint": false},
    "inputSchema": {"type": "object", "additionalProperties": false, "properties": {
        "prompt": {"type": "string", "description": "One message from the user."},
        "messages": {"type": "array", "description": "A conversation so far, oldest first.",
            "items": {"type": "object", "required": ["role", "content"], "properties": {
                "role": {"type": "string", "enum": ["system", "user", "assistant"]},
                "content": {"type": "string"}}}},
        "system": {"type": "string", "description": "Instructions that come before the rest."},
        "max_tokens": {"type": "integer", "minimum": 1,
            "description": "The most to write, with any reasoning. By default, until it is done."},
        "temperature": {"type": "number", "minimum": 0,
            "description": "0 always takes the likeliest token."},
        "seed": {"type": "integer", "description": "Makes the sampling repeatable."},
        "json_schema": {"type": "object",
            "description": "A JSON Schema that the answer is made to follow."}}},
    "outputSchema": {"type": "object", "required": ["text", "finish_reason", "usage"],
        "properties": {
            "text": {"type": "string"},
            "reasoning": {"type": "string"},
            "json": {"description": "The text as a value, if it follows json_schema to its end."},
            "finish_reason": {"type": "string", "enum": ["stop", "length"]},
            "usage": {"type": "object", "additionalProperties": {"type": "integer"},
                "required": ["prompt_tokens", "cached_tokens", "completion_tokens"]}}});

static const char status_definition[] = JSON_TEXT(
    "title": "Cluster status",
    "description": "Tells the model's name, its load, and each worker's state and totals.",
    "annotations": {"readOnlyHint": true, "openWorldHint": false},
    "inputSchema": {"type": "object", "properties": {}},
    "outputSchema": {"type": "object",
        "required": ["model", "healthy", "context", "slots", "requests", "tokens", "workers"],
        "properties": {
            "model": {"type": "string"},
            "healthy": {"type": "boolean", "description": "False while requests fail."},
            "health": {"enum": ["ok", "degraded", "failing"]},
            "vision": {"type": "boolean", "description": "Whether the HTTP APIs take images."},
            "failure": {"type": "string"},
            "context": {"type": "integer", "description": "Tokens in a prompt and its answer."},
            "slots": {"type": "integer", "description": "Requests that can run at once."},
            "requests": {"type": "object", "additionalProperties": {"type": "integer"}},
            "tokens": {"type": "object", "additionalProperties": {"type": "integer"}},
            "prefix_cache": {"type": "object", "additionalProperties": {"type": "integer"}},
            "workers": {"type": "array", "items": {"type": "object"}}}});
// clang-format on

static const struct mcp_tool tools[] = {
    {"generate", generate_definition, start_generate},
    {"cluster_status", status_definition, start_status},
};

void mcp_tools_append_list(struct buffer *out)
{
    for (size_t i = 0; i < COUNT_OF(tools); i++)
        buffer_printf(out, "%s{\"name\":\"%s\",%s}", i > 0 ? "," : "[", tools[i].name,
                      tools[i].definition);
    buffer_append_text(out, "]");
}

const struct mcp_tool *mcp_tool_find(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(tools); i++)
        if (strcmp(name, tools[i].name) == 0)
            return &tools[i];
    return NULL;
}
