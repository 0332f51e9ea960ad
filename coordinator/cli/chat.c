#include "coordinator/cli/commands.h"
#include "coordinator/cli/dialogue.h"
#include "coordinator/cli/locate.h"
#include "coordinator/cli/shared_options.h"
#include "coordinator/cli/toolbox.h"
#include "engine/base/log.h"
#include "engine/base/utf8.h"

#include <editline/readline.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <wordexp.h>

/* Calls that cannot be made ask the user nothing, so nothing else would end a run of them. */
#define MAX_INVALID_ROUNDS 4
#define BLANKS " \t"

struct chat {
    struct answer_options answer_options;
    struct runner_options runner_options;
    struct toolbox_options toolbox_options;
    struct toolbox *toolbox;
    bool interactive;
    struct tokenizer *tokenizer;
    struct chat_format *format;
    struct generation_defaults defaults;
    struct runner *runner;
    struct sequence *sequence;
    struct dialogue dialogue;
    size_t opening_size; /* of the messages that /clear keeps */
    struct images images;
    size_t n_sent_images; /* the rest go with the next message */
};

static volatile sig_atomic_t interrupted;

static void on_interrupt(int signal_number)
{
    if (interrupted)
        children_die_with_us(signal_number);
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

static bool write_answer(struct chat *chat, struct answer *answer, struct error *err)
{
    struct generation generation = generation_from_options(&chat->answer_options, &chat->defaults);
    generation.tokenizer = chat->tokenizer;
    generation.tools = chat->dialogue.tools;
    generation.on_text = print_answer_text;
    generation.on_reasoning = print_reasoning_text;
    generation.interrupted = &interrupted;
    struct tokens prompt = {0};
    bool ok = dialogue_tokens(&chat->dialogue, chat->format, chat->tokenizer, &prompt,
                              &generation.reply, err) &&
              images_place(&chat->images, chat->runner->model, &prompt, err) &&
              generate(chat->runner, chat->sequence, &prompt, &generation, answer, err);
    if ((ok && answer->n_calls == 0) || answer->text.size + answer->reasoning.size > 0)
        print_answer_text("\n", 1);
    if (ok) {
        dialogue_add_answer(&chat->dialogue, answer);
        log_debug("%zu of %zu prompt tokens computed at %.1f tok/s, %zu new ones at %.1f tok/s",
                  answer->n_prefilled, prompt.count, answer_prefill_rate(answer),
                  answer->tokens.count, answer_decode_rate(answer));
        if (answer->finish == FINISH_LENGTH && answer->tokens.count < generation.max_tokens)
            log_warning("the context of %zu tokens is full; /clear starts again",
                        chat->runner->context);
        if (answer->finish != FINISH_STOP && answer->n_calls > 0)
            log_warning("the answer was cut short, so its tool calls are not made");
    }
    tokens_free(&prompt);
    return ok;
}

/* Even at a token for each byte, a result leaves half of the context to the conversation. */
static void fit_result(const struct chat *chat, struct buffer *result)
{
    size_t size = result->size, limit = chat->runner->context / 2;
    if (size <= limit)
        return;
    buffer_truncate(result, utf8_valid_prefix(result->data, limit));
    log_warning("the model gets only %zu of the result's %zu bytes; a larger --ctx gives it more",
                result->size, size);
    buffer_printf(result, "\n[%zu more bytes were left out]", size - result->size);
}

/* Gives each call its result. CALL_INVALID only if all of them were. */
static enum call_end make_calls(struct chat *chat, const struct answer *answer)
{
    enum call_end outcome = CALL_INVALID;
    for (size_t i = 0; i < answer->n_calls; i++) {
        const struct answer_call *call = &answer->calls[i];
        struct buffer result = {0};
        enum call_end end =
            toolbox_call(chat->toolbox, buffer_text(&call->name), &call->arguments, &result);
        if (end != CALL_INVALID && outcome != CALL_ABANDONED)
            outcome = end;
        fit_result(chat, &result);
        dialogue_add_result(&chat->dialogue, call, &result);
        buffer_free(&result);
    }
    return outcome;
}

/* Goes between the model and the tools until the model has answered. */
static bool take_turn(struct chat *chat, struct error *err)
{
    for (size_t n_invalid = 0; n_invalid < MAX_INVALID_ROUNDS;) {
        struct answer answer = {0};
        bool ok = write_answer(chat, &answer, err);
        bool has_calls = ok && answer.finish == FINISH_STOP && answer.n_calls > 0;
        enum call_end end = has_calls ? make_calls(chat, &answer) : CALL_ABANDONED;
        answer_free(&answer);
        if (end == CALL_ABANDONED)
            return ok;
        n_invalid = end == CALL_INVALID ? n_invalid + 1 : 0;
    }
    log_warning("the model keeps making calls that cannot be run, so its turn ends here");
    return true;
}

static bool answer_message(struct chat *chat, const struct buffer *text, struct error *err)
{
    size_t size_before = chat->dialogue.messages.size;
    dialogue_add_user(&chat->dialogue, chat->images.count - chat->n_sent_images, buffer_text(text),
                      text->size);

    /* The first Ctrl-C ends the answer or the call, and a second one the program. */
    interrupted = 0;
    struct sigaction usual;
    sigaction(SIGINT, chat->interactive ? &(struct sigaction){.sa_handler = on_interrupt} : NULL,
              &usual);
    bool ok = take_turn(chat, err);
    sigaction(SIGINT, &usual, NULL);
    if (!ok) {
        buffer_truncate(&chat->dialogue.messages, size_before);
        if (chat->images.count > chat->n_sent_images)
            error_context(err, "the message and its images were dropped");
        images_truncate(&chat->images, chat->n_sent_images);
    }
    chat->n_sent_images = chat->images.count;
    return ok;
}

static void clear(struct chat *chat)
{
    buffer_truncate(&chat->dialogue.messages, chat->opening_size);
    images_truncate(&chat->images, 0);
    chat->n_sent_images = 0;
}

/* Splits as a shell would, since that is how a terminal types the files that are dropped on it.
 * False unless the first word names a file. */
static bool split_names(const char *text, wordexp_t *names)
{
    /* glibc crashes on some uses of ${. */
    if (path_exists(text) || strstr(text, "${") || wordexp(text, names, WRDE_NOCMD) != 0)
        return false;
    if (names->we_wordc == 1 || (names->we_wordc > 1 && path_exists(names->we_wordv[0])))
        return true;
    wordfree(names);
    return false;
}

/* Adds all the files, or none. */
static bool add_images(struct chat *chat, const char *text, struct error *err)
{
    text += strspn(text, BLANKS);
    if (!*text)
        return error_set(err, ERROR_INVALID, "/image needs the name of a PNG or JPEG file");
    wordexp_t names;
    bool is_split = split_names(text, &names), ok = true;
    size_t before = chat->images.count, count = is_split ? names.we_wordc : 1;
    for (size_t i = 0; ok && i < count; i++)
        ok = attach_image_file(&chat->images, chat->runner->model,
                               is_split ? names.we_wordv[i] : text, err);
    if (is_split)
        wordfree(&names);
    if (!ok) {
        images_truncate(&chat->images, before);
        return count > 1 && err->kind == ERROR_NOT_FOUND
                   ? error_context(err, "/image takes only files, and the message comes next")
                   : false;
    }
    if (chat->interactive)
        log_info("the %s with your next message", count > 1 ? "images go" : "image goes");
    return true;
}

/* What follows "/image", without the blanks at its end; NULL for any other line. */
static const char *image_argument(struct buffer *line)
{
    const size_t size = strlen("/image");
    if (strncmp(buffer_text(line), "/image", size) != 0 || !strchr(BLANKS, line->data[size]))
        return NULL;
    while (line->size > size && strchr(BLANKS, line->data[line->size - 1]))
        buffer_truncate(line, line->size - 1);
    return line->data + size;
}

static bool obey(struct chat *chat, struct buffer *text, bool *is_over, struct error *err)
{
    /* This comes first, or a byte order mark would make a message of a command. */
    if (!buffer_check(text, "the message", err) || !file_decode_text(text, "the message", err))
        return false;
    const char *names = image_argument(text), *line = buffer_text(text);
    if (names)
        return add_images(chat, names, err);
    if (strcmp(line, "/exit") == 0 || strcmp(line, "/quit") == 0)
        *is_over = true;
    else if (strcmp(line, "/clear") == 0)
        clear(chat);
    else if (text->size > strspn(line, BLANKS))
        return answer_message(chat, text, err);
    return true;
}

static bool converse(struct chat *chat, struct error *err)
{
    if (chat->interactive) {
        setlocale(LC_CTYPE, "");
        log_info("/clear starts again and /exit leaves; Ctrl-C stops an answer; end a line with \\ "
                 "to go on in the next");
        if (chat->runner->model->extras[EXTRA_VISION].weights)
            log_info("/image FILE adds a PNG or JPEG to your next message");
    }
    struct buffer text = {0};
    bool ok = true, is_over = false;
    while (ok && !is_over && read_message(chat, &text)) {
        ok = obey(chat, &text, &is_over, err);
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
    chat->dialogue = dialogue_start(&chat->answer_options);
    chat->opening_size = chat->dialogue.messages.size;
    chat->interactive = isatty(STDIN_FILENO) && isatty(STDOUT_FILENO);
    if (chat->toolbox_options.commands.count > 0) {
        chat->toolbox = toolbox_open(&chat->toolbox_options, &interrupted, err);
        if (!chat->toolbox)
            return false;
        chat->dialogue.tools = toolbox_tools(chat->toolbox);
    }
    chat->sequence = sequence_new(chat->runner->model, chat->runner->context, err);
    if (!chat->sequence)
        return false;
    chat->images.interrupted = &interrupted;
    chat->sequence->images = &chat->images;
    return generation_defaults_load(&chat->defaults, folder.text, chat->tokenizer, err);
}

static bool chat_main(int argc, char **argv, struct error *err)
{
    static const struct usage usage = {"shimmer chat", "MODEL",
                                       "Holds a conversation, one message to a line."};
    struct chat chat = {answer_defaults, runner_defaults, toolbox_defaults};
    const struct option_group groups[] = {{answer_specs, &chat.answer_options},
                                          {runner_specs, &chat.runner_options},
                                          {toolbox_specs, &chat.toolbox_options},
                                          {0}};
    const char *model;
    enum options_result parsed = options_parse(&usage, groups, argc, argv, &model, err);
    if (parsed != OPTIONS_RUN)
        return parsed == OPTIONS_DONE;
    bool ok = start(&chat, model, err) && converse(&chat, err);
    toolbox_close(chat.toolbox);
    buffer_free(&chat.dialogue.messages);
    generation_defaults_free(&chat.defaults);
    sequence_free(chat.sequence);
    images_free(&chat.images);
    runner_close(chat.runner);
    chat_format_close(chat.format);
    tokenizer_close(chat.tokenizer);
    return ok;
}

const struct command chat_command = {"chat", "hold a conversation", chat_main};
