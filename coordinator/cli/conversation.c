#include "coordinator/cli/conversation.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

void conversation_add(struct conversation *conversation, const char *role, const char *text,
                      size_t size)
{
    struct buffer *messages = &conversation->messages;
    buffer_printf(messages, "%s{\"role\": \"%s\", \"content\": ", messages->size ? ", " : "", role);
    json_append_string(messages, text, size);
    buffer_append_text(messages, "}");
}

struct conversation conversation_start(const struct answer_options *options)
{
    struct conversation conversation = {.options = options};
    if (options->system)
        conversation_add(&conversation, "system", options->system, strlen(options->system));
    return conversation;
}

void conversation_add_answer(struct conversation *conversation, const struct answer *answer)
{
    struct buffer *messages = &conversation->messages;
    conversation_add(conversation, "assistant", buffer_text(&answer->text), answer->text.size);
    if (answer->reasoning.size == 0 || messages->failed)
        return;
    buffer_truncate(messages, messages->size - strlen("}"));
    buffer_append_text(messages, ", \"reasoning_content\": ");
    json_append_string(messages, answer->reasoning.data, answer->reasoning.size);
    buffer_append_text(messages, "}");
}

bool conversation_tokens(const struct conversation *conversation, const struct chat_format *format,
                         struct tokenizer *tokenizer, struct tokens *tokens,
                         struct reply_form *reply, struct error *err)
{
    static const char name[] = "the conversation";
    struct buffer text = {0};
    buffer_printf(&text, "{\"messages\": [%s]%s", buffer_text(&conversation->messages),
                  conversation->options->no_thinking
                      ? ", \"chat_template_kwargs\": {\"enable_thinking\": false}"
                      : "");
    const char *effort = conversation->options->reasoning_effort;
    if (effort) {
        buffer_append_text(&text, ", \"reasoning_effort\": ");
        json_append_string(&text, effort, strlen(effort));
    }
    buffer_append_text(&text, "}");
    struct json *request = NULL;
    if (buffer_check(&conversation->messages, name, err) && buffer_check(&text, name, err))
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
