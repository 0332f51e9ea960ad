#include "coordinator/cli/conversation.h"

#include <stdio.h>
#include <unistd.h>

void conversation_add(struct conversation *conversation, const char *role, const char *text,
                      size_t size)
{
    struct buffer *messages = &conversation->messages;
    buffer_printf(messages, "%s{\"role\": \"%s\", \"content\": ", messages->size ? ", " : "", role);
    json_append_string(messages, text, size);
    buffer_append_text(messages, "}");
}

bool conversation_tokens(const struct conversation *conversation, const struct chat_format *format,
                         struct tokenizer *tokenizer, struct tokens *tokens, struct error *err)
{
    static const char name[] = "the conversation";
    struct buffer text = {0};
    buffer_printf(&text, "{\"messages\": [%s]%s}", buffer_text(&conversation->messages),
                  conversation->no_thinking
                      ? ", \"chat_template_kwargs\": {\"enable_thinking\": false}"
                      : "");
    struct json *request = NULL;
    if (buffer_check(&conversation->messages, name, err) && buffer_check(&text, name, err))
        request = json_parse(text.data, text.size, name, err);
    struct prompt prompt = {0};
    tokens->count = 0;
    bool ok = request && chat_format_render(format, request, &prompt, err) &&
              tokenizer_encode_prompt(tokenizer, &prompt, tokens, err);
    prompt_free(&prompt);
    json_free(request);
    buffer_free(&text);
    return ok;
}

void print_answer_text(const char *text, size_t size)
{
    bool is_terminal = isatty(STDOUT_FILENO);
    for (size_t i = 0; i < size; i++)
        if (!is_terminal || (unsigned char)text[i] >= ' ' || text[i] == '\n' || text[i] == '\t')
            putchar(text[i]);
    fflush(stdout);
}
