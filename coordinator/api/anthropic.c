/* Anthropic's Messages API: its routes, and a completion's events as content blocks. */
#include "coordinator/api/anthropic_request.h"
#include "coordinator/api/completion.h"
#include "coordinator/api/fields.h"
#include "engine/base/hash.h"

#include <inttypes.h>
#include <stdlib.h>

enum block_kind {
    BLOCK_NONE,
    BLOCK_THINKING,
    BLOCK_TEXT,
    BLOCK_TOOL_USE,
};

static const struct {
    const char *type, *field, *empty, *delta, *delta_field;
} block_forms[] = {
    [BLOCK_THINKING] = {"thinking", "thinking", "\"\",\"signature\":\"\"", "thinking_delta",
                        "thinking"},
    [BLOCK_TEXT] = {"text", "text", "\"\"", "text_delta", "text"},
    [BLOCK_TOOL_USE] = {"tool_use", "input", "{}", "input_json_delta", "partial_json"},
};

struct answering {
    struct http_exchange *exchange;
    struct completion *completion;
    const char *model;
    int64_t max_tokens;
    bool wants_stream, is_streaming;
    enum block_kind block; /* that is open */
    size_t n_blocks;       /* that are closed */
    struct buffer text;    /* of the open block */
    struct buffer aside;   /* text that came while a call was open, and waits for its end */
    struct buffer out;     /* the event being written or, without a stream, the whole reply */
};

static void write_error(struct buffer *out, const struct api_error *error)
{
    static const struct {
        int status;
        const char *type;
    } types[] = {
        {401, "authentication_error"}, {403, "permission_error"}, {404, "not_found_error"},
        {413, "request_too_large"},    {429, "rate_limit_error"}, {503, "overloaded_error"},
    };
    const char *type = error->status >= 500 ? "api_error" : "invalid_request_error";
    for (size_t i = 0; i < COUNT_OF(types); i++)
        type = types[i].status == error->status ? types[i].type : type;
    /* The API has no codes, so agents look for these words to know that they must compact. */
    bool is_long = error->code && strcmp(error->code, "context_length_exceeded") == 0;
    char text[sizeof error->err.message + 32];
    snprintf(text, sizeof text, "%s%s", is_long ? "prompt is too long: " : "", error->err.message);
    buffer_printf(out, "{\"type\":\"error\",\"error\":{\"type\":\"%s\",\"message\":", type);
    json_append_string(out, text, strlen(text));
    buffer_append_text(out, "}}");
}

static void answering_free(struct answering *message)
{
    buffer_free(&message->text);
    buffer_free(&message->aside);
    buffer_free(&message->out);
    free(message);
}

static void begin_event(struct answering *message, const char *name)
{
    buffer_printf(&message->out, "{\"type\":\"%s\"", name);
    if (strncmp(name, "content_block", strlen("content_block")) == 0)
        buffer_printf(&message->out, ",\"index\":%zu", message->n_blocks);
}

static void end_event(struct answering *message, const char *name)
{
    buffer_append_text(&message->out, "}");
    http_stream_event(message->exchange, name, &message->out);
    buffer_truncate(&message->out, 0);
}

static void send_delta(struct answering *message, const char *type, const char *field,
                       const char *text, size_t size)
{
    begin_event(message, "content_block_delta");
    buffer_printf(&message->out, ",\"delta\":{\"type\":\"%s\",\"%s\":", type, field);
    json_append_string(&message->out, text, size);
    buffer_append_text(&message->out, "}");
    end_event(message, "content_block_delta");
}

/* Anthropic's input_tokens leaves out those that were cached. */
static void write_usage(struct buffer *out, const struct completion_event *event)
{
    buffer_printf(out,
                  ",\"usage\":{\"input_tokens\":%zu,\"cache_creation_input_tokens\":0,"
                  "\"cache_read_input_tokens\":%zu,\"output_tokens\":%zu,"
                  "\"output_tokens_details\":{\"thinking_tokens\":%zu}}",
                  event->n_prompt - event->n_cached, event->n_cached, event->n_output,
                  event->n_reasoning);
}

