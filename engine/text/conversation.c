#include "engine/text/conversation.h"

#include <stdlib.h>
#include <string.h>

#define MAX_ARGUMENT_VALUES ((size_t)1 << 21)

const char *chat_role_name(enum chat_role role)
{
    static const char *const names[ROLE_OTHER + 1] = {
        [ROLE_SYSTEM] = "system",       [ROLE_DEVELOPER] = "developer", [ROLE_USER] = "user",
        [ROLE_ASSISTANT] = "assistant", [ROLE_TOOL] = "tool",
    };
    return names[role];
}

static bool is_word(const struct json *value, const char *word)
{
    return json_string_size(value) == strlen(word) && strcmp(json_string(value, ""), word) == 0;
}

const struct json *chat_part_text(const struct json *part)
{
    return is_word(json_get(part, "type"), "text") ? json_get(part, "text") : NULL;
}

const struct json *chat_namespace(const struct json *source)
{
    const struct json *space = json_get(source, "namespace");
    return space ? space : json_get(json_get(source, "function"), "namespace");
}

const char *chat_namespace_name(const struct json *space)
{
    return json_string(space, json_string(json_get(space, "name"), ""));
}

static bool require(const struct json *object, const char *key, enum json_kind kind,
                    struct error *err)
{
    static const char *const kinds[] = {
        [JSON_BOOL] = "true or false",
        [JSON_STRING] = "a string",
        [JSON_ARRAY] = "a list",
        [JSON_OBJECT] = "an object",
    };
    return json_kind(json_get(object, key)) == kind ||
           error_set(err, ERROR_INVALID, "'%s' must be %s", key, kinds[kind]);
}

static bool allow(const struct json *object, const char *key, enum json_kind kind,
                  struct error *err)
{
    return !json_get(object, key) || require(object, key, kind, err);
}

static bool allow_objects(const struct json *object, const char *key, struct error *err)
{
    if (!allow(object, key, JSON_ARRAY, err))
        return false;
    const struct json *list = json_get(object, key);
    for (size_t i = 0; i < json_count(list); i++)
        if (json_kind(json_at(list, i)) != JSON_OBJECT)
            return error_set(err, ERROR_INVALID, "%s[%zu] must be an object", key, i);
    return true;
}

/* Tools and calls wrap their details in "function"; transformers also takes them bare. */
static const struct json *function_of(const struct json *object, struct error *err)
{
    const struct json *function = json_get(object, "function");
    function = function ? function : object;
    bool valid =
        allow(object, "function", JSON_OBJECT, err) && require(function, "name", JSON_STRING, err);
    return valid ? function : NULL;
}

/* JSON in a string escapes any limit on the request's own values, so it has one here. A parsed
 * value takes about 100 bytes, and an object ten times that. */
static bool count_values(const struct json *text, size_t *n_values, struct error *err)
{
    const char *bytes = json_string(text, "");
    for (size_t at = 0; at < json_string_size(text); at++)
        *n_values += bytes[at] == ',' ? 1 : bytes[at] == '{' || bytes[at] == '[' ? 8 : 0;
    return *n_values <= MAX_ARGUMENT_VALUES ||
           error_set(err, ERROR_INVALID,
                     "the calls' arguments are over the limit of %zu JSON values; drop older turns",
                     MAX_ARGUMENT_VALUES);
}

static bool read_call(struct chat_call *call, const struct json *source, size_t *n_values,
                      struct error *err)
{
    call->source = source;
    call->function = function_of(source, err);
    if (!call->function)
        return false;
    call->arguments = json_get(call->function, "arguments");
    enum json_kind kind = json_kind(call->arguments);
    if (kind == JSON_OBJECT)
        return true;
    if (kind != JSON_STRING && kind != JSON_NULL)
        return error_set(err, ERROR_INVALID, "'arguments' must be an object, or a string of JSON");
    if (!count_values(call->arguments, n_values, err))
        return false;
    size_t size = json_string_size(call->arguments);
    call->parsed = json_parse(size ? json_string(call->arguments, "") : "{}", size ? size : 2,
                              "'arguments'", err);
    if (json_kind(call->parsed) == JSON_OBJECT)
        call->arguments = call->parsed;
    /* A model may have written broken JSON, and the client sends it back as it was. */
    return call->parsed || err->kind != ERROR_NO_MEMORY;
}

