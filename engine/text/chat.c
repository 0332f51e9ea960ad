/* Finds a model's chat template and special tokens where transformers keeps them, or else its
 * built-in encoding. */
#include "engine/text/chat.h"

#include "engine/base/common.h"
#include "engine/base/file.h"
#include "engine/formats/model_path.h"
#include "engine/text/calls/syntax.h"
#include "engine/text/chat_template.h"
#include "engine/text/encodings/encoding.h"

#include <stdlib.h>
#include <string.h>

/* Enough for the largest template, saved as UTF-16. */
#define MAX_TEMPLATE_FILE_BYTES (4 * MIB)

enum purpose {
    FOR_DEFAULT,
    FOR_TOOL_USE,
    N_PURPOSES
};

struct chat_format {
    struct json *config, *token_map; /* these own the tokens' text */
    struct buffer tokens;            /* of struct named_token */
    struct chat_template *templates[N_PURPOSES];
    struct path origins[N_PURPOSES];
    const struct chat_encoding *encoding; /* renders only if there is no template */
};

/* Leaves *document NULL if there is no such file. */
static bool load_optional(const char *folder, const char *name, struct json **document,
                          struct error *err)
{
    *document = model_file_json(folder, name, err);
    return *document || err->kind == ERROR_NOT_FOUND;
}

/* A token is a string, or an object with the string as its content. */
static void add_tokens(struct buffer *tokens, const struct json *object)
{
    for (struct json_member m = {0}; json_next(object, &m);) {
        const char *suffix = strrchr(m.key, '_');
        const char *text = json_string(m.value, json_string(json_get(m.value, "content"), NULL));
        if (text && suffix && strcmp(suffix, "_token") == 0)
            buffer_append(tokens, &(struct named_token){m.key, text}, sizeof(struct named_token));
    }
}

static bool load_tokens(struct chat_format *format, const char *folder, struct error *err)
{
    if (!load_optional(folder, "tokenizer_config.json", &format->config, err) ||
        !load_optional(folder, "special_tokens_map.json", &format->token_map, err))
        return false;
    /* Later tokens win. transformers lets the map overrule only a config of the old kind. */
    bool map_wins = !json_has(format->config, "added_tokens_decoder");
    add_tokens(&format->tokens, map_wins ? format->config : format->token_map);
    add_tokens(&format->tokens, map_wins ? format->token_map : format->config);
    add_tokens(&format->tokens, json_get(format->config, "extra_special_tokens"));
    buffer_append(&format->tokens, &(struct named_token){0}, sizeof(struct named_token));
    return buffer_check(&format->tokens, "the special tokens", err);
}

static bool compile(struct chat_format *format, enum purpose purpose, const struct path *origin,
                    const char *source, size_t size, struct error *err)
{
    if (size == 0)
        return error_set(err, ERROR_INVALID, "the chat template in %s is empty", origin->text);
    const struct named_token *tokens = (const void *)format->tokens.data;
    chat_template_free(format->templates[purpose]);
    format->origins[purpose] = *origin;
    format->templates[purpose] = chat_template_new(source, size, tokens, err);
    return format->templates[purpose] || error_context(err, "chat template in %s", origin->text);
}

static bool load_jinja_file(struct chat_format *format, enum purpose purpose, const char *folder,
                            const char *name, struct error *err)
{
    struct path path;
    if (!path_format(&path, err, "%s/%s", folder, name))
        return false;
    struct buffer source = {0};
    bool loaded = model_file_read(folder, name, MAX_TEMPLATE_FILE_BYTES, &source, err)
                      ? file_decode_text(&source, path.text, err) &&
                            compile(format, purpose, &path, buffer_text(&source), source.size, err)
                      : err->kind == ERROR_NOT_FOUND;
    buffer_free(&source);
    return loaded;
}

