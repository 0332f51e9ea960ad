#include "coordinator/api/openai_answer.h"

#include "coordinator/api/logprobs.h"
#include "engine/base/common.h"

#include <stdlib.h>

/* A stream empties a choice's buffers with each chunk. */
struct choice {
    struct answering *answering;
    struct completion *completion; /* NULL once it has ended */
    struct buffer content, reasoning;
    struct buffer calls;     /* the elements of tool_calls; the latest lacks its arguments */
    struct buffer arguments; /* of the latest call */
    struct buffer logprobs;  /* a JSON array, not yet closed; or empty */
    size_t n_calls, text_offset;
    const char *finish_reason;
};

struct answering {
    struct http_exchange *exchange;
    const char *model;
    struct openai_shape shape;
    char id[25];
    long long created;
    bool is_streaming;
    size_t n_prompt, n_cached, n_output, n_reasoning;
    struct buffer out;
    size_t n_choices, n_done;
    struct choice choices[];
};

static void answering_free(void *context)
{
    struct answering *answering = context;
    for (size_t i = 0; i < answering->n_choices; i++) {
        struct choice *choice = &answering->choices[i];
        completion_cancel(choice->completion);
        buffer_free(&choice->content);
        buffer_free(&choice->reasoning);
        buffer_free(&choice->calls);
        buffer_free(&choice->arguments);
        buffer_free(&choice->logprobs);
    }
    buffer_free(&answering->out);
    free(answering);
}

static void fail(struct answering *answering, const struct api_error *error)
{
    if (answering->is_streaming) {
        buffer_free(&answering->out);
        http_write_openai_error(&answering->out, error);
        http_stream_event(answering->exchange, NULL, &answering->out);
        http_stream_end(answering->exchange);
    } else {
        http_fail(answering->exchange, error);
    }
    answering_free(answering);
}

static bool is_chat(const struct answering *answering)
{
    return answering->shape.kind == COMPLETION_CHAT;
}

/* Starts a body or a chunk, up to its first choice. */
static void write_head(struct answering *answering)
{
    struct buffer *out = &answering->out;
    buffer_truncate(out, 0);
    buffer_printf(out, "{\"id\":\"%s-%s\",\"object\":\"%s\",\"created\":%lld,\"model\":",
                  is_chat(answering) ? "chatcmpl" : "cmpl", answering->id,
                  !is_chat(answering)        ? "text_completion"
                  : answering->shape.streams ? "chat.completion.chunk"
                                             : "chat.completion",
                  answering->created);
    json_append_string(out, answering->model, strlen(answering->model));
    buffer_append_text(out, ",\"choices\":[");
}

static void write_usage(struct answering *answering)
{
    buffer_printf(&answering->out,
                  "],\"usage\":{\"prompt_tokens\":%zu,\"completion_tokens\":%zu,"
                  "\"total_tokens\":%zu,\"prompt_tokens_details\":{\"cached_tokens\":%zu},"
                  "\"completion_tokens_details\":{\"reasoning_tokens\":%zu}}}",
                  answering->n_prompt, answering->n_output,
                  answering->n_prompt + answering->n_output, answering->n_cached,
                  answering->n_reasoning);
}

/* Appends `before`, and the text as a string, and empties the text. */
static void move_string(struct buffer *out, const char *before, struct buffer *text)
{
    buffer_append_text(out, before);
    json_append_string(out, buffer_text(text), text->size);
    out->failed |= text->failed;
    buffer_truncate(text, 0);
}

static void move_json(struct buffer *out, const char *before, struct buffer *json,
                      const char *after)
{
    buffer_printf(out, "%s%s%s", before, buffer_text(json), after);
    out->failed |= json->failed;
    buffer_truncate(json, 0);
}

static void close_call(struct choice *choice)
{
    if (choice->calls.size == 0)
        return;
    move_string(&choice->calls, "\"arguments\":", &choice->arguments);
    buffer_append_text(&choice->calls, "}}");
}