static void begin_message(struct answering *message, const struct completion_event *event)
{
    struct buffer *out = &message->out;
    char id[25];
    completion_random_id(id);
    message->is_streaming = message->wants_stream;
    if (message->is_streaming) {
        http_stream_begin(message->exchange);
        begin_event(message, "message_start");
        buffer_append_text(out, ",\"message\":");
    }
    buffer_printf(out,
                  "{\"id\":\"msg_%s\",\"type\":\"message\",\"role\":\"assistant\",\"model\":", id);
    json_append_string(out, message->model, strlen(message->model));
    buffer_append_text(out, ",\"content\":[");
    if (message->is_streaming) {
        buffer_append_text(out, "],\"stop_reason\":null,\"stop_sequence\":null");
        write_usage(out, event);
        buffer_append_text(out, "}");
        end_event(message, "message_start");
    }
}

/* Arguments that the limit on tokens cut short are no object, and the block needs one. */
static void write_input(struct buffer *out, const struct buffer *arguments)
{
    struct error ignored;
    struct json *input = json_parse(buffer_text(arguments), arguments->size, "input", &ignored);
    buffer_append_text(out, json_kind(input) == JSON_OBJECT ? arguments->data : "{}");
    json_free(input);
}

static void close_block(struct answering *message)
{
    if (message->block == BLOCK_NONE)
        return;
    struct buffer *out = &message->out, *text = &message->text;
    /* Clients drop thinking that has no signature. It is not checked when it comes back. */
    bool is_signed = message->block == BLOCK_THINKING;
    char signature[17];
    snprintf(signature, sizeof signature, "%016" PRIx64,
             hash_bytes(0, buffer_text(text), text->size));
    if (message->is_streaming) {
        if (is_signed)
            send_delta(message, "signature_delta", "signature", signature, strlen(signature));
        begin_event(message, "content_block_stop");
        end_event(message, "content_block_stop");
    } else {
        if (message->block == BLOCK_TOOL_USE)
            write_input(out, text);
        else
            json_append_string(out, buffer_text(text), text->size);
        if (is_signed)
            buffer_printf(out, ",\"signature\":\"%s\"", signature);
        buffer_append_text(out, "}");
        out->failed |= text->failed;
    }
    buffer_truncate(text, 0);
    message->block = BLOCK_NONE;
    message->n_blocks++;
}

static void open_block(struct answering *message, enum block_kind kind,
                       const struct completion_event *event)
{
    close_block(message);
    message->block = kind;
    struct buffer *out = &message->out;
    if (message->is_streaming) {
        begin_event(message, "content_block_start");
        buffer_append_text(out, ",\"content_block\":");
    } else if (message->n_blocks > 0) {
        buffer_append_text(out, ",");
    }
    buffer_printf(out, "{\"type\":\"%s\"", block_forms[kind].type);
    if (kind == BLOCK_TOOL_USE) {
        buffer_append_text(out, ",\"id\":");
        json_append_string(out, event->call_id, strlen(event->call_id));
        buffer_append_text(out, ",\"name\":");
        json_append_string(out, event->text, event->size);
    }
    buffer_printf(out, ",\"%s\":", block_forms[kind].field);
    if (message->is_streaming) {
        buffer_printf(out, "%s}", block_forms[kind].empty);
        end_event(message, "content_block_start");
    }
}

static void extend_block(struct answering *message, enum block_kind kind,
                         const struct completion_event *event)
{
    if (message->block != kind)
        open_block(message, kind, event);
    buffer_append(&message->text, event->text, event->size);
    if (message->is_streaming)
        send_delta(message, block_forms[kind].delta, block_forms[kind].delta_field, event->text,
                   event->size);
}

/* Stray text may come amid a call's arguments, but a block cannot be closed and opened again. */
static void release_aside(struct answering *message)
{
    struct buffer *aside = &message->aside;
    if (aside->size > 0)
        extend_block(message, BLOCK_TEXT,
                     &(struct completion_event){.text = aside->data, .size = aside->size});
    message->out.failed |= aside->failed;
    buffer_truncate(aside, 0);
}

static void write_stop(struct answering *message, const struct completion_event *event)
{
    static const char *const reasons[] = {
        [FINISHED_END] = "end_turn",
        [FINISHED_STOP_TEXT] = "stop_sequence",
        [FINISHED_LENGTH] = "max_tokens",
        [FINISHED_CALLS] = "tool_use",
    };
    bool is_full =
        event->finish == FINISHED_LENGTH && event->n_output < (uint64_t)message->max_tokens;
    buffer_printf(&message->out, "\"stop_reason\":\"%s\",\"stop_sequence\":",
                  is_full ? "model_context_window_exceeded" : reasons[event->finish]);
    if (event->finish == FINISHED_STOP_TEXT)
        json_append_string(&message->out, event->text, event->size);
    else
        buffer_append_text(&message->out, "null");
}

