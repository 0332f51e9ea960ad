/* A completion's events as the items of a response. */
#include "coordinator/api/responses.h"

#include "coordinator/api/completion.h"
#include "coordinator/api/translating.h"
#include "engine/base/common.h"

#include <stdlib.h>

/* Codex gives up on a stream that has only comments, as during a long prompt. */
#define PROGRESS_INTERVAL_S 10.0

enum item_kind {
    ITEM_NONE,
    ITEM_REASONING,
    ITEM_MESSAGE,
    ITEM_CALL,
};

static const struct item_form {
    const char *id_prefix, *members;
    const char *part; /* its members but for the text; NULL if it has no parts */
    const char *delta, *done, *done_field, *event_members;
} item_forms[] = {
    [ITEM_REASONING] = {"rs", "\"type\":\"reasoning\",\"summary\":[]",
                        "\"type\":\"reasoning_text\"", "response.reasoning_text.delta",
                        "response.reasoning_text.done", "text", ""},
    [ITEM_MESSAGE] = {"msg", "\"type\":\"message\",\"role\":\"assistant\"",
                      "\"type\":\"output_text\",\"annotations\":[]", "response.output_text.delta",
                      "response.output_text.done", "text", ",\"logprobs\":[]"},
    [ITEM_CALL] = {"fc", "\"type\":\"function_call\"", NULL,
                   "response.function_call_arguments.delta",
                   "response.function_call_arguments.done", "arguments", ""},
};

struct responding {
    struct http_exchange *exchange;
    struct completion *completion;
    struct json *request; /* parts of it are repeated in the reply */
    const char *model;
    char id[25];
    long long created;
    bool wants_stream, is_streaming;
    size_t n_events;
    double progress_due_s;

    struct buffer items; /* those that are closed, as the elements of a list */
    size_t n_items;
    enum item_kind kind; /* of the one that is open */
    struct buffer call;  /* its id and name, as members */
    struct buffer text;
    struct buffer aside; /* text that came while a call was open, and waits for its end */
    struct buffer out;
};

static void responding_free(void *context)
{
    struct responding *response = context;
    completion_cancel(response->completion);
    json_free(response->request);
    struct buffer *buffers[] = {&response->items, &response->call, &response->text,
                                &response->aside, &response->out};
    for (size_t i = 0; i < COUNT_OF(buffers); i++)
        buffer_free(buffers[i]);
    free(response);
}

static void append_copy(struct buffer *out, const struct buffer *from)
{
    buffer_append(out, buffer_text(from), from->size);
    out->failed |= from->failed;
}

static void begin_event(struct responding *response, const char *name)
{
    buffer_printf(&response->out, "{\"type\":\"%s\",\"sequence_number\":%zu", name,
                  response->n_events++);
}

static void send_event(struct responding *response, const char *name)
{
    buffer_append_text(&response->out, "}");
    http_stream_event(response->exchange, name, &response->out);
    buffer_truncate(&response->out, 0);
}

/* The open item */

static void write_item_id(struct buffer *out, const struct responding *response, const char *before)
{
    buffer_printf(out, "%s\"%s_%s%zu\"", before, item_forms[response->kind].id_prefix, response->id,
                  response->n_items);
}

static void write_text(struct buffer *out, const struct responding *response, const char *key)
{
    buffer_printf(out, ",\"%s\":", key);
    json_append_string(out, buffer_text(&response->text), response->text.size);
    out->failed |= response->text.failed;
}

static void write_part(struct buffer *out, const struct responding *response)
{
    buffer_printf(out, "{%s", item_forms[response->kind].part);
    write_text(out, response, "text");
    buffer_append_text(out, "}");
}

static void write_item(struct buffer *out, const struct responding *response, const char *status)
{
    write_item_id(out, response, "{\"id\":");
    buffer_printf(out, ",%s,\"status\":\"%s\"", item_forms[response->kind].members, status);
    if (response->kind == ITEM_CALL) {
        append_copy(out, &response->call);
        write_text(out, response, "arguments");
    } else {
        buffer_append_text(out, ",\"content\":[");
        if (response->text.size > 0)
            write_part(out, response);
        buffer_append_text(out, "]");
    }
    buffer_append_text(out, "}");
}

static void send_item(struct responding *response, const char *name, const char *status)
{
    begin_event(response, name);
    buffer_printf(&response->out, ",\"output_index\":%zu,\"item\":", response->n_items);
    write_item(&response->out, response, status);
    send_event(response, name);
}

static void begin_text_event(struct responding *response, const char *name)
{
    begin_event(response, name);
    write_item_id(&response->out, response, ",\"item_id\":");
    buffer_printf(&response->out, ",\"output_index\":%zu%s", response->n_items,
                  item_forms[response->kind].part ? ",\"content_index\":0" : "");
}

