/* Writes calls to a reader's sink, with arguments that always add up to a JSON object. A value
 * that is sure to be a string goes out as it comes. Any other is held to its end, since it stays a
 * string unless it parses as its type. One thread uses a writer at a time. */
#pragma once

#include "engine/text/reader.h"

/* What the model's markup says about a value. */
enum value_claim {
    CLAIM_NONE,
    CLAIM_STRING,
    CLAIM_JSON,
};

/* Start with `tools`, `sink` and `context`, and zeros. */
struct call_writer {
    const struct json *tools;
    reply_part_sink *sink;
    void *context;
    bool has_content, in_call, has_arguments, in_value, in_string;
    const struct json *function; /* NULL if no tool has the call's name */
    unsigned types;
    enum value_claim claim;
    struct buffer value; /* while it may be other than a string */
    struct buffer out;
};

void call_writer_content(struct call_writer *writer, const char *text, size_t size);
/* False, with nothing written, if this cannot be a tool's name. */
bool call_writer_begin(struct call_writer *writer, const struct buffer *name);
void call_writer_key(struct call_writer *writer, const struct buffer *key, enum value_claim claim);
/* Takes whole characters. */
void call_writer_value(struct call_writer *writer, const char *text, size_t size);
/* Each of these two does nothing if there is nothing to end. */
void call_writer_end_value(struct call_writer *writer);
void call_writer_end(struct call_writer *writer);
/* Frees the writer, and returns false if it ever ran out of memory. */
bool call_writer_free(struct call_writer *writer);
