#include "coordinator/cli/dialogue.h"

#include "coordinator/images/attach.h"
#include "coordinator/images/decode.h"
#include "engine/base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static void append_member(struct buffer *out, const char *key, const struct buffer *text)
{
    out->failed |= text->failed;
    buffer_printf(out, "\"%s\": ", key);
    json_append_string(out, buffer_text(text), text->size);
}

/* Leaves the object open for more members. */
static void open_message(struct buffer *messages, const char *role, const char *text, size_t size)
{
    buffer_printf(messages, "%s{\"role\": \"%s\", \"content\": ", messages->size ? ", " : "", role);
    json_append_string(messages, text, size);
}

static void add_message(struct dialogue *dialogue, const char *role, const char *text, size_t size)
{
    open_message(&dialogue->messages, role, text, size);
    buffer_append_text(&dialogue->messages, "}");
}

void dialogue_add_user(struct dialogue *dialogue, size_t n_images, const char *text, size_t size)
{
    if (n_images == 0) {
        add_message(dialogue, "user", text, size);
        return;
    }
    struct buffer *messages = &dialogue->messages;
    buffer_printf(messages, "%s{\"role\": \"user\", \"content\": [", messages->size ? ", " : "");
    for (size_t i = 0; i < n_images; i++)
        buffer_printf(messages, "%s{\"type\": \"image\"}", i > 0 ? ", " : "");
    if (size > 0) {
        buffer_append_text(messages, ", {\"type\": \"text\", \"text\": ");
        json_append_string(messages, text, size);
        buffer_append_text(messages, "}");
    }
    buffer_append_text(messages, "]}");
}

struct dialogue dialogue_start(const struct answer_options *options)
{
    struct dialogue dialogue = {.options = options};
    if (options->system)
        add_message(&dialogue, "system", options->system, strlen(options->system));
    return dialogue;
}

void dialogue_add_answer(struct dialogue *dialogue, const struct answer *answer)
{
    struct buffer *messages = &dialogue->messages;
    open_message(messages, "assistant", buffer_text(&answer->text), answer->text.size);
    if (answer->reasoning.size > 0) {
        buffer_append_text(messages, ", ");
        append_member(messages, "reasoning_content", &answer->reasoning);
    }
    size_t n_calls = answer->finish == FINISH_STOP ? answer->n_calls : 0;
    for (size_t i = 0; i < n_calls; i++) {
        buffer_printf(messages, "%s{\"id\": \"call%05zu\", \"type\": \"function\", \"function\": {",
                      i > 0 ? ", " : ", \"tool_calls\": [", dialogue->n_results + i);
        append_member(messages, "name", &answer->calls[i].name);
        buffer_append_text(messages, ", ");
        append_member(messages, "arguments", &answer->calls[i].arguments);
        buffer_append_text(messages, "}}");
    }
    buffer_append_text(messages, n_calls > 0 ? "]}" : "}");
}

void dialogue_add_result(struct dialogue *dialogue, const struct answer_call *call,
                         const struct buffer *result)
{
    struct buffer *messages = &dialogue->messages;
    messages->failed |= result->failed;
    open_message(messages, "tool", buffer_text(result), result->size);
    buffer_printf(messages, ", \"tool_call_id\": \"call%05zu\", ", dialogue->n_results++);
    append_member(messages, "name", &call->name);
    buffer_append_text(messages, "}");
}

bool dialogue_tokens(const struct dialogue *dialogue, const struct chat_format *format,
                     struct tokenizer *tokenizer, struct tokens *tokens, struct reply_form *reply,
                     struct error *err)
{
    static const char name[] = "the conversation";
    struct buffer text = {0};
    buffer_printf(&text, "{\"messages\": [%s]%s", buffer_text(&dialogue->messages),
                  dialogue->options->no_thinking
                      ? ", \"chat_template_kwargs\": {\"enable_thinking\": false}"
                      : "");
    const char *effort = dialogue->options->reasoning_effort;
    if (effort) {
        buffer_append_text(&text, ", \"reasoning_effort\": ");
        json_append_string(&text, effort, strlen(effort));
    }
    if (dialogue->tools) {
        buffer_append_text(&text, ", \"tools\": ");
        json_append_value(&text, dialogue->tools);
    }
    buffer_append_text(&text, "}");
    struct json *request = NULL;
    if (buffer_check(&dialogue->messages, name, err) && buffer_check(&text, name, err))
        request = json_parse(text.data, text.size, name, err);
    struct prompt prompt = {0};
    tokens->count = 0;
    bool ok = request && chat_format_render(format, request, &prompt, err) &&
              tokenizer_encode_prompt(tokenizer, &prompt, tokens, err);
    if (ok)
        *reply = chat_format_reply(format, &prompt);
    prompt_free(&prompt);
    json_free(request);
    buffer_free(&text);
    return ok;
}

bool attach_image_file(struct images *images, const struct model *model, const char *path,
                       struct error *err)
{
    if (!images_check_model(model, err))
        return false;
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return error_errno(err, errno, "cannot open %s", path);
    struct buffer bytes = {0};
    bool ok =
        file_read_stream(fd, path, IMAGE_MAX_FILE_BYTES, &bytes, err) &&
        images_attach(images, model, (const uint8_t *)buffer_text(&bytes), bytes.size, path, err);
    buffer_free(&bytes);
    close(fd);
    return ok;
}

static void print_safely(FILE *stream, const char *text, size_t size)
{
    bool is_terminal = isatty(fileno(stream));
    for (size_t i = 0; i < size; i++)
        if (!is_terminal || (unsigned char)text[i] >= ' ' || text[i] == '\n' || text[i] == '\t')
            putc(text[i], stream);
    fflush(stream);
}

static bool reasoning_line_is_open;

void print_answer_text(const char *text, size_t size)
{
    if (reasoning_line_is_open)
        fputs("\n", stderr);
    reasoning_line_is_open = false;
    print_safely(stdout, text, size);
}

void print_reasoning_text(const char *text, size_t size)
{
    /* Each piece ends its own dimming, so that an interrupt leaves the terminal as it was. */
    const char *no_color = getenv("NO_COLOR");
    bool dims = isatty(STDERR_FILENO) && !(no_color && *no_color);
    fputs(dims ? "\033[2m" : "", stderr);
    print_safely(stderr, text, size);
    fputs(dims ? "\033[0m" : "", stderr);
    reasoning_line_is_open = true;
}