/* Starts an element of tool_calls. In a stream, only a call's first has its id and name. */
static void open_call(struct choice *choice, const struct completion_event *event)
{
    struct buffer *calls = &choice->calls;
    close_call(choice);
    buffer_append_text(calls, calls->size ? ",{" : "{");
    choice->n_calls += event->kind == COMPLETION_CALL;
    if (choice->answering->shape.streams)
        buffer_printf(calls, "\"index\":%zu,", choice->n_calls - 1);
    if (event->kind != COMPLETION_CALL) {
        buffer_append_text(calls, "\"function\":{");
        return;
    }
    buffer_printf(calls,
                  "\"id\":\"%s\",\"type\":\"function\",\"function\":{\"name\":", event->call_id);
    json_append_string(calls, event->text, event->size);
    buffer_append_text(calls, ",");
}

static void write_message(struct buffer *out, struct choice *choice, bool has_role)
{
    bool is_whole = !choice->answering->shape.streams;
    buffer_append_text(out, is_whole ? "\"message\":{" : "\"delta\":{");
    size_t start = out->size;
    if (has_role)
        buffer_append_text(out, "\"role\":\"assistant\",");
    if (is_whole && choice->n_calls > 0 && choice->content.size == 0)
        buffer_append_text(out, "\"content\":null");
    else if (has_role || choice->content.size > 0)
        move_string(out, "\"content\":", &choice->content);
    if (choice->reasoning.size > 0)
        move_string(out, out->size > start ? ",\"reasoning_content\":" : "\"reasoning_content\":",
                    &choice->reasoning);
    close_call(choice);
    if (choice->calls.size > 0)
        move_json(out, out->size > start ? ",\"tool_calls\":[" : "\"tool_calls\":[", &choice->calls,
                  "]");
    buffer_append_text(out, is_whole ? ",\"refusal\":null}" : "}");
}

static void write_logprobs(struct buffer *out, struct choice *choice)
{
    const struct openai_shape *shape = &choice->answering->shape;
    struct buffer *list = &choice->logprobs;
    if (!shape->has_logprobs || (shape->streams && list->size == 0)) {
        buffer_append_text(out, "null");
        return;
    }
    buffer_append_text(list, list->size ? "]" : "[]");
    if (is_chat(choice->answering)) {
        move_json(out, "{\"content\":", list, ",\"refusal\":null}");
        return;
    }
    struct error err;
    struct json *elements = json_parse(buffer_text(list), list->size, "logprobs", &err);
    logprobs_append_columns(out, elements, &choice->text_offset);
    out->failed |= !elements;
    json_free(elements);
    buffer_truncate(list, 0);
}

static void write_choice(struct choice *choice, bool has_role)
{
    struct buffer *out = &choice->answering->out;
    buffer_printf(out, "{\"index\":%td,", choice - choice->answering->choices);
    if (is_chat(choice->answering))
        write_message(out, choice, has_role);
    else
        move_string(out, "\"text\":", &choice->content);
    buffer_append_text(out, ",\"logprobs\":");
    write_logprobs(out, choice);
    if (choice->finish_reason)
        buffer_printf(out, ",\"finish_reason\":\"%s\"}", choice->finish_reason);
    else
        buffer_append_text(out, ",\"finish_reason\":null}");
}

static bool send_chunk(struct choice *choice, bool is_first)
{
    struct answering *answering = choice->answering;
    write_head(answering);
    write_choice(choice, is_first);
    buffer_append_text(&answering->out,
                       answering->shape.streams_usage ? "],\"usage\":null}" : "]}");
    if (answering->out.failed)
        return false;
    if (!answering->is_streaming)
        http_stream_begin(answering->exchange);
    answering->is_streaming = true;
    http_stream_event(answering->exchange, NULL, &answering->out);
    return true;
}

static void end(struct answering *answering)
{
    struct buffer *out = &answering->out;
    write_head(answering);
    for (size_t i = 0; !answering->is_streaming && i < answering->n_choices; i++) {
        buffer_append_text(out, i ? "," : "");
        write_choice(&answering->choices[i], true);
    }
    write_usage(answering);
    if (answering->is_streaming) {
        if (answering->shape.streams_usage)
            http_stream_event(answering->exchange, NULL, out);
        buffer_truncate(out, 0);
        buffer_append_text(out, "[DONE]");
        http_stream_event(answering->exchange, NULL, out);
        http_stream_end(answering->exchange);
    } else {
        http_reply(answering->exchange, 200, "application/json", out);
    }
    answering_free(answering);
}

