/* The chat format of DeepSeek V4.1 and V4, with tool calls in DSML. */
#include "engine/text/encodings/writer.h"

#include <stdio.h>
#include <stdlib.h>

#define DSML "｜DSML｜"
#define SYSTEM "<｜System｜>"

#define V41_EFFORT(number)                                                                         \
    "Reasoning Effort: " number                                                                    \
    " (range 1-100, the higher the value, the more thorough the reasoning)\n\n"
#define ABSOLUTE_EFFORT                                                                            \
    "Reasoning Effort: Absolute maximum with no shortcuts permitted.\nYou MUST be very thorough "  \
    "in your thinking and comprehensively decompose the problem to resolve the root cause, "       \
    "rigorously stress-testing your logic against all potential paths, edge cases, and "           \
    "adversarial scenarios.\nExplicitly write out your entire deliberation process, documenting "  \
    "every intermediate step, considered alternative, and rejected hypothesis to ensure "          \
    "absolutely no assumption is left unchecked.\n\n"
#define BEYOND_EFFORT                                                                              \
    "Reasoning Effort: Beyond maximum — exhaustive, relentless, and uncompromising.\nYou MUST "  \
    "reason with the utmost depth and rigor, leaving absolutely nothing to chance: exhaustively "  \
    "decompose the problem into its most fundamental components, trace every causal chain to "     \
    "its root, and resolve the underlying cause rather than any surface symptom.\nDo not stop "    \
    "reasoning until you have independently verified the solution from multiple angles and are "   \
    "certain that no assumption remains unchecked and no error remains undiscovered.\n\n"

#define TOOLS_PREFACE(calls, invoke, parameter)                                                    \
    "\n\n## Tools\n\nYou have access to a set of tools to help answer the user's question. You "   \
    "can invoke tools by writing a \"<" calls ">\" block like the following:\n\n<" calls ">\n"     \
    "<" invoke " name=\"$TOOL_NAME\">\n<" parameter " name=\"$PARAMETER_NAME\" "                   \
    "string=\"true|false\">$PARAMETER_VALUE</" parameter ">\n...\n</" invoke ">\n"                 \
    "<" invoke " name=\"$TOOL_NAME2\">\n...\n</" invoke ">\n</" calls ">\n\n"                      \
    "String parameters should be specified as is and set `string=\"true\"`. For all other types "  \
    "(numbers, booleans, arrays, objects), pass the value in JSON format and set "                 \
    "`string=\"false\"`.\n\nIf thinking_mode is enabled (triggered by <think>), you MUST output "  \
    "your complete reasoning inside <think>...</think> BEFORE any tool calls or final response."   \
    "\n\nOtherwise, output directly after </think> with tool calls or final response.\n\n"         \
    "### Available Tool Schemas\n\n"
#define TAGS(calls, invoke, parameter)                                                             \
    calls, invoke, parameter, TOOLS_PREFACE(calls, invoke, parameter)

struct tags {
    const char *calls, *invoke, *parameter;
    const char *preface;
};

static const struct tags v41_tags = {TAGS(DSML " calls", DSML " invoke", DSML " parameter")};
static const struct tags v4_tags = {TAGS(DSML "tool_calls", DSML "invoke", DSML "parameter")};

struct release {
    const struct tags *tags;
    bool is_v41;                          /* it has a system marker, images and a numeric effort */
    const char *usual, *low, *high, *max; /* what each effort puts first */
};

struct chat {
    struct writer *writer;
    const struct release *release;
    const struct chat_message *messages;
    size_t n_messages;
    bool thinks;
    size_t first_reasoned;             /* earlier messages lose their reasoning */
    const struct chat_message *caller; /* the last message that made calls */
    enum {
        HEADER_NONE,
        HEADER_THINK, /* the assistant's turn has begun, and its reasoning is open */
        HEADER_DONE,
    } header;
};

static bool is_system(const struct chat_message *message)
{
    return message->role == ROLE_SYSTEM || message->role == ROLE_DEVELOPER;
}

static bool is_reminder(const struct chat_message *message)
{
    return str_is(text_of(json_get(message->source, "role")), "latest_reminder");
}

