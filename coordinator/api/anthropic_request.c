#include "coordinator/api/anthropic_request.h"

#include "coordinator/api/translating.h"
#include "engine/base/common.h"

/* Claude Code opens its system prompt with this line, and changes it in every request. Left in, it
 * would keep the whole conversation from ever being found in the prefix cache. */
#define BILLING_LINE "x-anthropic-billing-header:"

/* Messages in a row that have one role, which make one turn. */
struct turn {
    const char *role;
    struct content content;
    struct buffer reasoning, calls;
    bool has_results;
};

struct translation {
    struct buffer messages; /* the elements of a list */
    struct turn turn;
    struct api_error *error;
};

static bool add_image(struct content *content, const struct json *source, struct api_error *error)
{
    bool is_url = has_type(source, "url");
    if (!is_url && !has_type(source, "base64"))
        return field_unsupported(error, "messages",
                                 "an image's 'source' must be base64: the server stores no files, "
                                 "and fetches nothing");
    if (!need(source, is_url ? "url" : "data", JSON_STRING, error) ||
        (!is_url && !need(source, "media_type", JSON_STRING, error)))
        return false;
    struct buffer url = {0};
    if (!is_url)
        buffer_printf(&url, "data:%s;base64,", json_string(json_get(source, "media_type"), ""));
    append_text_of(&url, json_get(source, is_url ? "url" : "data"));
    add_image_url(content, &url);
    return true;
}

static bool add_blocks(struct content *content, const struct json *blocks, struct api_error *error);

static bool add_document(struct content *content, const struct json *block, struct api_error *error)
{
    const struct json *source = json_get(block, "source");
    if (!has_type(source, "text") && !has_type(source, "content"))
        return field_unsupported(error, "messages",
                                 "only documents of text can be read; extract this one's text");
    add_string(content, json_get(block, "title"));
    add_string(content, json_get(block, "context"));
    return add_blocks(content, json_get(source, has_type(source, "text") ? "data" : "content"),
                      error);
}

/* A block of any type that may stand both in a message and in a tool's result. */
static bool add_block(struct content *content, const struct json *block, struct api_error *error)
{
    if (!need(block, "type", JSON_STRING, error))
        return false;
    if (has_type(block, "text") || has_type(block, "tool_reference")) {
        const char *key = has_type(block, "text") ? "text" : "tool_name";
        add_string(content, json_get(block, key));
        return need(block, key, JSON_STRING, error);
    }
    if (has_type(block, "image"))
        return add_image(content, json_get(block, "source"), error);
    if (has_type(block, "document"))
        return add_document(content, block, error);
    if (has_type(block, "search_result")) {
        add_string(content, json_get(block, "title"));
        add_string(content, json_get(block, "source"));
        return add_blocks(content, json_get(block, "content"), error);
    }
    return field_unsupported(error, "messages", "a block of the type '%.40s' cannot be used here",
                             json_string(json_get(block, "type"), ""));
}

static bool check_blocks(const struct json *blocks, struct api_error *error)
{
    return json_kind(blocks) == JSON_STRING || json_kind(blocks) == JSON_ARRAY ||
           field_refuse(error, "messages", "the content must be a string or a list of blocks");
}

static bool add_blocks(struct content *content, const struct json *blocks, struct api_error *error)
{
    add_string(content, blocks);
    for (size_t i = 0; json_kind(blocks) == JSON_ARRAY && i < json_count(blocks); i++)
        if (!add_block(content, json_at(blocks, i), error))
            return error_context(&error->err, "content[%zu]", i);
    return check_blocks(blocks, error);
}

/* Results go out at once, and so come straight after their calls, before the user's own words. */
static bool add_result(struct translation *translation, const struct json *block)
{
    struct api_error *error = translation->error;
    const struct json *blocks = json_get(block, "content");
    struct content content = {0};
    /* Chat formats have no such flag, so the model must read it in the text. */
    if (json_flag(json_get(block, "is_error"), false))
        add_text(&content, "Error:", strlen("Error:"));
    bool ok = need(block, "tool_use_id", JSON_STRING, error) &&
              (!blocks || add_blocks(&content, blocks, error));
    begin_message(&translation->messages, "tool", &content);
    append_member(&translation->messages, "tool_call_id", json_get(block, "tool_use_id"));
    buffer_append_text(&translation->messages, "}");
    translation->turn.has_results = true;
    return ok;
}

static bool add_call(struct buffer *calls, const struct json *block, struct api_error *error)
{
    if (!need(block, "id", JSON_STRING, error) || !need(block, "name", JSON_STRING, error) ||
        !need(block, "input", JSON_OBJECT, error))
        return false;
    begin_element(calls, "{\"type\":\"function\"");
    append_member(calls, "id", json_get(block, "id"));
    buffer_append_text(calls, ",\"function\":{\"name\":");
    json_append_value(calls, json_get(block, "name"));
    append_member(calls, "arguments", json_get(block, "input"));
    buffer_append_text(calls, "}}");
    return true;
}

