#include "engine/text/chat_template.h"

#include "engine/base/utf8.h"
#include "engine/text/calls/syntax.h"
#include "engine/text/jinja/jinja.h"
#include "engine/text/jinja/print.h"
#include "engine/text/jinja/str.h"

#include <stdio.h>
#include <stdlib.h>

/* What a template takes as it is. The rest is rewritten for it. */
struct abilities {
    bool parts[ROLE_OTHER + 1]; /* content as a list of parts, by role */
    bool null_content;          /* beside tool calls */
    bool tools;
    bool calls;
    bool results; /* the role tool */
    bool object_arguments;
    bool developer;
    bool any_role; /* also one that it does not name */
    bool reasoning_as_thinking;
};

struct chat_template {
    struct jinja *jinja;
    struct buffer source;
    const struct named_token *tokens;
    struct abilities can;
    const struct call_syntax *calls;
};

struct job {
    const struct chat_template *template;
    const struct conversation *conversation;
};

/* Whether the template has `word` as a string of its own. */
static bool quotes(const struct chat_template *template, const char *word)
{
    char single[64], twofold[64];
    snprintf(single, sizeof single, "'%s'", word);
    snprintf(twofold, sizeof twofold, "\"%s\"", word);
    const char *source = buffer_text(&template->source);
    return strstr(source, single) || strstr(source, twofold);
}

/* Keys come from the request too, so one that is added or replaced here is literal. */
static void set(struct vm *vm, struct value *dict, const char *key, struct value value)
{
    dict_set(vm, dict, value_marked(str_of(key), true), value);
}

static struct value call_value(struct vm *vm, const struct abilities *can,
                               const struct chat_call *call)
{
    struct value function = value_from_json(vm, call->function);
    struct value arguments = value_from_json(vm, call->arguments);
    if (can->object_arguments || !can->calls)
        set(vm, &function, "arguments", arguments);
    else if (json_string_size(json_get(call->function, "arguments")) == 0)
        set(vm, &function, "arguments", print_json(vm, arguments, (struct json_style){0}));
    if (call->function == call->source)
        return function;
    struct value wrapper = value_from_json(vm, call->source);
    set(vm, &wrapper, "function", function);
    return wrapper;
}

/* Past calls as text, in the way that Granite writes them. */
static struct value calls_as_text(struct vm *vm, const struct chat_message *message)
{
    struct value calls = value_marked(list_new(LIST_PLAIN), true);
    for (size_t i = 0; i < message->n_calls; i++) {
        const struct chat_call *call = &message->calls[i];
        struct value brief = value_marked(dict_new(), true);
        set(vm, &brief, "name", value_from_json(vm, json_get(call->function, "name")));
        set(vm, &brief, "arguments", value_from_json(vm, call->arguments));
        list_push(vm, &calls, brief);
    }
    return value_join(vm, str_of("<tool_call>"), print_json(vm, calls, (struct json_style){0}));
}

/* A message's content as one string. */
static struct value content_text(struct vm *vm, const struct chat_message *message)
{
    if (json_kind(message->content) == JSON_STRING)
        return value_from_json(vm, message->content);
    struct value text = str_of("");
    for (size_t i = 0; i < json_count(message->content); i++) {
        str_append(vm, &text, value_marked(str_of(i > 0 ? "\n" : ""), true));
        str_append(vm, &text, value_from_json(vm, chat_part_text(json_at(message->content, i))));
    }
    return text;
}

static enum chat_role role_for(const struct abilities *can, const struct chat_message *message)
{
    if (message->role == ROLE_TOOL && !can->results)
        return ROLE_USER;
    return message->role == ROLE_DEVELOPER && !can->developer ? ROLE_SYSTEM : message->role;
}

static bool keeps_content(const struct abilities *can, const struct chat_message *message)
{
    if ((message->n_calls && !can->calls) || (message->role == ROLE_TOOL && !can->results))
        return false;
    if (!message->content)
        return message->n_calls && can->null_content;
    return json_kind(message->content) == JSON_STRING || can->parts[role_for(can, message)];
}