static void send_part(struct responding *response, const char *name)
{
    if (!item_forms[response->kind].part)
        return;
    begin_text_event(response, name);
    buffer_append_text(&response->out, ",\"part\":");
    write_part(&response->out, response);
    send_event(response, name);
}

static void close_item(struct responding *response, const char *status)
{
    const struct item_form *form = &item_forms[response->kind];
    if (response->kind == ITEM_NONE)
        return;
    if (response->is_streaming) {
        begin_text_event(response, form->done);
        write_text(&response->out, response, form->done_field);
        buffer_append_text(&response->out, form->event_members);
        send_event(response, form->done);
        send_part(response, "response.content_part.done");
        send_item(response, "response.output_item.done", status);
    }
    begin_element(&response->items, "");
    write_item(&response->items, response, status);
    buffer_truncate(&response->text, 0);
    response->kind = ITEM_NONE;
    response->n_items++;
}

static void open_item(struct responding *response, enum item_kind kind)
{
    response->kind = kind;
    if (response->is_streaming) {
        send_item(response, "response.output_item.added", "in_progress");
        send_part(response, "response.content_part.added");
    }
}

static void extend_item(struct responding *response, enum item_kind kind, const char *text,
                        size_t size)
{
    if (response->kind != kind) {
        close_item(response, "completed");
        open_item(response, kind);
    }
    buffer_append(&response->text, text, size);
    if (response->is_streaming) {
        begin_text_event(response, item_forms[kind].delta);
        buffer_printf(&response->out, "%s,\"delta\":", item_forms[kind].event_members);
        json_append_string(&response->out, text, size);
        send_event(response, item_forms[kind].delta);
    }
}

/* Closes the open item, and then one for any text that waited for it. */
static void close_items(struct responding *response, const char *status)
{
    struct buffer *aside = &response->aside;
    close_item(response, status);
    if (aside->size > 0)
        extend_item(response, ITEM_MESSAGE, aside->data, aside->size);
    close_item(response, status);
    response->items.failed |= aside->failed;
    buffer_truncate(aside, 0);
}

/* The namespace that has the function of this whole name, and the function's own name; or NULL. */
static const struct json *find_namespace(const struct json *tools, const char **name)
{
    for (size_t i = 0; i < json_count(tools); i++) {
        const struct json *space = json_get(json_at(tools, i), "name");
        const struct json *members = json_get(json_at(tools, i), "tools");
        size_t size = strlen(json_string(space, ""));
        if (strncmp(*name, json_string(space, ""), size) != 0 ||
            strncmp(*name + size, NAMESPACE_JOINT, strlen(NAMESPACE_JOINT)) != 0)
            continue;
        const char *own = *name + size + strlen(NAMESPACE_JOINT);
        for (size_t k = 0; k < json_count(members); k++) {
            if (strcmp(json_string(json_get(json_at(members, k), "name"), ""), own) == 0) {
                *name = own;
                return space;
            }
        }
    }
    return NULL;
}

static void open_call(struct responding *response, const struct completion_event *event)
{
    close_items(response, "completed");
    const char *name = event->text;
    struct buffer *call = &response->call;
    buffer_truncate(call, 0);
    append_member(call, "namespace", find_namespace(json_get(response->request, "tools"), &name));
    buffer_printf(call, ",\"call_id\":\"%s\",\"name\":", event->call_id);
    json_append_string(call, name, strlen(name));
    open_item(response, ITEM_CALL);
}

/* The response */

/* `last` is NULL while it is in progress. */
static void write_response(struct responding *response, const char *status,
                           const struct completion_event *last)
{
    static const char *const repeated[][2] = {
        {"tools", "[]"},         {"tool_choice", "\"auto\""}, {"parallel_tool_calls", "true"},
        {"temperature", "null"}, {"top_p", "null"},           {"max_output_tokens", "null"},
        {"metadata", "{}"},      {"instructions", "null"},    {"text", "{}"},
    };
    struct buffer *out = &response->out;
    buffer_printf(out,
                  "{\"id\":\"resp_%s\",\"object\":\"response\",\"created_at\":%lld,"
                  "\"status\":\"%s\",\"store\":false,\"model\":",
                  response->id, response->created, status);
    json_append_string(out, response->model, strlen(response->model));
    for (size_t i = 0; i < COUNT_OF(repeated); i++) {
        const struct json *value = json_get(response->request, repeated[i][0]);
        append_member(out, repeated[i][0], value);
        if (!value)
            buffer_printf(out, ",\"%s\":%s", repeated[i][0], repeated[i][1]);
    }
    buffer_append_text(out, ",\"output\":[");
    append_copy(out, &response->items);
    buffer_append_text(out, "],\"error\":");
    if (last && last->error) {
        buffer_printf(out, "{\"code\":\"%s\",\"message\":",
                      last->error->status < 500 ? "invalid_prompt" : "server_error");
        json_append_string(out, last->error->err.message, strlen(last->error->err.message));
        buffer_append_text(out, "}}");
    } else if (last) {
        buffer_printf(out,
                      "null,\"incomplete_details\":%s,\"usage\":{\"input_tokens\":%zu,"
                      "\"input_tokens_details\":{\"cached_tokens\":%zu,\"cache_write_tokens\":0},"
                      "\"output_tokens\":%zu,\"output_tokens_details\":{\"reasoning_tokens\":%zu},"
                      "\"total_tokens\":%zu}}",
                      last->finish == FINISHED_LENGTH ? "{\"reason\":\"max_output_tokens\"}"
                                                      : "null",
                      last->n_prompt, last->n_cached, last->n_output, last->n_reasoning,
                      last->n_prompt + last->n_output);
    } else {
        buffer_append_text(out, "null}");
    }
}

