#include "coordinator/api/responses.h"

#include "coordinator/api/translating.h"
#include "engine/base/common.h"

/* The assistant's items in a row make one message. */
struct translation {
    struct buffer messages; /* the elements of a list */
    struct content content;
    struct buffer reasoning, calls;
    bool is_in_turn;
    struct api_error *error;
};

static bool add_image(struct content *content, const struct json *part, struct api_error *error)
{
    if (json_kind(json_get(part, "image_url")) != JSON_STRING)
        return field_unsupported(error, "input",
                                 "an image needs a data: URL as its 'image_url'; the server stores "
                                 "no files for a 'file_id' to name");
    struct buffer url = {0};
    append_text_of(&url, json_get(part, "image_url"));
    add_image_url(content, &url);
    return true;
}

static bool add_part(struct content *content, const struct json *part, struct api_error *error)
{
    if (has_type(part, "input_image"))
        return add_image(content, part, error);
    const struct json *string = json_get(part, has_type(part, "refusal") ? "refusal" : "text");
    add_string(content, string);
    return json_kind(string) == JSON_STRING ||
           field_unsupported(error, "input",
                             "the type '%.40s' has no 'text'; send text, or for a model that sees, "
                             "an input_image with a data: URL",
                             json_string(json_get(part, "type"), ""));
}

static bool gather(struct content *content, const struct json *parts, struct api_error *error)
{
    if (json_kind(parts) != JSON_STRING && json_kind(parts) != JSON_ARRAY)
        return field_refuse(error, "input", "the content must be a string or a list of parts");
    add_string(content, parts);
    for (size_t i = 0; i < json_count(parts); i++)
        if (!add_part(content, json_at(parts, i), error))
            return error_context(&error->err, "part %zu", i);
    return true;
}

static bool gather_reasoning(struct buffer *reasoning, const struct json *parts,
                             struct api_error *error)
{
    struct content content = {.text = *reasoning};
    bool ok = gather(&content, parts, error) &&
              (!content.has_image || field_refuse(error, "input", "reasoning cannot have images"));
    *reasoning = content.text;
    buffer_free(&content.parts);
    return ok;
}

static void end_turn(struct translation *translation)
{
    struct buffer *messages = &translation->messages;
    if (!translation->is_in_turn)
        return;
    translation->is_in_turn = false;
    begin_message(messages, "assistant", &translation->content);
    end_message(messages, &translation->reasoning, &translation->calls);
}

/* Of any role but the assistant. */
static bool add_message(struct translation *translation, const char *role,
                        const struct json *content, const struct json *call_id)
{
    struct buffer *messages = &translation->messages;
    end_turn(translation);
    bool ok = gather(&translation->content, content, translation->error);
    begin_message(messages, role, &translation->content);
    append_member(messages, "tool_call_id", call_id);
    buffer_append_text(messages, "}");
    return ok;
}

/* Leaves the function's object open. `space` may be NULL. */
static void begin_function(struct buffer *out, const struct json *space, const struct json *source)
{
    struct buffer name = {0};
    append_text_of(&name, space);
    buffer_append_text(&name, space ? NAMESPACE_JOINT : "");
    append_text_of(&name, json_get(source, "name"));
    buffer_append_text(out, "\"type\":\"function\",\"function\":{\"name\":");
    pour_string(out, &name);
}

static bool add_call(struct buffer *calls, const struct json *item, struct api_error *error)
{
    begin_element(calls, "{");
    begin_function(calls, json_get(item, "namespace"), item);
    append_member(calls, "arguments", json_get(item, "arguments"));
    buffer_append_text(calls, "}");
    append_member(calls, "id", json_get(item, "call_id"));
    buffer_append_text(calls, "}");
    return need(item, "call_id", JSON_STRING, error) && need(item, "name", JSON_STRING, error);
}

static bool add_item(struct translation *translation, const struct json *item)
{
    struct api_error *error = translation->error;
    const struct json *content = json_get(item, "content");
    const char *role = json_string(json_get(item, "role"), NULL);
    if (has_type(item, "function_call_output"))
        return need(item, "call_id", JSON_STRING, error) &&
               add_message(translation, "tool", json_get(item, "output"),
                           json_get(item, "call_id"));
    bool is_message = role && (!json_get(item, "type") || has_type(item, "message"));
    if (is_message && strcmp(role, "assistant") != 0)
        return add_message(translation, role, content, NULL);
    translation->is_in_turn = true;
    if (is_message)
        return gather(&translation->content, content, error);
    if (has_type(item, "function_call"))
        return add_call(&translation->calls, item, error);
    if (has_type(item, "reasoning"))
        return !content || gather_reasoning(&translation->reasoning, content, error);
    return field_unsupported(error, "input",
                             "an item must be a message with a 'role', reasoning, a function_call "
                             "or a function_call_output; this one has the type '%.40s'",
                             json_string(json_get(item, "type"), ""));
}