static struct value message_value(struct vm *vm, const struct abilities *can,
                                  const struct chat_message *message)
{
    struct value sent = value_from_json(vm, message->source),
                 value = value_marked(dict_new(), true);
    /* Clients send an empty or null tool_calls, and templates take the key to mean a call. */
    for (size_t i = 0; i < sent.size; i += 2)
        if (message->n_calls || !str_is(sent.items[i], "tool_calls"))
            dict_add(vm, &value, sent.items[i], sent.items[i + 1]);
    /* A known role becomes our own constant, so that '<|' + role + '|>' is a control token. */
    if (message->role != ROLE_OTHER)
        set(vm, &value, "role", str_of(chat_role_name(role_for(can, message))));

    if (!keeps_content(can, message)) {
        struct value text = content_text(vm, message);
        if (message->n_calls && !can->calls)
            str_append(vm, &text, calls_as_text(vm, message));
        if (message->role == ROLE_TOOL && !can->results)
            text = value_join(vm, value_join(vm, str_of("<tool_response>\n"), text),
                              str_of("\n</tool_response>"));
        set(vm, &value, "content", text);
    }
    struct value calls = value_marked(list_new(LIST_PLAIN), true);
    for (size_t i = 0; i < message->n_calls; i++)
        list_push(vm, &calls, call_value(vm, can, &message->calls[i]));
    if (calls.size)
        set(vm, &value, "tool_calls", calls);

    if (message->reasoning) {
        struct value reasoning = value_from_json(vm, message->reasoning);
        set(vm, &value, "reasoning_content", reasoning);
        /* gpt-oss has one place for what precedes a call, and refuses both content and thinking. */
        bool taken = calls.size && value_is_true(dict_get(vm, value, str_of("content")));
        if (can->reasoning_as_thinking && !taken && !json_has(message->source, "thinking"))
            set(vm, &value, "thinking", reasoning);
    }
    return value;
}

/* Offers the tools in a message, since not every template has a system role. It asks for calls in
 * the form of calls_as_text. */
static void offer_tools(struct vm *vm, struct value *message, const struct json *tools)
{
    struct value text = str_of("You can call these tools:\n");
    for (size_t i = 0; i < json_count(tools); i++) {
        const struct json *tool = json_at(tools, i), *function = json_get(tool, "function");
        str_append(vm, &text,
                   print_json(vm, value_from_json(vm, function ? function : tool),
                              (struct json_style){0}));
        str_append(vm, &text, str_of("\n"));
    }
    str_append(vm, &text,
               str_of("To call tools, answer with <tool_call>[{\"name\": NAME, "
                      "\"arguments\": {...}}] and wait for their results.\n\n"));
    struct value content = dict_get(vm, *message, str_of("content"));
    if (content.kind != VALUE_LIST) {
        set(vm, message, "content",
            content.kind == VALUE_STRING ? value_join(vm, text, content) : text);
        return;
    }
    struct value part = dict_new(), parts = value_marked(list_new(LIST_PLAIN), true);
    set(vm, &part, "type", str_of("text"));
    set(vm, &part, "text", text);
    list_push(vm, &parts, part);
    for (size_t i = 0; i < content.size; i++)
        list_push(vm, &parts, content.items[i]);
    set(vm, message, "content", parts);
}