static bool check_content(const struct json *source, struct error *err)
{
    const struct json *content = json_get(source, "content");
    if (!content || json_kind(content) == JSON_STRING)
        return true;
    if (json_kind(content) != JSON_ARRAY)
        return error_set(err, ERROR_INVALID, "'content' must be a string, a list of parts or null");
    for (size_t i = 0; i < json_count(content); i++) {
        const struct json *part = json_at(content, i);
        if (!require(part, "type", JSON_STRING, err) ||
            (is_word(json_get(part, "type"), "text") && !require(part, "text", JSON_STRING, err)))
            return error_context(err, "content[%zu]", i);
    }
    return true;
}

static bool read_message(struct chat_message *message, const struct json *source, size_t *n_values,
                         struct error *err)
{
    if (!require(source, "role", JSON_STRING, err) || !check_content(source, err) ||
        !allow(source, "reasoning_content", JSON_STRING, err) ||
        !allow_objects(source, "tool_calls", err) || !allow_objects(source, "tools", err))
        return false;
    message->source = source;
    while (message->role < ROLE_OTHER &&
           !is_word(json_get(source, "role"), chat_role_name(message->role)))
        message->role++;
    message->content = json_get(source, "content");
    if (!json_has(source, "content") && message->role < ROLE_OTHER &&
        message->role != ROLE_ASSISTANT && !json_get(source, "tools"))
        return error_set(err, ERROR_INVALID, "'content' is missing");
    message->reasoning = json_get(source, "reasoning_content");
    if (!message->reasoning && json_kind(json_get(source, "reasoning")) == JSON_STRING)
        message->reasoning = json_get(source, "reasoning");

    const struct json *calls = json_get(source, "tool_calls");
    if (json_count(calls) == 0)
        return true;
    message->calls = calloc(json_count(calls), sizeof *message->calls);
    if (!message->calls)
        return error_no_memory(err, "tool calls");
    message->n_calls = json_count(calls);
    for (size_t i = 0; i < message->n_calls; i++)
        if (!read_call(&message->calls[i], json_at(calls, i), n_values, err))
            return error_context(err, "tool_calls[%zu]", i);
    return true;
}

bool conversation_read(struct conversation *conversation, const struct json *request,
                       struct error *err)
{
    *conversation = (struct conversation){
        .request = request,
        .tools = json_get(request, "tools"),
        .documents = json_get(request, "documents"),
        .reasoning_effort = json_get(request, "reasoning_effort"),
        .options = json_get(request, "chat_template_kwargs"),
        .add_generation_prompt = json_flag(json_get(request, "add_generation_prompt"), true),
    };
    const struct json *messages = json_get(request, "messages");
    if (json_kind(messages) != JSON_ARRAY || json_count(messages) == 0)
        return error_set(err, ERROR_INVALID,
                         "the request needs 'messages', a list of one or more such as "
                         "{\"role\": \"user\", \"content\": \"Hello\"}");
    if (!allow_objects(request, "messages", err) || !allow_objects(request, "tools", err) ||
        !allow_objects(request, "documents", err) ||
        (json_kind(conversation->reasoning_effort) != JSON_INT &&
         !allow(request, "reasoning_effort", JSON_STRING, err)) ||
        !allow(request, "chat_template_kwargs", JSON_OBJECT, err) ||
        !allow(request, "add_generation_prompt", JSON_BOOL, err))
        return false;
    for (size_t i = 0; i < json_count(conversation->tools); i++)
        if (!function_of(json_at(conversation->tools, i), err))
            return error_context(err, "tools[%zu]", i);

    conversation->messages = calloc(json_count(messages), sizeof *conversation->messages);
    if (!conversation->messages)
        return error_no_memory(err, "the conversation");
    conversation->n_messages = json_count(messages);
    size_t n_values = 0;
    for (size_t i = 0; i < conversation->n_messages; i++)
        if (!read_message(&conversation->messages[i], json_at(messages, i), &n_values, err))
            return error_context(err, "messages[%zu]", i);
    return true;
}

void conversation_free(struct conversation *conversation)
{
    for (size_t i = 0; i < conversation->n_messages; i++) {
        struct chat_message *message = &conversation->messages[i];
        for (size_t k = 0; k < message->n_calls; k++)
            json_free(message->calls[k].parsed);
        free(message->calls);
    }
    free(conversation->messages);
    *conversation = (struct conversation){0};
}
