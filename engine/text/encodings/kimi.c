/* Kimi K3's chat format, XTML: nested elements whose brackets are control tokens. The vendor
 * tokenizes each name, attribute piece and content part alone, so the prompt is cut there. */
#include "engine/text/encodings/writer.h"

#define RAW_JSON                                                                                   \
    "Your response must be raw JSON data without markdown code blocks (```json) or any "           \
    "additional formatting."

static void put_segment(struct writer *writer, const char *text)
{
    prompt_cut(writer->out);
    put_markup(writer, text);
    prompt_cut(writer->out);
}

static void start_tag(struct writer *writer, const char *name)
{
    put_segment(writer, "<|open|>");
    put_segment(writer, name);
}

static void put_attribute(struct writer *writer, const char *key, struct value text)
{
    put_markup(writer, " ");
    put_markup(writer, key);
    put_segment(writer, "=\"");
    for (size_t at = 0; at < text.size; at++) {
        const char *entity = text.data[at] == '&'   ? "&amp;"
                             : text.data[at] == '"' ? "&quot;"
                                                    : NULL;
        put_literal(writer, entity ? str_of(entity) : str_cut(text, at, at + 1));
    }
    put_segment(writer, "\"");
}

static void put_index(struct writer *writer, size_t index)
{
    put_attribute(writer, "index", print_str(writer->vm, value_int((int64_t)index + 1)));
}

static void end_tag(struct writer *writer)
{
    put_segment(writer, "<|sep|>");
}

static void open_element(struct writer *writer, const char *name)
{
    start_tag(writer, name);
    end_tag(writer);
}

static void close_element(struct writer *writer, const char *name)
{
    put_segment(writer, "<|close|>");
    put_segment(writer, name);
    end_tag(writer);
}

/* `key` names a second attribute, which is left out if its text is empty. */
static void open_message(struct writer *writer, const char *role, const char *key,
                         struct value text)
{
    start_tag(writer, "message");
    put_attribute(writer, "role", str_of(role));
    if (text.size > 0)
        put_attribute(writer, key, text);
    end_tag(writer);
}

static void close_message(struct writer *writer)
{
    close_element(writer, "message");
    put_segment(writer, "<|end_of_msg|>");
}

/* A system message in the format's own words, which may end with a block of JSON. */
static void put_notice(struct writer *writer, const char *type, const char *words,
                       const struct json *block)
{
    open_message(writer, "system", "type", str_of(type));
    put_markup(writer, words);
    if (block) {
        put_markup(writer, "\n```json\n");
        put_json(writer, block,
                 (struct json_style){.sort_keys = true,
                                     .item_separator = str_of(","),
                                     .key_separator = str_of(":")});
        put_markup(writer, "\n```");
    }
    close_message(writer);
}

/* As in the vendor's tokenizer, the default is max, and a null thinking_effort says nothing. */
static void put_effort(struct writer *writer)
{
    const char *key =
        writer_setter(writer, "thinking_effort") ? "thinking_effort" : "reasoning_effort";
    const struct json *given = writer_option(writer, key);
    if (!given && writer_setter(writer, "thinking_effort"))
        return;
    struct value effort = given ? text_of(given) : str_of("max");
    if (!str_is(effort, "low") && !str_is(effort, "high") && !str_is(effort, "max"))
        vm_fail(writer->vm, "'%s' must be low, high or max", key);
    open_message(writer, "system", "type", str_of("thinking-effort"));
    put_markup(writer,
               "`thinking_effort` guides on how much to think in your thinking channel (not "
               "including the response channel), supported values include `low`, `medium`, "
               "`high`, and `max`.\nNow the system is invoked with `thinking_effort=");
    put_literal(writer, effort);
    put_markup(writer, "`.");
    close_message(writer);
}

static void put_content(struct writer *writer, const struct chat_message *message)
{
    put_literal(writer, text_of(message->content));
    for (size_t i = 0; i < json_count(message->content); i++) {
        const struct json *text = chat_part_text(json_at(message->content, i));
        if (!text)
            writer_refuse_part(writer, message, i);
        put_literal(writer, text_of(text));
        prompt_cut(writer->out);
    }
}

static bool is_blank(struct writer *writer, const struct json *string)
{
    return str_strip(writer->vm, value_from_json(writer->vm, string), ABSENT, STR_LEFT).size == 0;
}

static void put_call(struct writer *writer, const struct chat_call *call, size_t index)
{
    static const char *const types[] = {
        [JSON_NULL] = "null",     [JSON_BOOL] = "boolean",  [JSON_INT] = "number",
        [JSON_FLOAT] = "number",  [JSON_STRING] = "string", [JSON_ARRAY] = "array",
        [JSON_OBJECT] = "object",
    };
    start_tag(writer, "call");
    put_attribute(writer, "tool", text_of(json_get(call->function, "name")));
    put_index(writer, index);
    end_tag(writer);
    if (json_kind(call->arguments) == JSON_STRING && !is_blank(writer, call->arguments)) {
        start_tag(writer, "json");
        put_attribute(writer, "type", str_of("object"));
        end_tag(writer);
        put_literal(writer, text_of(call->arguments));
        close_element(writer, "json");
    }
    for (struct json_member m = {0}; json_next(call->arguments, &m);) {
        start_tag(writer, "argument");
        put_attribute(writer, "key", str_of(m.key));
        put_attribute(writer, "type", str_of(types[json_kind(m.value)]));
        end_tag(writer);
        put_argument(writer, m.value);
        close_element(writer, "argument");
    }
    close_element(writer, "call");
}

