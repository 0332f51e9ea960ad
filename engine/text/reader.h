/* Reads a model's reply while it is written: its reasoning, its content, and its tool calls as
 * JSON, whatever the model's own syntax for them. The result is the same wherever the stream is
 * cut. One thread uses a reader at a time. */
#pragma once

#include "engine/base/json.h"
#include "engine/text/reply.h"

enum reply_part {
    PART_REASONING,
    PART_CONTENT,
    PART_CALL,      /* a call begins; the text is its whole name */
    PART_ARGUMENTS, /* more of the latest call's arguments, which add up to a JSON object */
};

/* Gets valid UTF-8, and never an empty piece. */
typedef void reply_part_sink(void *context, enum reply_part part, const char *text, size_t size);

struct reply_reader;

/* `form` is from chat_format_reply. `tools` is the request's list, which gives the arguments their
 * types and must outlive the reader; without it, nothing is taken for a call. */
struct reply_reader *reply_reader_new(struct reply_form form, const struct json *tools,
                                      reply_part_sink *sink, void *context, struct error *err);
/* As reply_splitter_push. */
void reply_reader_push(struct reply_reader *reader, const char *bytes, size_t size,
                       bool is_special);
/* The channel that the next bytes would go to. */
enum reply_channel reply_reader_channel(const struct reply_reader *reader);
/* All that follows is content, whatever markers it has: for an answer that is held to JSON. */
void reply_reader_end_markup(struct reply_reader *reader);
/* Says, before finishing, that a limit stopped the model. The half of a tag, name or key that it
 * was writing is then no content, and the arguments of an unfinished call stay unclosed. */
void reply_reader_cut(struct reply_reader *reader);
/* Lets out what was held back, and frees the reader. Fails if it ever ran out of memory. */
bool reply_reader_finish(struct reply_reader *reader, struct error *err);

/* How a model spells one call, for `tool_choice` to make it write one. Markers are in the text as
 * tokenizer_encode recognises them. */
struct call_spelling {
    const char *before_name; /* from where content could begin */
    const char *after_name;
    /* If the arguments that follow are one JSON object, what comes after it and ends the calls.
     * NULL if they are in a markup of the model's own. */
    const char *after_json;
    /* What stands for `after_name` in a call without arguments, or NULL if it is the same. */
    const char *after_lone_name;
};

/* NULL if the model has no known way to call tools. */
const struct call_spelling *reply_call_spelling(struct reply_form form);