static struct value variables(struct vm *vm, const void *context)
{
    const struct job *job = context;
    const struct conversation *conversation = job->conversation;
    struct value all = dict_new(), messages = value_marked(list_new(LIST_PLAIN), true);
    for (const struct named_token *token = job->template->tokens; token->name; token++)
        set(vm, &all, token->name, str_of(token->text));
    set(vm, &all, "tools", value_from_json(vm, conversation->tools));
    set(vm, &all, "documents", value_from_json(vm, conversation->documents));
    set(vm, &all, "add_generation_prompt", value_bool(conversation->add_generation_prompt));
    if (conversation->reasoning_effort)
        set(vm, &all, "reasoning_effort", value_from_json(vm, conversation->reasoning_effort));
    for (struct json_member m = {0}; json_next(conversation->options, &m);)
        set(vm, &all, m.key, value_from_json(vm, m.value));
    struct abilities can = job->template->can;
    bool follows_call = false;
    for (size_t i = 0; i < conversation->n_messages; i++) {
        /* Gemma prints any role in the assistant's place, but only a user's turn may follow it. */
        can.results = job->template->can.results || (can.any_role && !follows_call);
        follows_call = follows_call || conversation->messages[i].n_calls > 0;
        struct value message = message_value(vm, &can, &conversation->messages[i]);
        if (i == 0 && !can.tools && json_count(conversation->tools) > 0)
            offer_tools(vm, &message, conversation->tools);
        list_push(vm, &messages, message);
    }
    set(vm, &all, "messages", messages);
    return all;
}

/* Most templates skip a role or a type of part that they do not name, which would lose its text. */
static bool check_message(const struct chat_template *template, const struct chat_message *message,
                          struct error *err)
{
    const char *role = json_string(json_get(message->source, "role"), "");
    if (message->role == ROLE_OTHER && !template->can.any_role &&
        !(*role && quotes(template, role)))
        return error_set(err, ERROR_INVALID,
                         "the role '%.40s' is unknown; use system, user, assistant or tool", role);
    for (size_t i = 0; i < json_count(message->content); i++) {
        const struct json *part = json_at(message->content, i);
        const char *type = json_string(json_get(part, "type"), "");
        if (!chat_part_text(part) &&
            !(keeps_content(&template->can, message) && *type && quotes(template, type)))
            return error_set(err, ERROR_UNSUPPORTED,
                             "content[%zu] has the type '%.40s', which this template does not "
                             "take; send text",
                             i, type);
    }
    return true;
}

bool chat_template_render(const struct chat_template *template,
                          const struct conversation *conversation, struct prompt *out,
                          struct error *err)
{
    for (size_t i = 0; i < conversation->n_messages; i++) {
        if (!check_message(template, &conversation->messages[i], err)) {
            utf8_make_printable(err->message); /* It quotes the request, cut anywhere. */
            return error_context(err, "messages[%zu]", i);
        }
    }
    struct job job = {template, conversation};
    return jinja_render(template->jinja, variables, &job, out, err);
}

#define PROBE_USER "{'role': 'user', 'content': 'q'}"
#define PROBE_PARTS "[{'type': 'text', 'text': 'p'}, {'type': 'text', 'text': 'probe_word'}]"
/* Mistral's templates insist on ids of nine characters. */
#define PROBE_CALL(content)                                                                        \
    PROBE_USER ", {'role': 'assistant', 'content': " content ", 'tool_calls': [{'id': "            \
               "'123456789', 'type': 'function', 'function': {'name': 'probe_call', "              \
               "'arguments': {'a': 'b'}}}]}"

/* The prompt for these messages, which is empty if the template refuses them. */
static struct prompt try_out(const struct chat_template *template, const char *messages)
{
    char text[1024];
    snprintf(text, sizeof text, "{'add_generation_prompt': false, 'messages': [%s]}", messages);
    for (char *quote = text; (quote = strchr(quote, '\''));)
        *quote = '"';
    struct error ignored;
    struct conversation conversation = {0};
    struct prompt prompt = {0};
    struct json *request = json_parse(text, strlen(text), "a probe", &ignored);
    if (conversation_read(&conversation, request, &ignored))
        chat_template_render(template, &conversation, &prompt, &ignored);
    conversation_free(&conversation);
    json_free(request);
    return prompt;
}

/* Whether the template renders these messages with `wanted` and without `unwanted`, if given. */
static bool shows(const struct chat_template *template, const char *messages, const char *wanted,
                  const char *unwanted)
{
    struct prompt prompt = try_out(template, messages);
    const char *output = buffer_text(&prompt.text);
    bool shown = strstr(output, wanted) && !(unwanted && strstr(output, unwanted));
    prompt_free(&prompt);
    return shown;
}