static void put_effort(struct chat *chat)
{
    const struct release *release = chat->release;
    const struct json *effort = writer_option(chat->writer, "reasoning_effort");
    struct value word = text_of(effort);
    int64_t number = json_int(effort, 0);
    if (strspn(word.data, "0123456789") == word.size && word.size > 0)
        number = strtoll(word.data, NULL, 10);
    char line[sizeof V41_EFFORT("100")];
    const char *text = line;
    if (!effort)
        text = release->usual;
    else if (str_is(word, "low"))
        text = release->low;
    else if (str_is(word, "high"))
        text = release->high;
    else if (str_is(word, "max"))
        text = release->max;
    else if (release->is_v41 && number >= 1 && number <= 100)
        snprintf(line, sizeof line, V41_EFFORT("%d"), (int)number);
    else
        vm_fail(chat->writer->vm, "'reasoning_effort' must be low, high or max%s",
                release->is_v41 ? ", or a whole number from 1 to 100" : "");
    put_markup(chat->writer, text);
}

static void put_content(struct chat *chat, const struct chat_message *message)
{
    struct writer *writer = chat->writer;
    put_literal(writer, text_of(message->content));
    for (size_t i = 0; i < json_count(message->content); i++) {
        const struct json *part = json_at(message->content, i);
        struct value type = text_of(json_get(part, "type"));
        put_markup(writer, i > 0 ? "\n\n" : "");
        if (chat_part_text(part))
            put_literal(writer, text_of(chat_part_text(part)));
        else if (chat->release->is_v41 && (str_is(type, "image_url") || str_is(type, "image")))
            put_markup(writer, "<｜deepseek_image｜>");
        else
            writer_refuse_part(writer, message, i);
    }
}

/* V4.1 calls a tool that has a namespace `namespace::name`, which its name may be already. */
static struct value full_name(struct chat *chat, const struct json *source,
                              const struct json *function)
{
    struct vm *vm = chat->writer->vm;
    struct value name = text_of(json_get(function, "name"));
    const struct json *space = chat->release->is_v41 ? chat_namespace(source) : NULL;
    if (!space)
        return name;
    const char *wanted = chat_namespace_name(space), *separator = strstr(name.data, "::");
    if (!*wanted || strstr(wanted, "::") ||
        (separator && !str_is(str_cut(name, 0, (size_t)(separator - name.data)), wanted)))
        vm_fail(vm,
                "the 'namespace' of the tool '%.*s' must be a name without '::', and agree with "
                "any in the tool's name",
                STR_QUOTE(name));
    return separator ? name : value_join(vm, value_join(vm, str_of(wanted), str_of("::")), name);
}

/* The namespace goes into the name, and its description before the tool's. */
static struct value folded_tool(struct chat *chat, const struct json *tool,
                                const struct json *function)
{
    struct vm *vm = chat->writer->vm;
    struct value given = value_from_json(vm, function), folded = dict_new();
    for (size_t i = 0; i < given.size; i += 2)
        if (!str_is(given.items[i], "namespace"))
            dict_add(vm, &folded, given.items[i], given.items[i + 1]);
    dict_set(vm, &folded, str_of("name"), full_name(chat, tool, function));
    struct value about = text_of(json_get(chat_namespace(tool), "description"));
    if (about.size > 0)
        dict_set(vm, &folded, str_of("description"),
                 value_join(vm, value_join(vm, about, str_of("\n")),
                            text_of(json_get(function, "description"))));
    return folded;
}

static void put_tool_lines(struct chat *chat, const struct json *tools)
{
    struct writer *writer = chat->writer;
    for (size_t i = 0; i < json_count(tools); i++) {
        const struct json *tool = json_at(tools, i), *function = json_get(tool, "function");
        function = function ? function : tool;
        struct value shown = chat->release->is_v41 && chat_namespace(tool)
                                 ? folded_tool(chat, tool, function)
                                 : value_from_json(writer->vm, function);
        put_literal(writer, print_json(writer->vm, shown, (struct json_style){0}));
        put_markup(writer, "\n");
    }
}

/* The request's tools and schema belong to the first system message. `message` is NULL where
 * there is none and an empty one stands in. */
