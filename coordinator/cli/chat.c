#include "coordinator/cli/commands.h"
#include "coordinator/cli/conversation.h"
#include "coordinator/cli/locate.h"
#include "coordinator/cli/shared_options.h"
#include "engine/base/log.h"

#include <editline/readline.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct chat {
    struct answer_options answer_options;
    struct runner_options runner_options;
    bool interactive;
    struct tokenizer *tokenizer;
    struct chat_format *format;
    struct generation_defaults defaults;
    struct runner *runner;
    struct sequence *sequence;
    struct conversation conversation;
    size_t opening_size; /* of the messages that /clear keeps */
};

static volatile sig_atomic_t interrupted;

static void on_interrupt(int signal_number)
{
    (void)signal_number;
    interrupted = 1;
}

/* Appends one line without its ending. False at the end of the input. */
static bool read_line(const struct chat *chat, const char *prompt, struct buffer *text)
{
    char *line = NULL;
    size_t capacity = 0;
    ssize_t size;
    if (chat->interactive) {
        line = readline(prompt);
        size = line ? (ssize_t)strlen(line) : -1;
        if (size > 0)
            add_history(line);
    } else {
        size = getline(&line, &capacity, stdin);
    }
    while (size > 0 && (line[size - 1] == '\n' || line[size - 1] == '\r'))
        size--;
    if (size >= 0)
        buffer_append(text, line, (size_t)size);
    free(line);
    return size >= 0;
}

/* A line that ends in a backslash goes on in the next. */
static bool read_message(const struct chat *chat, struct buffer *text)
{
    buffer_truncate(text, 0);
    if (!read_line(chat, "> ", text))
        return false;
    while (!text->failed && text->size > 0 && text->data[text->size - 1] == '\\') {
        text->data[text->size - 1] = '\n';
        if (!read_line(chat, "  ", text))
            break;
    }
    return true;
}

static bool answer_message(struct chat *chat, struct buffer *text, struct error *err)
{
    if (!buffer_check(text, "the message", err) || !file_decode_text(text, "the message", err))
        return false;
    struct conversation *conversation = &chat->conversation;
    size_t size_before = conversation->messages.size;
    conversation_add(conversation, "user", buffer_text(text), text->size);
    struct generation generation = generation_from_options(&chat->answer_options, &chat->defaults);
    generation.tokenizer = chat->tokenizer;
    generation.on_text = print_answer_text;
    generation.on_reasoning = print_reasoning_text;
    generation.interrupted = &interrupted;

    /* The first Ctrl-C ends the answer, and a second one the program. */
    interrupted = 0;
    if (chat->interactive)
        sigaction(SIGINT, &(struct sigaction){.sa_handler = on_interrupt, .sa_flags = SA_RESETHAND},
                  NULL);
    struct tokens prompt = {0};
    struct answer answer = {0};
    bool ok = conversation_tokens(conversation, chat->format, chat->tokenizer, &prompt,
                                  &generation.reply, err) &&
              generate(chat->runner, chat->sequence, &prompt, &generation, &answer, err);
    signal(SIGINT, SIG_DFL);

    if (ok || answer.text.size + answer.reasoning.size > 0)
        print_answer_text("\n", 1);
    if (ok) {
        conversation_add_answer(conversation, &answer);
        log_debug("%zu of %zu prompt tokens computed at %.1f tok/s, %zu new ones at %.1f tok/s",
                  answer.n_prefilled, prompt.count, answer_prefill_rate(&answer),
                  answer.tokens.count, answer_decode_rate(&answer));
        if (answer.finish == FINISH_LENGTH && answer.tokens.count < generation.max_tokens)
            log_warning("the context of %zu tokens is full; /clear starts again",
                        chat->runner->context);
    } else {
        buffer_truncate(&conversation->messages, size_before);
    }
    answer_free(&answer);
    tokens_free(&prompt);
    return ok;
}

static bool converse(struct chat *chat, struct error *err)
{
    if (chat->interactive) {
        setlocale(LC_CTYPE, "");
        log_info("/clear starts again and /exit leaves; Ctrl-C stops an answer; end a line with \\ "
                 "to go on in the next");
    }
    struct buffer text = {0};
    bool ok = true;
    while (ok && read_message(chat, &text)) {
        const char *line = buffer_text(&text);
        if (strcmp(line, "/exit") == 0 || strcmp(line, "/quit") == 0)
            break;
        if (strcmp(line, "/clear") == 0)
            buffer_truncate(&chat->conversation.messages, chat->opening_size);
        else if (text.size > strspn(line, " \t"))
            ok = answer_message(chat, &text, err);
        /* Someone at a terminal can mend the cause and ask again, with the conversation intact. */
        if (!ok && chat->interactive) {
            log_error("%s", err->message);
            ok = true;
        }
    }
    buffer_free(&text);
    return ok;
}

static bool start(struct chat *chat, const char *model, struct error *err)
{
    struct path folder;
    if (!locate_runnable_model(model, &folder, err))
        return false;
    chat->tokenizer = tokenizer_open(folder.text, err);
    chat->format = chat->tokenizer ? chat_format_open(folder.text, err) : NULL;
    chat->runner =
        chat->format ? runner_open(folder.text, model, &chat->runner_options, err) : NULL;
    if (!chat->runner)
        return false;
    chat->conversation = conversation_start(&chat->answer_options);
    chat->opening_size = chat->conversation.messages.size;
    chat->interactive = isatty(STDIN_FILENO) && isatty(STDOUT_FILENO);
    chat->sequence = sequence_new(chat->runner->model, chat->runner->context, err);
    return chat->sequence &&
           generation_defaults_load(&chat->defaults, folder.text, chat->tokenizer, err);
}

static bool chat_main(int argc, char **argv, struct error *err)
{
    static const struct usage usage = {"shimmer chat", "MODEL",
                                       "Holds a conversation, one message to a line."};
    struct chat chat = {answer_defaults, runner_defaults};
    const struct option_group groups[] = {
        {answer_specs, &chat.answer_options}, {runner_specs, &chat.runner_options}, {0}};
    const char *model;
    enum options_result parsed = options_parse(&usage, groups, argc, argv, &model, err);
    if (parsed != OPTIONS_RUN)
        return parsed == OPTIONS_DONE;
    bool ok = start(&chat, model, err) && converse(&chat, err);
    buffer_free(&chat.conversation.messages);
    generation_defaults_free(&chat.defaults);
    sequence_free(chat.sequence);
    runner_close(chat.runner);
    chat_format_close(chat.format);
    tokenizer_close(chat.tokenizer);
    return ok;
}

const struct command chat_command = {"chat", "hold a conversation", chat_main};