static bool add_to_turn(struct translation *translation, const struct json *block)
{
    struct turn *turn = &translation->turn;
    struct api_error *error = translation->error;
    if (strcmp(turn->role, "user") == 0 && has_type(block, "tool_result"))
        return add_result(translation, block);
    if (strcmp(turn->role, "assistant") != 0)
        return add_block(&turn->content, block, error);
    if (has_type(block, "tool_use"))
        return add_call(&turn->calls, block, error);
    if (has_type(block, "thinking")) {
        append_text_of(&turn->reasoning, json_get(block, "thinking"));
        return need(block, "thinking", JSON_STRING, error);
    }
    return has_type(block, "redacted_thinking") || add_block(&turn->content, block, error);
}

static void end_turn(struct translation *translation)
{
    struct turn *turn = &translation->turn;
    struct buffer *messages = &translation->messages;
    bool is_empty = turn->content.parts.size == 0 && !turn->content.parts.failed;
    if (turn->role && !(turn->has_results && is_empty)) {
        begin_message(messages, turn->role, &turn->content);
        end_message(messages, &turn->reasoning, &turn->calls);
    }
    buffer_free(&turn->content.text);
    buffer_free(&turn->reasoning);
    *turn = (struct turn){0};
}

static bool add_message(struct translation *translation, const struct json *message)
{
    static const char *const roles[] = {"user", "assistant", "system"};
    const char *role = NULL;
    for (size_t i = 0; i < COUNT_OF(roles); i++)
        if (strcmp(json_string(json_get(message, "role"), ""), roles[i]) == 0)
            role = roles[i];
    if (!role)
        return field_refuse(translation->error, "messages",
                            "'role' must be user, assistant or system");
    if (role != translation->turn.role)
        end_turn(translation);
    translation->turn.role = role;
    const struct json *blocks = json_get(message, "content");
    add_string(&translation->turn.content, blocks);
    for (size_t i = 0; json_kind(blocks) == JSON_ARRAY && i < json_count(blocks); i++)
        if (!add_to_turn(translation, json_at(blocks, i)))
            return error_context(&translation->error->err, "content[%zu]", i);
    return check_blocks(blocks, translation->error);
}

static bool add_system(struct translation *translation, const struct json *system)
{
    struct content *content = &translation->turn.content;
    bool is_list = json_kind(system) == JSON_ARRAY;
    for (size_t i = 0; i < (is_list ? json_count(system) : system != NULL); i++) {
        const struct json *string = is_list ? json_get(json_at(system, i), "text") : system;
        const char *text = json_string(string, NULL);
        if (!text)
            return field_refuse(translation->error, "system",
                                "'system' must be a string or a list of text blocks");
        size_t skipped = 0;
        if (strncmp(text, BILLING_LINE, strlen(BILLING_LINE)) == 0) {
            skipped = strcspn(text, "\n");
            skipped += strspn(text + skipped, "\n");
        }
        add_text(content, text + skipped, json_string_size(string) - skipped);
        if (json_string_size(string) > skipped)
            translation->turn.role = "system";
    }
    return true;
}

static bool write_messages(struct buffer *out, const struct json *request, struct api_error *error)
{
    struct translation translation = {.error = error};
    const struct json *messages = json_get(request, "messages");
    bool ok = need(request, "messages", JSON_ARRAY, error) &&
              (json_count(messages) > 0 ||
               field_refuse(error, "messages", "'messages' needs at least one message")) &&
              add_system(&translation, json_get(request, "system"));
    for (size_t i = 0; ok && i < json_count(messages); i++)
        ok = add_message(&translation, json_at(messages, i)) ||
             error_context(&error->err, "messages[%zu]", i);
    const char *role = translation.turn.role;
    bool continues = role && strcmp(role, "assistant") == 0;
    /* To go on from nothing is to begin an answer. */
    if (continues && !translation.turn.content.parts.size && !translation.turn.calls.size) {
        continues = false;
        translation.turn.role = NULL;
    }
    end_turn(&translation);
    buffer_append_text(out, "\"messages\":[");
    pour(out, &translation.messages);
    buffer_append_text(out, continues ? "],\"continue_final_message\":true" : "]");
    return ok;
}

static bool write_tool(struct buffer *out, const struct json *tool, struct api_error *error)
{
    if (json_get(tool, "type") && !has_type(tool, "custom"))
        return field_unsupported(error, "tools",
                                 "Anthropic's own tools, such as '%.40s', are not offered; give "
                                 "each tool a 'name' and an 'input_schema'",
                                 json_string(json_get(tool, "type"), ""));
    if (!need(tool, "name", JSON_STRING, error) || !need(tool, "input_schema", JSON_OBJECT, error))
        return false;
    buffer_append_text(out, "{\"type\":\"function\",\"function\":{\"name\":");
    json_append_value(out, json_get(tool, "name"));
    append_member(out, "description", json_get(tool, "description"));
    append_member(out, "parameters", json_get(tool, "input_schema"));
    append_member(out, "strict", json_get(tool, "strict"));
    buffer_append_text(out, "}}");
    return true;
}