static void put_assistant(struct writer *writer, const struct chat_message *message, bool thinks)
{
    open_message(writer, "assistant", "name", text_of(json_get(message->source, "name")));
    if (thinks) {
        open_element(writer, "think");
        if (message->reasoning && !is_blank(writer, message->reasoning))
            put_literal(writer, text_of(message->reasoning));
        close_element(writer, "think");
    }
    open_element(writer, "response");
    put_content(writer, message);
    close_element(writer, "response");
    if (message->n_calls > 0) {
        open_element(writer, "tools");
        for (size_t i = 0; i < message->n_calls; i++)
            put_call(writer, &message->calls[i], i);
        close_element(writer, "tools");
    }
    close_message(writer);
}

static void put_user_or_system(struct writer *writer, const struct chat_message *message)
{
    const struct json *tools = json_get(message->source, "tools");
    if (message->role != ROLE_USER && json_count(tools) > 0) {
        put_notice(writer, "tool-declare",
                   "## New Tools Available\nThe system dynamically extends the toolset via "
                   "lazy-loading.\nYou have access to all existing and extended tools.\nHere are "
                   "the specs for the extended tools.\n",
                   tools);
        if (json_string_size(message->content) + json_count(message->content) == 0)
            return;
    }
    open_message(writer, message->role == ROLE_USER ? "user" : "system", "name",
                 text_of(json_get(message->source, "name")));
    put_content(writer, message);
    close_message(writer);
}

/* The last assistant turn, and how many results have followed it. */
struct exchange {
    const struct chat_message *caller;
    size_t n_results;
};

static const struct json *tool_name(struct writer *writer, const struct exchange *exchange,
                                    const struct chat_message *result)
{
    static const char *const keys[] = {"tool", "name"};
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        if (json_kind(json_get(result->source, keys[i])) == JSON_STRING)
            return json_get(result->source, keys[i]);
    if (!exchange->caller || exchange->n_results >= exchange->caller->n_calls)
        vm_fail(writer->vm, "messages[%td]: this result follows no call; give it its tool's 'name'",
                result - writer->conversation->messages);
    return json_get(exchange->caller->calls[exchange->n_results].function, "name");
}

/* Writes the run of results that begins at `start`, and returns its end. */
static size_t put_results(struct writer *writer, struct exchange *exchange, size_t start)
{
    const struct chat_message *messages = writer->conversation->messages;
    size_t end = start;
    bool matched = true;
    for (; end < writer->conversation->n_messages && messages[end].role == ROLE_TOOL; end++)
        matched = matched && writer_call_of(writer, exchange->caller, &messages[end]);
    struct value order = writer_sort_results(writer, matched ? exchange->caller : NULL, start, end);
    for (size_t i = 0; i < order.size; i++, exchange->n_results++) {
        const struct chat_message *result = &messages[order.items[i].integer];
        const struct chat_call *call =
            matched ? writer_call_of(writer, exchange->caller, result) : NULL;
        start_tag(writer, "message");
        put_attribute(writer, "role", str_of("tool"));
        put_attribute(
            writer, "tool",
            text_of(call ? json_get(call->function, "name") : tool_name(writer, exchange, result)));
        put_index(writer, exchange->n_results);
        end_tag(writer);
        put_content(writer, result);
        close_message(writer);
    }
    return end;
}

static void put_demands(struct writer *writer)
{
    struct value choice = text_of(writer_option(writer, "tool_choice"));
    if (str_is(choice, "required"))
        put_notice(writer, "tool-choice",
                   "The system is invoked with `tool_choice=required`.\n"
                   "You MUST call tools in the next message.",
                   NULL);
    if (str_is(choice, "none"))
        put_notice(writer, "tool-choice",
                   "The system is invoked with `tool_choice=none`.\n"
                   "You MUST NOT call any tools in the next message.",
                   NULL);
    if (str_is(text_of(json_get(writer_option(writer, "response_format"), "type")), "json_object"))
        put_notice(writer, "response-format",
                   "The system is invoked with `response_format=json_object`.\n" RAW_JSON, NULL);
    const struct json *schema = writer_schema(writer);
    if (schema)
        put_notice(writer, "response-format",
                   "The system is invoked with `response_format=json_schema`.\n" RAW_JSON
                   "\nThe JSON data must match the following schema:",
                   schema);
}

void write_kimi_k3(struct writer *writer)
{
    const struct conversation *conversation = writer->conversation;
    bool thinks = writer_thinks(writer);
    if (json_count(conversation->tools) > 0)
        put_notice(writer, "tool-declare",
                   "# Tools\nHere are the available tools, described in JSONSchema.\n",
                   conversation->tools);
    if (thinks)
        put_effort(writer);
    struct exchange exchange = {0};
    for (size_t i = 0; i < conversation->n_messages; i++) {
        const struct chat_message *message = &conversation->messages[i];
        if (message->role == ROLE_OTHER)
            writer_refuse_role(writer, message);
        if (message->role == ROLE_TOOL) {
            i = put_results(writer, &exchange, i) - 1;
        } else if (message->role == ROLE_ASSISTANT) {
            exchange = (struct exchange){.caller = message};
            put_assistant(writer, message, thinks);
        } else {
            put_user_or_system(writer, message);
        }
    }
    put_demands(writer);
    if (conversation->add_generation_prompt) {
        open_message(writer, "assistant", NULL, str_of(""));
        open_element(writer, thinks ? "think" : "response");
    }
}