static void probe_calls(struct chat_template *template)
{
    struct abilities *can = &template->can;
    can->calls = true;
    /* Objects first, as transformers documents; DeepSeek's older templates need a string. */
    for (int as_object = 1; as_object >= 0; as_object--) {
        can->object_arguments = as_object;
        can->null_content = true;
        if (shows(template, PROBE_CALL("null"), "probe_call", "None"))
            return;
        can->null_content = false;
        if (shows(template, PROBE_CALL("null"), "probe_call", NULL))
            return;
    }
    /* One that reads tool_calls may only have disliked the probe. */
    can->calls = strstr(buffer_text(&template->source), "tool_calls") != NULL;
    can->object_arguments = true;
}

static void probe(struct chat_template *template)
{
    static const char *const with_parts[] = {
        [ROLE_SYSTEM] = "{'role': 'system', 'content': " PROBE_PARTS "}, " PROBE_USER,
        [ROLE_DEVELOPER] = "{'role': 'developer', 'content': " PROBE_PARTS "}, " PROBE_USER,
        [ROLE_USER] = "{'role': 'user', 'content': " PROBE_PARTS "}",
        [ROLE_ASSISTANT] = PROBE_USER ", {'role': 'assistant', 'content': " PROBE_PARTS "}",
        [ROLE_TOOL] = PROBE_CALL("''") ", {'role': 'tool', 'tool_call_id': '123456789', "
                                       "'content': " PROBE_PARTS "}",
    };
    struct abilities *can = &template->can;
    const char *source = buffer_text(&template->source);
    can->developer = quotes(template, "developer");
    can->reasoning_as_thinking = !strstr(source, "reasoning_content") &&
                                 (quotes(template, "thinking") || strstr(source, ".thinking"));
    can->any_role = true; /* A probe gets through only if its ability is assumed. */
    can->any_role = shows(template, PROBE_USER ", {'role': 'probe', 'content': 'probe_word'}",
                          "probe_word", NULL);
    /* One that writes calls and never reads `tools` leaves them to the system message. */
    can->tools = strstr(source, "tools") || strstr(source, "tool_calls");
    probe_calls(template);
    can->results = true;
    can->results = quotes(template, "tool") ||
                   shows(template, PROBE_CALL("''") ", {'role': 'tool', 'content': 'probe_word'}",
                         "probe_word", NULL);
    /* The output first, since a template may put its markers together from pieces. */
    struct prompt call = try_out(template, PROBE_CALL("''"));
    template->calls = call_syntax_in(buffer_text(&call.text));
    if (!template->calls)
        template->calls = call_syntax_in(source);
    prompt_free(&call);
    for (size_t role = 0; role < COUNT_OF(with_parts); role++) {
        can->parts[role] = true;
        /* A template that prints the list as Python would has not understood it. */
        can->parts[role] = shows(template, with_parts[role], "probe_word", "'probe_word'");
    }
    can->parts[ROLE_OTHER] = can->parts[ROLE_USER];
}

struct chat_template *chat_template_new(const char *source, size_t size,
                                        const struct named_token *tokens, struct error *err)
{
    struct chat_template *template = calloc(1, sizeof *template);
    if (!template) {
        error_format(err, ERROR_NO_MEMORY, "out of memory for the chat template");
        return NULL;
    }
    template->tokens = tokens;
    template->jinja = jinja_compile(source, size, err);
    buffer_append(&template->source, source, size);
    if (!template->jinja || !buffer_check(&template->source, "the chat template", err)) {
        chat_template_free(template);
        return NULL;
    }
    probe(template);
    return template;
}

const struct call_syntax *chat_template_calls(const struct chat_template *template)
{
    return template->calls;
}

void chat_template_free(struct chat_template *template)
{
    if (!template)
        return;
    jinja_free(template->jinja);
    buffer_free(&template->source);
    free(template);
}