static void send_response(struct responding *response, const char *name, const char *status,
                          const struct completion_event *last)
{
    begin_event(response, name);
    buffer_append_text(&response->out, ",\"response\":");
    write_response(response, status, last);
    send_event(response, name);
}

static void report_progress(struct responding *response)
{
    if (!response->is_streaming || clock_now_s() < response->progress_due_s)
        return;
    response->progress_due_s = clock_now_s() + PROGRESS_INTERVAL_S;
    send_response(response, "response.in_progress", "in_progress", NULL);
}

/* The chat's `messages` were the client's `input`. */
static void fail(struct http_exchange *exchange, const struct api_error *error)
{
    struct api_error renamed = *error;
    if (error->param && strcmp(error->param, "messages") == 0)
        renamed.param = "input";
    http_fail(exchange, &renamed);
}

static void conclude(struct responding *response, const struct completion_event *last)
{
    const char *name = last->error                       ? "response.failed"
                       : last->finish == FINISHED_LENGTH ? "response.incomplete"
                                                         : "response.completed";
    const char *status = strchr(name, '.') + 1;
    response->completion = NULL;
    if (!last->error)
        close_items(response, status);
    if (response->is_streaming) {
        send_response(response, name, status, last);
        http_stream_end(response->exchange);
    } else if (last->error) {
        fail(response->exchange, last->error);
    } else {
        write_response(response, status, last);
        http_reply(response->exchange, 200, "application/json", &response->out);
    }
    responding_free(response);
}

static void on_event(void *context, const struct completion_event *event)
{
    struct responding *response = context;
    switch (event->kind) {
    case COMPLETION_ACCEPTED:
        response->is_streaming = response->wants_stream;
        if (response->is_streaming) {
            http_stream_begin(response->exchange);
            send_response(response, "response.created", "in_progress", NULL);
        }
        break;
    case COMPLETION_PROGRESS:
        report_progress(response);
        break;
    case COMPLETION_REASONING:
        if (response->kind == ITEM_CALL)
            close_items(response, "completed");
        extend_item(response, ITEM_REASONING, event->text, event->size);
        break;
    case COMPLETION_CONTENT:
        if (response->kind == ITEM_CALL)
            buffer_append(&response->aside, event->text, event->size);
        else
            extend_item(response, ITEM_MESSAGE, event->text, event->size);
        break;
    case COMPLETION_CALL:
        open_call(response, event);
        break;
    case COMPLETION_ARGUMENTS:
        if (response->kind == ITEM_CALL)
            extend_item(response, ITEM_CALL, event->text, event->size);
        break;
    case COMPLETION_DONE:
    case COMPLETION_FAILED:
        conclude(response, event);
        break;
    case COMPLETION_LOGPROBS:
        break;
    }
}

void responses_create(struct http_exchange *exchange, struct service *service)
{
    struct api_error error = {.status = 503};
    struct responding *response = malloc(sizeof *response);
    if (!response) {
        error_no_memory(&error.err, "a response");
        http_fail(exchange, &error);
        return;
    }
    *response = (struct responding){exchange, .request = http_json_body(exchange, &error),
                                    .model = service_model_name(service), .created = time(NULL)};
    completion_random_id(response->id);
    struct json *chat = NULL;
    if (response->request &&
        field_flag(response->request, "stream", &response->wants_stream, &error))
        chat = responses_translate(response->request, &error);
    if (chat)
        response->completion =
            completion_start(service, COMPLETION_CHAT, chat, on_event, response, &error);
    if (response->completion) {
        http_on_leaving(exchange, responding_free, response);
    } else {
        fail(exchange, &error);
        responding_free(response);
    }
}
