/* Small parts for writing one JSON request from another. */
#pragma once

#include "coordinator/api/fields.h"

#include <string.h>

static inline bool has_type(const struct json *object, const char *type)
{
    return strcmp(json_string(json_get(object, "type"), ""), type) == 0;
}

static inline void begin_element(struct buffer *elements, const char *opening)
{
    buffer_printf(elements, "%s%s", elements->size ? "," : "", opening);
}

/* Moves one buffer's bytes, and its failure, into another. */
static inline void pour(struct buffer *out, struct buffer *from)
{
    buffer_append(out, buffer_text(from), from->size);
    out->failed |= from->failed;
    buffer_free(from);
}

static inline void pour_string(struct buffer *out, struct buffer *from)
{
    json_append_string(out, buffer_text(from), from->size);
    out->failed |= from->failed;
    buffer_free(from);
}

static inline void append_text_of(struct buffer *out, const struct json *string)
{
    buffer_append(out, json_string(string, ""), json_string_size(string));
}

/* Appends `,"key":value`, unless the value is absent. */
static inline void append_member(struct buffer *out, const char *key, const struct json *value)
{
    if (!value)
        return;
    buffer_printf(out, ",\"%s\":", key);
    json_append_value(out, value);
}

static inline bool need(const struct json *object, const char *key, enum json_kind kind,
                        struct api_error *error)
{
    return json_get(object, key) ? field_is(object, key, kind, error)
                                 : field_refuse(error, key, "'%s' is missing", key);
}

/* Takes over the text. NULL unless `ok`. */
static inline struct json *end_translation(struct buffer *out, bool ok, struct api_error *error)
{
    struct json *translated = NULL;
    if (ok && buffer_check(out, "the request", &error->err))
        translated = json_parse(out->data, out->size, "the request", &error->err);
    if (ok && !translated)
        error->status = error->err.kind == ERROR_NO_MEMORY ? 503 : 400;
    buffer_free(out);
    return translated;
}

/* Anything but a string adds nothing. */
static inline void append_paragraph(struct buffer *text, const struct json *string)
{
    if (json_string_size(string) == 0)
        return;
    buffer_append_text(text, text->size ? "\n\n" : "");
    append_text_of(text, string);
}

/* Closes a message's object, and empties its reasoning and the elements of its calls. */
static inline void end_message(struct buffer *messages, struct buffer *reasoning,
                               struct buffer *calls)
{
    if (reasoning->size || reasoning->failed) {
        buffer_append_text(messages, ",\"reasoning_content\":");
        pour_string(messages, reasoning);
    }
    if (calls->size || calls->failed) {
        buffer_append_text(messages, ",\"tool_calls\":[");
        pour(messages, calls);
        buffer_append_text(messages, "]");
    }
    buffer_append_text(messages, "}");
}
