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

/* Appends `,"key":value`, whatever the key and the value are. */
static inline void copy_member(struct buffer *out, const struct json_member *member)
{
    buffer_append_text(out, ",");
    json_append_string(out, member->key, strlen(member->key));
    buffer_append_text(out, ":");
    json_append_value(out, member->value);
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

/* A message's content, gathered both ways: it is sent as parts only if it has an image. */
struct content {
    struct buffer text, parts;
    bool has_image;
};

static inline void add_text(struct content *content, const char *text, size_t size)
{
    if (size == 0)
        return;
    buffer_append_text(&content->text, content->text.size ? "\n\n" : "");
    buffer_append(&content->text, text, size);
    begin_element(&content->parts, "{\"type\":\"text\",\"text\":");
    json_append_string(&content->parts, text, size);
    buffer_append_text(&content->parts, "}");
}

static inline void add_string(struct content *content, const struct json *string)
{
    add_text(content, json_string(string, ""), json_string_size(string));
}

/* Empties `url`. */
static inline void add_image_url(struct content *content, struct buffer *url)
{
    begin_element(&content->parts, "{\"type\":\"image_url\",\"image_url\":{\"url\":");
    pour_string(&content->parts, url);
    buffer_append_text(&content->parts, "}}");
    content->has_image = true;
}

/* Leaves the message's object open, and the content empty. */
static inline void begin_message(struct buffer *messages, const char *role, struct content *content)
{
    begin_element(messages, "{\"role\":");
    json_append_string(messages, role, strlen(role));
    buffer_append_text(messages, ",\"content\":");
    if (content->has_image) {
        buffer_append_text(messages, "[");
        pour(messages, &content->parts);
        buffer_append_text(messages, "]");
    } else {
        pour_string(messages, &content->text);
    }
    buffer_free(&content->text);
    buffer_free(&content->parts);
    content->has_image = false;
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