static void take_ending(struct choice *choice, const struct completion_event *event)
{
    static const char *const reasons[] = {
        [FINISHED_END] = "stop",
        [FINISHED_STOP_TEXT] = "stop",
        [FINISHED_LENGTH] = "length",
        [FINISHED_CALLS] = "tool_calls",
    };
    struct answering *answering = choice->answering;
    choice->finish_reason = reasons[event->finish];
    choice->completion = NULL;
    /* A prompt counts once, however many answers it has. */
    if ((size_t)(choice - answering->choices) % answering->shape.n_samples == 0) {
        answering->n_prompt += event->n_prompt;
        answering->n_cached += event->n_cached;
    }
    answering->n_output += event->n_output;
    answering->n_reasoning += event->n_reasoning;
    answering->n_done++;
}

static void fail_for_memory(struct api_error *error)
{
    *error = (struct api_error){.status = 500};
    error_no_memory(&error->err, "the answer");
}

static void on_event(void *context, const struct completion_event *event)
{
    struct choice *choice = context;
    struct answering *answering = choice->answering;
    switch (event->kind) {
    case COMPLETION_FAILED:
        choice->completion = NULL;
        fail(answering, event->error);
        return;
    case COMPLETION_PROGRESS:
        return;
    case COMPLETION_LOGPROBS: /* They go with the next chunk, which has their text. */
        buffer_printf(&choice->logprobs, "%s%s", choice->logprobs.size ? "," : "[", event->text);
        return;
    case COMPLETION_ACCEPTED:
        break;
    case COMPLETION_REASONING:
        buffer_append(&choice->reasoning, event->text, event->size);
        break;
    case COMPLETION_CONTENT:
        buffer_append(&choice->content, event->text, event->size);
        break;
    case COMPLETION_CALL:
        open_call(choice, event);
        break;
    case COMPLETION_ARGUMENTS:
        if (answering->shape.streams)
            open_call(choice, event);
        buffer_append(&choice->arguments, event->text, event->size);
        break;
    case COMPLETION_DONE:
        take_ending(choice, event);
        break;
    }
    if (answering->shape.streams && !send_chunk(choice, event->kind == COMPLETION_ACCEPTED)) {
        struct api_error error;
        fail_for_memory(&error);
        fail(answering, &error);
    } else if (answering->n_done == answering->n_choices) {
        end(answering);
    }
}

void openai_answer(struct http_exchange *exchange, struct service *service, struct json *request,
                   const struct openai_shape *shape)
{
    struct api_error error;
    size_t count = shape->n_prompts * shape->n_samples;
    struct answering *answering = calloc(1, sizeof *answering + count * sizeof(struct choice));
    if (!answering) {
        json_free(request);
        fail_for_memory(&error);
        http_fail(exchange, &error);
        return;
    }
    *answering = (struct answering){.exchange = exchange,
                                    .model = service_model_name(service),
                                    .shape = *shape,
                                    .created = time(NULL),
                                    .n_choices = count};
    completion_random_id(answering->id);
    for (size_t i = 0; i < count; i++) {
        struct choice *choice = &answering->choices[i];
        struct completion_choice which = {i / shape->n_samples, i % shape->n_samples};
        const struct json *echo = shape->echoes ? completion_prompt(request, which.prompt) : NULL;
        choice->answering = answering;
        buffer_append(&choice->content, json_string(echo, ""), json_string_size(echo));
        choice->completion =
            i ? completion_start_beside(answering->choices[0].completion, which, choice, &error)
              : completion_start(service, shape->kind, request, on_event, choice, &error);
        if (!choice->completion) {
            fail(answering, &error);
            return;
        }
    }
    http_on_leaving(exchange, answering_free, answering);
}
