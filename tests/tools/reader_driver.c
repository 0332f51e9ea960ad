/* Reads replies as the model in the folder argv[1] writes them. Takes {"request", "replies"} on
 * stdin, and prints a line for each reply: its parts, as a list of [part, text]. It fails if they
 * depend on where the stream is cut.
 *
 * A reply has "texts", which are in turn ordinary and a special token. With "is_cut", a limit ended
 * it. With "is_open", only what comes out before the end is printed. With "every_cut", it is also
 * cut in two at each byte. */
#include "engine/base/common.h"
#include "engine/base/file.h"
#include "engine/base/utf8.h"
#include "engine/text/chat.h"
#include "engine/text/reader.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static struct error err;
static struct reply_form form;
static const struct json *tools;

struct record {
    struct buffer line, text;
    enum reply_part part;
    bool is_deaf;
};

static void require(bool ok, const char *otherwise)
{
    if (ok)
        return;
    fprintf(stderr, "%s\n", otherwise);
    exit(1);
}

static void flush(struct record *record)
{
    static const char *const names[] = {"reasoning", "content", "call", "arguments"};
    if (record->text.size == 0)
        return;
    buffer_printf(&record->line, "%s[\"%s\", ", record->line.size ? ", " : "", names[record->part]);
    json_append_string(&record->line, record->text.data, record->text.size);
    buffer_append_text(&record->line, "]");
    buffer_truncate(&record->text, 0);
}

static void collect(void *context, enum reply_part part, const char *text, size_t size)
{
    struct record *record = context;
    require(size > 0 && utf8_valid_prefix(text, size) == size, "a piece is empty or not UTF-8");
    if (record->is_deaf)
        return;
    if (part != record->part || part == PART_CALL)
        flush(record);
    record->part = part;
    buffer_append(&record->text, text, size);
}

/* Ordinary text is cut before byte `first` of the reply, and then every `step` bytes. */
static struct buffer read_reply(const struct json *reply, size_t first, size_t step)
{
    struct record record = {0};
    struct reply_reader *reader = reply_reader_new(form, tools, collect, &record, &err);
    require(reader != NULL, err.message);
    const struct json *texts = json_get(reply, "texts");
    for (size_t i = 0, offset = 0; i < json_count(texts); i++) {
        const char *text = json_string(json_at(texts, i), "");
        for (size_t left = json_string_size(json_at(texts, i)); left > 0;) {
            size_t size = i % 2 ? left : min_size(left, offset < first ? first - offset : step);
            reply_reader_push(reader, text, size, i % 2);
            text += size;
            offset += size;
            left -= size;
        }
    }
    record.is_deaf = json_flag(json_get(reply, "is_open"), false);
    if (json_flag(json_get(reply, "is_cut"), false))
        reply_reader_cut(reader);
    require(reply_reader_finish(reader, &err), err.message);
    flush(&record);
    buffer_free(&record.text);
    return record.line;
}

static void compare(const struct buffer *whole, struct buffer other)
{
    require(strcmp(buffer_text(whole), buffer_text(&other)) == 0, buffer_text(&other));
    buffer_free(&other);
}

static void print_reply(const struct json *reply)
{
    struct buffer whole = read_reply(reply, 0, SIZE_MAX);
    compare(&whole, read_reply(reply, 0, 1));
    const struct json *texts = json_get(reply, "texts");
    size_t n_cuts = 0;
    for (size_t i = 0; json_flag(json_get(reply, "every_cut"), false) && i < json_count(texts); i++)
        n_cuts += json_string_size(json_at(texts, i));
    for (size_t cut = 1; cut < n_cuts; cut++)
        compare(&whole, read_reply(reply, cut, SIZE_MAX));
    printf("[%s]\n", buffer_text(&whole));
    buffer_free(&whole);
}

int main(int argc, char **argv)
{
    require(argc == 2, "usage: reader_driver FOLDER");
    struct buffer input = {0};
    require(file_read_stream(STDIN_FILENO, "stdin", JSON_MAX_FILE_BYTES, &input, &err),
            err.message);
    struct json *job = json_parse(buffer_text(&input), input.size, "stdin", &err);
    struct chat_format *format = job ? chat_format_open(argv[1], &err) : NULL;
    struct prompt prompt = {0};
    const struct json *request = json_get(job, "request"), *replies = json_get(job, "replies");
    require(format && chat_format_render(format, request, &prompt, &err), err.message);
    form = chat_format_reply(format, &prompt);
    tools = json_get(request, "tools");
    for (size_t i = 0; i < json_count(replies); i++)
        print_reply(json_at(replies, i));
    prompt_free(&prompt);
    chat_format_close(format);
    json_free(job);
    buffer_free(&input);
    return 0;
}