static bool write_messages(struct buffer *out, const struct json *request, struct api_error *error)
{
    const struct json *input = json_get(request, "input");
    const struct json *instructions = json_get(request, "instructions");
    if (json_kind(input) != JSON_STRING && !json_at(input, 0))
        return field_refuse(error, "input", "'input' must be a string or a list of items");
    struct translation translation = {.error = error};
    bool ok = field_is(request, "instructions", JSON_STRING, error) &&
              (json_string_size(instructions) == 0 ||
               add_message(&translation, "system", instructions, NULL)) &&
              (json_kind(input) != JSON_STRING || add_message(&translation, "user", input, NULL));
    for (size_t i = 0; ok && i < json_count(input); i++)
        ok = add_item(&translation, json_at(input, i)) ||
             error_context(&error->err, "input[%zu]", i);
    end_turn(&translation);
    buffer_append_text(out, "\"messages\":[");
    pour(out, &translation.messages);
    buffer_append_text(out, "]");
    return ok;
}

/* Tools that OpenAI would run itself are left out, since Codex offers its web search unasked. */
static void add_tools(struct buffer *elements, const struct json *tools, const struct json *space)
{
    for (size_t i = 0; i < json_count(tools); i++) {
        const struct json *tool = json_at(tools, i);
        if (has_type(tool, "namespace") && json_get(tool, "name") && !space)
            add_tools(elements, json_get(tool, "tools"), json_get(tool, "name"));
        if (!has_type(tool, "function"))
            continue;
        begin_element(elements, "{");
        begin_function(elements, space, tool);
        append_member(elements, "description", json_get(tool, "description"));
        append_member(elements, "parameters", json_get(tool, "parameters"));
        append_member(elements, "strict", json_get(tool, "strict"));
        buffer_append_text(elements, "}}");
    }
}

static void write_tools(struct buffer *out, const struct json *request)
{
    struct buffer elements = {0};
    add_tools(&elements, json_get(request, "tools"), NULL);
    if (elements.size || elements.failed) {
        buffer_append_text(out, ",\"tools\":[");
        pour(out, &elements);
        buffer_append_text(out, "]");
    }
    const struct json *choice = json_get(request, "tool_choice");
    if (has_type(choice, "function")) {
        buffer_append_text(out, ",\"tool_choice\":{");
        begin_function(out, json_get(choice, "namespace"), choice);
        buffer_append_text(out, "}}");
    } else {
        append_member(out, "tool_choice", choice);
    }
}

static void write_format(struct buffer *out, const struct json *format)
{
    if (!has_type(format, "json_schema")) {
        append_member(out, "response_format", format);
        return;
    }
    buffer_append_text(out, ",\"response_format\":{\"type\":\"json_schema\"");
    append_member(out, "json_schema", format);
    buffer_append_text(out, "}");
}

static bool check_stateless(const struct json *request, struct api_error *error)
{
    static const char *const stored[] = {"previous_response_id", "conversation", "prompt"};
    for (size_t i = 0; i < COUNT_OF(stored); i++)
        if (json_get(request, stored[i]))
            return field_unsupported(error, stored[i],
                                     "the server stores nothing for '%s' to name; send the whole "
                                     "conversation as 'input', and what is cached will be reused",
                                     stored[i]);
    return !json_flag(json_get(request, "background"), false) ||
           field_unsupported(error, "background", "'background' is not supported; use 'stream'");
}

struct json *responses_translate(const struct json *request, struct api_error *error)
{
    /* These mean the same in both APIs, and are checked there. */
    static const char *const shared[] = {"model",
                                         "temperature",
                                         "top_p",
                                         "top_k",
                                         "min_p",
                                         "seed",
                                         "parallel_tool_calls",
                                         "chat_template_kwargs"};
    struct buffer out = {0};
    int64_t max_tokens;
    buffer_append_text(&out, "{");
    bool ok = check_stateless(request, error) && field_is(request, "tools", JSON_ARRAY, error) &&
              field_is(request, "text", JSON_OBJECT, error) &&
              field_is(request, "reasoning", JSON_OBJECT, error) &&
              field_integer(request, "max_output_tokens", 1, INT64_MAX, &max_tokens, error) &&
              write_messages(&out, request, error);
    write_tools(&out, request);
    write_format(&out, json_get(json_get(request, "text"), "format"));
    for (size_t i = 0; i < COUNT_OF(shared); i++)
        append_member(&out, shared[i], json_get(request, shared[i]));
    append_member(&out, "max_tokens", json_get(request, "max_output_tokens"));
    append_member(&out, "reasoning_effort", json_get(json_get(request, "reasoning"), "effort"));
    buffer_append_text(&out, "}");
    return end_translation(&out, ok, error);
}
