#include "engine/text/reader.h"

#include "engine/text/calls/parser.h"

#include <stdlib.h>

struct reply_reader {
    struct reply_splitter splitter;
    struct call_parser parser;
    bool reads_calls, is_cut, lacked_memory;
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
    reader->splitter.expects_no_calls = !reader->reads_calls;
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
    return reader->reads_calls && reader->parser.state > CALL_OUTSIDE ? REPLY_CALLS
                                                                      : reader->splitter.channel;
}

static void end_calls(struct reply_reader *reader)
{
    if (reader->reads_calls && !call_parser_finish(&reader->parser))
        reader->lacked_memory = true;
    reader->reads_calls = false;
}

void reply_reader_end_markup(struct reply_reader *reader)
{
    reply_splitter_end_markup(&reader->splitter);
    end_calls(reader);
}

void reply_reader_cut(struct reply_reader *reader)
{
    reader->is_cut = true;
}

bool reply_reader_finish(struct reply_reader *reader, struct error *err)
{
    bool ok = reply_splitter_finish(&reader->splitter, err);
    if (reader->is_cut && reply_reader_channel(reader) == REPLY_CALLS)
        call_parser_cut(&reader->parser);
    end_calls(reader);
    ok = (!reader->lacked_memory || error_no_memory(err, "a tool call")) && ok;
    free(reader);
    return ok;
}

const struct call_spelling *reply_call_spelling(struct reply_form form)
{
    return form.calls ? &form.calls->spelling : NULL;
}