static void put_system(struct chat *chat, const struct chat_message *message, bool is_first)
{
    struct writer *writer = chat->writer;
    const struct json *source = message ? message->source : NULL;
    const struct json *own_tools = json_get(source, "tools");
    const struct json *tools = is_first ? writer->conversation->tools : NULL;
    if (chat->release->is_v41 && !(is_first && chat->thinks))
        put_markup(writer, SYSTEM);
    if (message)
        put_content(chat, message);
    if (json_count(tools) + json_count(own_tools) > 0) {
        put_markup(writer, chat->release->tags->preface);
        put_tool_lines(chat, tools);
        put_tool_lines(chat, own_tools);
        put_markup(writer, "\nYou MUST strictly follow the above defined tool name and parameter "
                           "schemas to invoke tool calls.\n");
    }
    const struct json *schema = json_get(source, "response_format");
    if (is_first && !schema)
        schema = writer_schema(writer);
    if (schema) {
        put_markup(writer, "\n\n## Response Format:\n\nYou MUST strictly adhere to the following "
                           "schema to reply:\n");
        put_json(writer, schema, (struct json_style){0});
    }
}

/* Adjacent user and tool messages are one turn. Returns the index of its last message. */
static size_t put_user_turn(struct chat *chat, size_t start)
{
    const struct chat_message *messages = chat->messages;
    size_t end = start + 1;
    while (end < chat->n_messages && !json_get(messages[end - 1].source, "task") &&
           (messages[end].role == ROLE_USER || messages[end].role == ROLE_TOOL))
        end++;
    struct value results = writer_sort_results(chat->writer, chat->caller, start, end);
    size_t n_written = 0;
    for (size_t i = start; i < end; i++) {
        put_markup(chat->writer, i == start ? "<｜User｜>" : "\n\n");
        if (messages[i].role == ROLE_USER) {
            put_content(chat, &messages[i]);
            continue;
        }
        put_markup(chat->writer, "<tool_result>");
        put_content(chat, &messages[results.items[n_written++].integer]);
        put_markup(chat->writer, "</tool_result>");
    }
    return end - 1;
}

static void put_tag(struct writer *writer, const char *before, const char *tag, const char *after)
{
    put_markup(writer, before);
    put_markup(writer, tag);
    put_markup(writer, after);
}

static void put_parameter(struct chat *chat, const char *name, const struct json *value)
{
    struct writer *writer = chat->writer;
    put_tag(writer, "<", chat->release->tags->parameter, " name=\"");
    put_literal(writer, str_of(name));
    put_tag(writer, "\" string=\"", json_kind(value) == JSON_STRING ? "true" : "false", "\">");
    put_argument(writer, value);
    put_tag(writer, "</", chat->release->tags->parameter, ">\n");
}

static void put_calls(struct chat *chat, const struct chat_message *message)
{
    struct writer *writer = chat->writer;
    const struct tags *tags = chat->release->tags;
    put_tag(writer, "\n\n<", tags->calls, ">\n");
    for (size_t i = 0; i < message->n_calls; i++) {
        const struct chat_call *call = &message->calls[i];
        put_tag(writer, "<", tags->invoke, " name=\"");
        put_literal(writer, full_name(chat, call->source, call->function));
        put_markup(writer, "\">\n");
        if (json_kind(call->arguments) == JSON_STRING)
            put_parameter(chat, "arguments", call->arguments);
        else if (json_count(call->arguments) == 0)
            put_markup(writer, "\n");
        for (struct json_member m = {0}; json_next(call->arguments, &m);)
            put_parameter(chat, m.key, m.value);
        put_tag(writer, "</", tags->invoke, ">\n");
    }
    put_tag(writer, "</", tags->calls, ">");
    chat->caller = message;
}

/* Begins the assistant's turn that has the index `turn`, unless that is done. */
static void put_header(struct chat *chat, size_t turn)
{
    if (chat->header != HEADER_NONE)
        return;
    bool reasons = chat->thinks && turn >= chat->first_reasoned;
    put_markup(chat->writer, reasons ? "<｜Assistant｜><think>" : "<｜Assistant｜></think>");
    chat->header = reasons ? HEADER_THINK : HEADER_DONE;
}

static void put_assistant(struct chat *chat, size_t index)
{
    const struct chat_message *message = &chat->messages[index];
    put_header(chat, index);
    if (chat->header == HEADER_THINK) {
        put_literal(chat->writer, text_of(message->reasoning));
        put_markup(chat->writer, "</think>");
    }
    put_content(chat, message);
    if (message->n_calls > 0)
        put_calls(chat, message);
    put_markup(chat->writer, "<｜end▁of▁sentence｜>");
}