static bool write_tools(struct buffer *out, const struct json *request, struct api_error *error)
{
    const struct json *tools = json_get(request, "tools");
    if (!field_is(request, "tools", JSON_ARRAY, error))
        return false;
    for (size_t i = 0; i < json_count(tools); i++) {
        buffer_append_text(out, i == 0 ? ",\"tools\":[" : ",");
        if (!write_tool(out, json_at(tools, i), error))
            return error_context(&error->err, "tools[%zu]", i);
    }
    buffer_append_text(out, json_count(tools) ? "]" : "");
    return true;
}

static bool write_tool_choice(struct buffer *out, const struct json *choice,
                              struct api_error *error)
{
    if (!choice)
        return true;
    if (json_flag(json_get(choice, "disable_parallel_tool_use"), false))
        buffer_append_text(out, ",\"parallel_tool_calls\":false");
    if (has_type(choice, "tool") && json_kind(json_get(choice, "name")) == JSON_STRING) {
        buffer_append_text(out, ",\"tool_choice\":{\"type\":\"function\",\"function\":{\"name\":");
        json_append_value(out, json_get(choice, "name"));
        buffer_append_text(out, "}}");
    } else if (has_type(choice, "any")) {
        buffer_append_text(out, ",\"tool_choice\":\"required\"");
    } else if (has_type(choice, "auto") || has_type(choice, "none")) {
        append_member(out, "tool_choice", json_get(choice, "type"));
    } else {
        return field_refuse(error, "tool_choice",
                            "'tool_choice' must have the 'type' auto, any, none, or tool with a "
                            "'name'");
    }
    return true;
}

static bool write_thinking(struct buffer *out, const struct json *request, struct api_error *error)
{
    const struct json *thinking = json_get(request, "thinking");
    if (thinking && !json_string(json_get(thinking, "type"), NULL))
        return field_refuse(error, "thinking",
                            "'thinking' must have a 'type', such as enabled, adaptive or disabled");
    /* Off unless it is asked for, since clients that do not ask take the first block for text. */
    bool thinks = thinking && !has_type(thinking, "disabled");
    buffer_printf(out, ",\"chat_template_kwargs\":{\"enable_thinking\":%s}",
                  thinks ? "true" : "false");
    /* The models know three levels, and the API has five. */
    static const char *const efforts[][2] = {
        {"low", "low"}, {"medium", "high"}, {"high", "high"}, {"xhigh", "max"}, {"max", "max"},
    };
    const struct json *effort = json_get(json_get(request, "output_config"), "effort");
    for (size_t i = 0; i < COUNT_OF(efforts); i++) {
        if (strcmp(json_string(effort, ""), efforts[i][0]) != 0)
            continue;
        if (thinks)
            buffer_printf(out, ",\"reasoning_effort\":\"%s\"", efforts[i][1]);
        return true;
    }
    return !effort ||
           field_refuse(error, "output_config.effort",
                        "'output_config.effort' must be low, medium, high, xhigh or max");
}

static bool write_format(struct buffer *out, const struct json *request, struct api_error *error)
{
    const struct json *format = json_get(json_get(request, "output_config"), "format");
    format = format ? format : json_get(request, "output_format"); /* its earlier place */
    if (!format)
        return true;
    if (!has_type(format, "json_schema") || json_kind(json_get(format, "schema")) != JSON_OBJECT)
        return field_refuse(error, "output_config.format",
                            "'output_config.format' needs the 'type' json_schema and a 'schema'");
    buffer_append_text(out, ",\"response_format\":{\"type\":\"json_schema\",\"json_schema\":"
                            "{\"name\":\"answer\"");
    append_member(out, "schema", json_get(format, "schema"));
    buffer_append_text(out, "}}");
    return true;
}

struct json *anthropic_translate(const struct json *request, struct api_error *error)
{
    /* These mean the same in both APIs, and are checked there. */
    static const char *const shared[] = {"model", "max_tokens", "temperature",
                                         "top_p", "top_k",      "seed"};
    struct buffer out = {0};
    buffer_append_text(&out, "{");
    bool ok = field_is(request, "stop_sequences", JSON_ARRAY, error) &&
              field_is(request, "output_config", JSON_OBJECT, error) &&
              write_messages(&out, request, error) && write_tools(&out, request, error) &&
              write_tool_choice(&out, json_get(request, "tool_choice"), error) &&
              write_thinking(&out, request, error) && write_format(&out, request, error);
    for (size_t i = 0; i < COUNT_OF(shared); i++)
        append_member(&out, shared[i], json_get(request, shared[i]));
    append_member(&out, "stop", json_get(request, "stop_sequences"));
    buffer_append_text(&out, "}");
    return end_translation(&out, ok, error);
}
