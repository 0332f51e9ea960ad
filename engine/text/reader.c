#include "engine/text/reader.h"

#include "engine/text/calls/parser.h"

#include <stdlib.h>

struct reply_reader {
    struct reply_splitter splitter;
    struct call_parser parser;
    bool reads_calls;
    reply_part_sink *sink;
    void *context;
};

static void take_character(struct reply_reader *reader, enum reply_channel channel,
                           const char *text, size_t size, bool is_special)
{
    if (channel != REPLY_REASONING && reader->reads_calls)
        call_parser_take(&reader->parser, text, size, is_special);
    else if (!is_special || channel == REPLY_CALLS)
        reader->sink(reader->context, channel == REPLY_REASONING ? PART_REASONING : PART_CONTENT,
                     text, size);
}

static void take_ordinary(void *context, enum reply_channel channel, const char *text, size_t size)
{
    take_character(context, channel, text, size, false);
}

static void take_special(void *context, enum reply_channel channel, const char *text, size_t size)
{
    take_character(context, channel, text, size, true);
}

struct reply_reader *reply_reader_new(struct reply_form form, const struct json *tools,
                                      reply_part_sink *sink, void *context, struct error *err)
{
    struct reply_reader *reader = malloc(sizeof *reader);
    if (!reader) {
        error_format(err, ERROR_NO_MEMORY, "out of memory for the answer");
        return NULL;
    }
    *reader = (struct reply_reader){
        .splitter = reply_splitter_start(form, take_ordinary, reader),
        .reads_calls = form.calls && json_count(tools) > 0,
        .sink = sink,
        .context = context,
    };
    reader->splitter.special_sink = take_special;
    call_parser_start(&reader->parser, form.calls, tools, sink, context);
    if (form.is_continued) {
        reader->parser.state = CALL_OUTSIDE;
        reader->parser.writer.has_content = true;
    }
    return reader;
}

void reply_reader_push(struct reply_reader *reader, const char *bytes, size_t size, bool is_special)
{
    reply_splitter_push(&reader->splitter, bytes, size, is_special);
}

enum reply_channel reply_reader_channel(const struct reply_reader *reader)
{
    if (reader->parser.state > CALL_OUTSIDE)
        return REPLY_CALLS;
    /* Between its think and response elements, Kimi has a tag to write before any content. */
    if (reader->splitter.channel == REPLY_OPENING && reader->splitter.markup->needs_special)
        return REPLY_REASONING;
    return reader->splitter.channel;
}

bool reply_reader_finish(struct reply_reader *reader, struct error *err)
{
    bool ok = reply_splitter_finish(&reader->splitter, err);
    ok = (call_parser_finish(&reader->parser) || error_no_memory(err, "a tool call")) && ok;
    free(reader);
    return ok;
}

const struct call_spelling *reply_call_spelling(struct reply_form form)
{
    return form.calls ? &form.calls->spelling : NULL;
}