static void finish(struct answering *message, const struct completion_event *event)
{
    struct buffer *out = &message->out;
    release_aside(message);
    close_block(message);
    if (message->is_streaming) {
        begin_event(message, "message_delta");
        buffer_append_text(out, ",\"delta\":{");
        write_stop(message, event);
        buffer_append_text(out, "}");
        write_usage(out, event);
        end_event(message, "message_delta");
        begin_event(message, "message_stop");
        end_event(message, "message_stop");
        http_stream_end(message->exchange);
    } else {
        buffer_append_text(out, "],");
        write_stop(message, event);
        write_usage(out, event);
        buffer_append_text(out, "}");
        http_reply(message->exchange, 200, "application/json", out);
    }
    answering_free(message);
}

static void fail(struct answering *message, const struct api_error *error)
{
    if (message->is_streaming) {
        write_error(&message->out, error);
        http_stream_event(message->exchange, "error", &message->out);
        http_stream_end(message->exchange);
    } else {
        http_fail(message->exchange, error);
    }
    answering_free(message);
}

static void on_message_event(void *context, const struct completion_event *event)
{
    struct answering *message = context;
    switch (event->kind) {
    case COMPLETION_ACCEPTED:
        begin_message(message, event);
        break;
    case COMPLETION_REASONING:
        release_aside(message);
        extend_block(message, BLOCK_THINKING, event);
        break;
    case COMPLETION_CONTENT:
        if (message->block == BLOCK_TOOL_USE)
            buffer_append(&message->aside, event->text, event->size);
        else
            extend_block(message, BLOCK_TEXT, event);
        break;
    case COMPLETION_CALL:
        release_aside(message);
        open_block(message, BLOCK_TOOL_USE, event);
        break;
    case COMPLETION_ARGUMENTS:
        if (message->block == BLOCK_TOOL_USE)
            extend_block(message, BLOCK_TOOL_USE, event);
        break;
    case COMPLETION_DONE:
        finish(message, event);
        break;
    case COMPLETION_FAILED:
        fail(message, event->error);
        break;
    case COMPLETION_PROGRESS:
    case COMPLETION_LOGPROBS:
        break;
    }
}

static void on_count_event(void *context, const struct completion_event *event)
{
    struct answering *message = context;
    if (event->kind == COMPLETION_FAILED) {
        fail(message, event->error);
    } else if (event->kind == COMPLETION_DONE) {
        buffer_printf(&message->out, "{\"input_tokens\":%zu}", event->n_prompt);
        http_reply(message->exchange, 200, "application/json", &message->out);
        answering_free(message);
    }
}

static void on_leaving(void *context)
{
    struct answering *message = context;
    completion_cancel(message->completion);
    answering_free(message);
}

static void start(struct http_exchange *exchange, struct service *service,
                  enum completion_kind kind, completion_listener *listener)
{
    struct api_error error = {.status = 503};
    struct answering *message = malloc(sizeof *message);
    if (!message) {
        error_no_memory(&error.err, "a message");
        http_fail(exchange, &error);
        return;
    }
    *message = (struct answering){exchange, .model = service_model_name(service)};
    struct json *request = http_json_body(exchange, &error), *translated = NULL;
    message->max_tokens = INT64_MAX;
    if (request && field_flag(request, "stream", &message->wants_stream, &error) &&
        field_integer(request, "max_tokens", 1, INT64_MAX, &message->max_tokens, &error))
        translated = anthropic_translate(request, &error);
    json_free(request);
    if (translated)
        message->completion =
            completion_start(service, kind, translated, listener, message, &error);
    if (message->completion)
        http_on_leaving(exchange, on_leaving, message);
    else
        fail(message, &error);
}

static void create_message(struct http_exchange *exchange, struct service *service)
{
    start(exchange, service, COMPLETION_CHAT, on_message_event);
}

static void count_tokens(struct http_exchange *exchange, struct service *service)
{
    start(exchange, service, COMPLETION_COUNT, on_count_event);
}

const struct http_route anthropic_routes[] = {
    {"POST", "/v1/messages", create_message, write_error},
    {"POST", "/v1/messages/count_tokens", count_tokens, write_error},
    {0},
};