/* A task asks for a short label instead of an answer. */
static void put_task(struct chat *chat, size_t index)
{
    static const char *const tasks[] = {"action", "query", "authority",
                                        "domain", "title", "read_url"};
    struct value name = text_of(json_get(chat->messages[index].source, "task"));
    size_t task = 0;
    while (task < COUNT_OF(tasks) && !str_is(name, tasks[task]))
        task++;
    if (task == COUNT_OF(tasks))
        vm_fail(chat->writer->vm,
                "messages[%zu]: 'task' must be action, query, authority, domain, title or read_url",
                index);
    if (task == 0)
        put_header(chat, SIZE_MAX);
    put_tag(chat->writer, "<｜", tasks[task], "｜>");
    chat->header = HEADER_DONE;
}

/* Whether the assistant speaks next in the vendor's encoder. */
static bool expects_answer(const struct chat *chat, size_t index)
{
    const struct chat_message *message = &chat->messages[index];
    return message->role == ROLE_USER || message->role == ROLE_TOOL ||
           (chat->release->is_v41 && index > 0 && is_system(message));
}

/* Reasoning is kept throughout if there are tools, and otherwise since the last question. */
static size_t find_first_reasoned(const struct chat *chat)
{
    if (json_count(chat->writer->conversation->tools) > 0 ||
        !json_flag(writer_option(chat->writer, "drop_thinking"), true))
        return 0;
    size_t first = 0;
    for (size_t i = 0; i < chat->n_messages; i++) {
        if (json_count(json_get(chat->messages[i].source, "tools")) > 0)
            return 0;
        if (expects_answer(chat, i) &&
            !(chat->release->is_v41 && chat->messages[i].role == ROLE_TOOL))
            first = i + 1;
    }
    return first;
}

/* Returns the index of the turn's last message. */
static size_t put_turn(struct chat *chat, size_t index)
{
    const struct chat_message *message = &chat->messages[index];
    if (is_reminder(message)) {
        put_markup(chat->writer, "<｜latest_reminder｜>");
        put_content(chat, message);
        return index;
    }
    if (message->role == ROLE_OTHER)
        writer_refuse_role(chat->writer, message);
    if (is_system(message))
        put_system(chat, message, index == 0);
    else if (message->role == ROLE_ASSISTANT)
        put_assistant(chat, index);
    else
        index = put_user_turn(chat, index);
    chat->header = HEADER_NONE;
    return index;
}

static void write_chat(struct writer *writer, const struct release *release)
{
    const struct conversation *conversation = writer->conversation;
    const struct chat_message *messages = conversation->messages;
    struct chat chat = {writer, release, messages, conversation->n_messages, writer_thinks(writer)};
    chat.first_reasoned = find_first_reasoned(&chat);
    put_markup(writer, "<｜begin▁of▁sentence｜>");
    if (chat.thinks) {
        put_markup(writer, release->is_v41 ? SYSTEM : "");
        put_effort(&chat);
    }
    if (!is_system(messages) && (json_count(conversation->tools) > 0 || writer_schema(writer)))
        put_system(&chat, NULL, true);
    for (size_t i = 0; i < chat.n_messages; i++) {
        i = put_turn(&chat, i);
        bool is_last = i + 1 == chat.n_messages;
        /* A reminder that follows a question goes after the assistant's header. */
        bool before_reminder = !is_last && is_reminder(&messages[i + 1]);
        bool before_answer =
            is_last ? conversation->add_generation_prompt : messages[i + 1].role == ROLE_ASSISTANT;
        if (json_get(messages[i].source, "task") && (before_answer || before_reminder))
            put_task(&chat, i);
        else if (before_reminder ? expects_answer(&chat, i)
                                 : before_answer && messages[i].role != ROLE_ASSISTANT)
            put_header(&chat, i + 1);
    }
}

void write_deepseek_v41(struct writer *writer)
{
    write_chat(writer, &(struct release){&v41_tags, true, V41_EFFORT("75"), V41_EFFORT("50"),
                                         V41_EFFORT("75"), V41_EFFORT("100")});
}

void write_deepseek_v4(struct writer *writer)
{
    write_chat(writer, &(struct release){&v4_tags, false, "", "", "", ABSOLUTE_EFFORT});
}

void write_deepseek_v4_0731(struct writer *writer)
{
    write_chat(writer, &(struct release){&v4_tags, false, "", "", ABSOLUTE_EFFORT, BEYOND_EFFORT});
}
