/* Renders a JSON list of cases from stdin: {"template", "variables"}, or {"folder", "request"}.
 * Prints a line of JSON for each: its "error", or its "text" and a digit per byte for "literal". */
#include "engine/base/file.h"
#include "engine/base/options.h"
#include "engine/text/chat.h"
#include "engine/text/jinja/jinja.h"

#include <string.h>
#include <unistd.h>

static struct value variables(struct vm *vm, const void *context)
{
    return value_from_json(vm, context);
}

static bool render(const struct json *item, struct prompt *prompt, struct error *err)
{
    const struct json *source = json_get(item, "template");
    if (source) {
        struct jinja *jinja = jinja_compile(json_string(source, ""), json_string_size(source), err);
        bool done =
            jinja && jinja_render(jinja, variables, json_get(item, "variables"), prompt, err);
        jinja_free(jinja);
        return done;
    }
    struct chat_format *format = chat_format_open(json_string(json_get(item, "folder"), ""), err);
    bool done = format && chat_format_render(format, json_get(item, "request"), prompt, err);
    chat_format_close(format);
    return done;
}

static void answer(const struct json *item)
{
    struct error err;
    struct prompt prompt = {0};
    struct buffer line = {0};
    if (render(item, &prompt, &err)) {
        buffer_append_text(&line, "{\"text\": ");
        json_append_string(&line, buffer_text(&prompt.text), prompt.text.size);
        buffer_append_text(&line, ", \"literal\": \"");
        for (size_t i = 0; i < prompt.literal.size; i++)
            buffer_append(&line, prompt.literal.data[i] ? "1" : "0", 1);
        buffer_append_text(&line, "\"");
    } else {
        buffer_append_text(&line, "{\"error\": ");
        json_append_string(&line, err.message, strlen(err.message));
    }
    printf("%s}\n", buffer_text(&line));
    buffer_free(&line);
    prompt_free(&prompt);
}

int main(void)
{
    struct error err;
    struct buffer input = {0};
    struct json *cases = NULL;
    if (file_read_stream(STDIN_FILENO, "stdin", JSON_MAX_FILE_BYTES, &input, &err))
        cases = json_parse(buffer_text(&input), input.size, "stdin", &err);
    buffer_free(&input);
    if (!cases)
        return exit_code_of(&err);
    for (size_t i = 0; i < json_count(cases); i++)
        answer(json_at(cases, i));
    json_free(cases);
    return 0;
}