/* The member is a string, or a list of {"name": ..., "template": ...}. */
static bool load_member(struct chat_format *format, const struct json *document, const char *folder,
                        const char *name, struct error *err)
{
    static const char *const names[N_PURPOSES] = {"default", "tool_use"};
    const struct json *member = json_get(document, "chat_template");
    struct path path;
    if (!path_format(&path, err, "%s/%s", folder, name))
        return false;
    if (json_kind(member) == JSON_STRING)
        return compile(format, FOR_DEFAULT, &path, json_string(member, ""),
                       json_string_size(member), err);
    for (size_t i = 0; i < json_count(member); i++) {
        const char *label = json_string(json_get(json_at(member, i), "name"), "");
        const struct json *source = json_get(json_at(member, i), "template");
        for (enum purpose purpose = 0; purpose < N_PURPOSES; purpose++)
            if (strcmp(label, names[purpose]) == 0 &&
                !compile(format, purpose, &path, json_string(source, ""), json_string_size(source),
                         err))
                return false;
    }
    return !member || format->templates[FOR_DEFAULT] ||
           error_set(err, ERROR_INVALID,
                     "%s: 'chat_template' must be a string, or a list that has a template named "
                     "'default'",
                     path.text);
}

static bool load_templates(struct chat_format *format, const char *folder, struct error *err)
{
    if (!load_jinja_file(format, FOR_DEFAULT, folder, "chat_template.jinja", err))
        return false;
    if (format->templates[FOR_DEFAULT])
        return load_jinja_file(format, FOR_TOOL_USE, folder,
                               "additional_chat_templates/tool_use.jinja", err);
    struct json *document = NULL;
    bool loaded = load_optional(folder, "chat_template.json", &document, err) &&
                  load_member(format, document, folder, "chat_template.json", err);
    json_free(document);
    if (loaded && !format->templates[FOR_DEFAULT])
        loaded = load_member(format, format->config, folder, "tokenizer_config.json", err);
    return loaded;
}

static bool find_encoding(struct chat_format *format, const char *folder, struct error *err)
{
    if (format->templates[FOR_DEFAULT]) {
        /* A template needs no config, but a model writes its own markup whatever prompts it. */
        struct json *config = NULL;
        if (load_optional(folder, "config.json", &config, err))
            format->encoding = chat_encoding_of_config(config);
        json_free(config);
        return true;
    }
    return chat_encoding_find(folder, &format->encoding, err) &&
           (format->encoding ||
            error_set(err, ERROR_NOT_FOUND,
                      "%s has no chat template; use the model's chat or instruct version, or %s",
                      folder,
                      model_path_is_gguf(folder) ? "give it raw text"
                                                 : "put a chat_template.jinja there"));
}

struct chat_format *chat_format_open(const char *folder, struct error *err)
{
    struct chat_format *format = calloc(1, sizeof *format);
    if (!format) {
        error_format(err, ERROR_NO_MEMORY, "out of memory for the chat format");
        return NULL;
    }
    if (!load_tokens(format, folder, err) || !load_templates(format, folder, err) ||
        !find_encoding(format, folder, err)) {
        chat_format_close(format);
        return NULL;
    }
    return format;
}

void chat_format_close(struct chat_format *format)
{
    if (!format)
        return;
    for (size_t i = 0; i < N_PURPOSES; i++)
        chat_template_free(format->templates[i]);
    buffer_free(&format->tokens);
    json_free(format->config);
    json_free(format->token_map);
    free(format);
}

bool chat_format_render(const struct chat_format *format, const struct json *request,
                        struct prompt *out, struct error *err)
{
    struct conversation conversation;
    bool rendered = conversation_read(&conversation, request, err);
    enum purpose purpose =
        conversation.tools && format->templates[FOR_TOOL_USE] ? FOR_TOOL_USE : FOR_DEFAULT;
    if (rendered && !format->templates[purpose])
        rendered = chat_encoding_render(format->encoding, &conversation, out, err);
    else if (rendered && !chat_template_render(format->templates[purpose], &conversation, out, err))
        rendered = error_context(err, "chat template in %s", format->origins[purpose].text);
    conversation_free(&conversation);
    return rendered;
}

static const struct call_syntax *find_calls(const struct chat_format *format)
{
    if (format->encoding)
        return format->encoding->calls;
    const struct chat_template *for_tools = format->templates[FOR_TOOL_USE];
    const struct call_syntax *calls =
        chat_template_calls(for_tools ? for_tools : format->templates[FOR_DEFAULT]);
    return calls ? calls : &call_syntax_json_list;
}

struct reply_form chat_format_reply(const struct chat_format *format, const struct prompt *prompt)
{
    const struct call_syntax *calls = find_calls(format);
    const struct reply_markup *markup = format->encoding ? format->encoding->markup : calls->markup;
    struct reply_form form = reply_form_after(markup ? markup : &reply_think_tags, prompt);
    form.calls = calls;
    return form;
}
