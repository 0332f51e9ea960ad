/* shimmer template: shows the prompt that a chat request becomes. */
#include "coordinator/cli/commands.h"
#include "coordinator/cli/locate.h"
#include "engine/base/log.h"
#include "engine/text/chat.h"

#include <errno.h>
#include <unistd.h>

static struct json *read_request(struct error *err)
{
    const char *name = "the request on stdin";
    if (isatty(STDIN_FILENO))
        log_info("type a chat request in JSON, then Ctrl-D");
    struct buffer text = {0};
    struct json *request = NULL;
    if (file_read_stream(STDIN_FILENO, name, JSON_MAX_FILE_BYTES, &text, err) &&
        file_decode_text(&text, name, err))
        request = json_parse(buffer_text(&text), text.size, name, err);
    buffer_free(&text);
    return request;
}

static bool write_prompt(const struct buffer *text, struct error *err)
{
    return (fwrite(buffer_text(text), 1, text->size, stdout) == text->size &&
            fflush(stdout) == 0) ||
           error_errno(err, errno, "cannot write the prompt");
}

static bool run_template(int argc, char **argv, struct error *err)
{
    static const struct usage usage = {
        "shimmer template", "MODEL",
        "Reads an OpenAI chat request on stdin, and prints the prompt that the model would see."};
    static const struct option_group no_options[] = {{0}};
    const char *model = NULL;
    enum options_result parsed = options_parse(&usage, no_options, argc, argv, &model, err);
    if (parsed != OPTIONS_RUN)
        return parsed == OPTIONS_DONE;
    struct path folder;
    if (!locate_model(model, FILES_TEMPLATE, &folder, err))
        return false;
    struct chat_format *format = chat_format_open(folder.text, err);
    struct json *request = format ? read_request(err) : NULL;
    struct prompt prompt = {0};
    bool done = request && chat_format_render(format, request, &prompt, err) &&
                write_prompt(&prompt.text, err);
    prompt_free(&prompt);
    json_free(request);
    chat_format_close(format);
    return done;
}

const struct command template_command = {"template", "print the prompt for a chat request",
                                         run_template};
