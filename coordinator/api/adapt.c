#include "coordinator/api/adapt.h"

#include "coordinator/api/translating.h"
#include "engine/base/common.h"
#include "engine/text/conversation.h"

#define QUESTION "{\"role\":\"user\",\"content\":\"Hi\"}"
#define LATE_WORD "Zebra"

/* Each of OpenAI's levels, then what may stand for it, the nearest first. */
static const char *const levels[N_EFFORTS][3] = {
    {"none", "no_think", "low"}, {"minimal", "low"},       {"low"},
    {"medium", "high"},          {"high", "xhigh", "max"}, {"xhigh", "max", "high"},
    {"max", "xhigh", "high"},
};

/* Whether the format takes the request, and shows the word. */
static bool shows(const struct served_model *model, const char *text, const char *word)
{
    struct error ignored;
    struct prompt prompt = {0};
    struct json *request = json_parse(text, strlen(text), "a trial", &ignored);
    bool is_shown = request && chat_format_render(model->format, request, &prompt, &ignored) &&
                    strstr(buffer_text(&prompt.text), word);
    prompt_free(&prompt);
    json_free(request);
    return is_shown;
}

void adapt_study(struct served_model *model)
{
    for (size_t level = 0; level < N_EFFORTS; level++) {
        for (size_t i = 0; i < COUNT_OF(levels[level]) && levels[level][i]; i++) {
            char text[128];
            snprintf(text, sizeof text, "{\"messages\":[" QUESTION "],\"reasoning_effort\":\"%s\"}",
                     levels[level][i]);
            if (shows(model, text, "")) {
                model->efforts[level] = i > 0 ? levels[level][i] : NULL;
                break;
            }
        }
    }
    model->takes_one_system =
        !shows(model,
               "{\"messages\":[" QUESTION ",{\"role\":\"assistant\",\"content\":\"Hello\"},"
               "{\"role\":\"system\",\"content\":\"" LATE_WORD "\"}," QUESTION "]}",
               LATE_WORD);
}

/* NULL if the request's own will do. */
static const char *choose_effort(const struct served_model *model, const struct json *request)
{
    const struct json *given = json_get(request, "reasoning_effort");
    /* Hy3 has no switch for thinking, but a level that means none, which is its default. */
    if (!given && model->efforts[0] == levels[0][1] &&
        json_flag(json_get(json_get(request, "chat_template_kwargs"), "enable_thinking"), false))
        return "high";
    for (size_t level = 0; level < N_EFFORTS; level++)
        if (strcmp(json_string(given, ""), levels[level][0]) == 0)
            return model->efforts[level];
    return NULL;
}

static bool is_instruction(const struct json *message)
{
    const char *role = json_string(json_get(message, "role"), "");
    enum json_kind kind = json_kind(json_get(message, "content"));
    return (strcmp(role, "system") == 0 || strcmp(role, "developer") == 0) &&
           (kind == JSON_STRING || kind == JSON_ARRAY);
}

static bool has_late_instruction(const struct json *messages)
{
    for (size_t i = 1; i < json_count(messages); i++)
        if (is_instruction(json_at(messages, i)))
            return true;
    return false;
}

/* Those at the start become one, and the user says the others. Moved to the start, a new one would
 * cost the conversation its place in the prefix cache. */
static void write_one_system(struct buffer *out, const struct json *messages)
{
    struct buffer elements = {0}, text = {0};
    size_t at = 0;
    for (; is_instruction(json_at(messages, at)); at++) {
        const struct json *content = json_get(json_at(messages, at), "content");
        append_paragraph(&text, content);
        for (size_t i = 0; i < json_count(content); i++)
            append_paragraph(&text, chat_part_text(json_at(content, i)));
    }
    if (at > 0) {
        begin_element(&elements, "{\"role\":\"system\",\"content\":");
        pour_string(&elements, &text);
        buffer_append_text(&elements, "}");
    }
    for (; at < json_count(messages); at++) {
        const struct json *message = json_at(messages, at);
        if (is_instruction(message)) {
            begin_element(&elements, "{\"role\":\"user\"");
            append_member(&elements, "content", json_get(message, "content"));
            buffer_append_text(&elements, "}");
        } else {
            begin_element(&elements, "");
            json_append_value(&elements, message);
        }
    }
    buffer_append_text(out, "[");
    pour(out, &elements);
    buffer_append_text(out, "]");
}

bool adapt_request(const struct served_model *model, const struct order *order, struct json **copy,
                   struct error *err)
{
    const struct json *request = order->request, *messages = json_get(request, "messages");
    /* Tools that may not be called stay in the prompt, which is likely to be cached with them, only
     * if banning one token keeps the model from calling them. */
    bool hides_tools = order->tools && order->tool_choice == TOOLS_NONE && model->call_tag_id < 0;
    bool regroups = model->takes_one_system && has_late_instruction(messages);
    const char *effort = choose_effort(model, request);
    *copy = NULL;
    if (!hides_tools && !regroups && !effort)
        return true;

    struct buffer text = {0};
    buffer_append_text(&text, "{\"messages\":");
    if (regroups)
        write_one_system(&text, messages);
    else
        json_append_value(&text, messages);
    if (effort)
        buffer_printf(&text, ",\"reasoning_effort\":\"%s\"", effort);
    for (struct json_member m = {0}; json_next(request, &m);) {
        if (strcmp(m.key, "messages") == 0 || (hides_tools && strcmp(m.key, "tools") == 0) ||
            (effort && strcmp(m.key, "reasoning_effort") == 0))
            continue;
        copy_member(&text, &m);
    }
    buffer_append_text(&text, "}");
    if (buffer_check(&text, "the request", err))
        *copy = json_parse(text.data, text.size, "the request", err);
    buffer_free(&text);
    return *copy != NULL;
}
