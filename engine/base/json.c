#include "engine/base/json.h"

#include "engine/base/file.h"
#include "engine/base/hash.h"
#include "engine/base/utf8.h"

#include <json-c/json.h>
#include <stdlib.h>
#include <string.h>

static struct json_object *unwrap(const struct json *value)
{
    return (struct json_object *)value;
}

/* json-c cuts a key at \u0000, which would silently merge two keys. */
static bool has_nul_in_key(const char *text, size_t size)
{
    if (!memmem(text, size, "\\u0000", 6))
        return false;
    bool in_string = false, saw_nul = false;
    for (size_t at = 0; at < size; at++) {
        if (in_string && text[at] == '\\') {
            saw_nul |= size - at >= 6 && memcmp(text + at, "\\u0000", 6) == 0;
            at++;
        } else if (text[at] == '"') {
            in_string = !in_string;
            saw_nul &= !in_string;
        } else if (!in_string && text[at] == ':' && saw_nul) {
            return true;
        }
    }
    return false;
}

static size_t line_at(const char *text, size_t offset)
{
    size_t line = 1;
    for (size_t at = 0; at < offset; at++)
        line += text[at] == '\n';
    return line;
}

static bool check_parse(struct json_tokener *tokener, const struct json *document, const char *text,
                        size_t size, const char *name, struct error *err)
{
    enum json_tokener_error code = json_tokener_get_error(tokener);
    size_t end = json_tokener_get_parse_end(tokener);
    if (code == json_tokener_error_depth)
        return error_set(err, ERROR_INVALID, "%s nests deeper than the limit of %d levels", name,
                         JSON_MAX_DEPTH);
    if (code == json_tokener_continue)
        return error_set(err, ERROR_INVALID, "%s is not valid JSON: it is empty or cut short",
                         name);
    if (code != json_tokener_success || end < size)
        return error_set(err, ERROR_INVALID, "%s is not valid JSON: %s on line %zu", name,
                         code == json_tokener_success ? "text follows its end"
                                                      : json_tokener_error_desc(code),
                         line_at(text, end));
    if (json_kind(document) < JSON_ARRAY)
        return error_set(err, ERROR_INVALID, "%s must be a JSON object or array", name);
    if (has_nul_in_key(text, size))
        return error_set(err, ERROR_UNSUPPORTED, "%s has a key that contains \\u0000", name);
    return true;
}

struct json *json_parse(const char *text, size_t size, const char *name, struct error *err)
{
    if (size > JSON_MAX_FILE_BYTES) {
        error_set(err, ERROR_INVALID, "%s is larger than the limit of 256 MiB", name);
        return NULL;
    }
    struct json_tokener *tokener = json_tokener_new_ex(JSON_MAX_DEPTH);
    if (!tokener) {
        error_no_memory(err, name);
        return NULL;
    }
    struct json *document = (struct json *)json_tokener_parse_ex(tokener, text, (int)size);
    if (!check_parse(tokener, document, text, size, name, err)) {
        json_free(document);
        document = NULL;
    }
    json_tokener_free(tokener);
    return document;
}

struct json *json_load(const char *path, struct error *err)
{
    struct buffer content = {0};
    struct json *document = NULL;
    if (file_read(path, JSON_MAX_FILE_BYTES, &content, err) &&
        file_decode_text(&content, path, err))
        document = json_parse(buffer_text(&content), content.size, path, err);
    buffer_free(&content);
    return document;
}

void json_free(struct json *document)
{
    json_object_put(unwrap(document));
}

enum json_kind json_kind(const struct json *value)
{
    static const enum json_kind kinds[] = {
        [json_type_null] = JSON_NULL,     [json_type_boolean] = JSON_BOOL,
        [json_type_int] = JSON_INT,       [json_type_double] = JSON_FLOAT,
        [json_type_string] = JSON_STRING, [json_type_array] = JSON_ARRAY,
        [json_type_object] = JSON_OBJECT,
    };
    return kinds[json_object_get_type(unwrap(value))];
}

bool json_is_number(const struct json *value)
{
    return json_kind(value) == JSON_INT || json_kind(value) == JSON_FLOAT;
}

const struct json *json_get(const struct json *object, const char *key)
{
    return (const struct json *)json_object_object_get(unwrap(object), key);
}

bool json_has(const struct json *object, const char *key)
{
    return json_object_object_get_ex(unwrap(object), key, NULL);
}

size_t json_count(const struct json *value)
{
    if (json_kind(value) == JSON_OBJECT)
        return (size_t)json_object_object_length(unwrap(value));
    return json_kind(value) == JSON_ARRAY ? json_object_array_length(unwrap(value)) : 0;
}

const struct json *json_at(const struct json *array, size_t index)
{
    if (json_kind(array) != JSON_ARRAY)
        return NULL;
    return (const struct json *)json_object_array_get_idx(unwrap(array), index);
}

bool json_flag(const struct json *value, bool otherwise)
{
    return json_kind(value) == JSON_BOOL ? json_object_get_boolean(unwrap(value)) : otherwise;
}

int64_t json_int(const struct json *value, int64_t otherwise)
{
    return json_kind(value) == JSON_INT ? json_object_get_int64(unwrap(value)) : otherwise;
}

double json_number(const struct json *value, double otherwise)
{
    return json_is_number(value) ? json_object_get_double(unwrap(value)) : otherwise;
}

const char *json_string(const struct json *value, const char *otherwise)
{
    return json_kind(value) == JSON_STRING ? json_object_get_string(unwrap(value)) : otherwise;
}

size_t json_string_size(const struct json *value)
{
    return (size_t)json_object_get_string_len(unwrap(value));
}

bool json_next(const struct json *object, struct json_member *member)
{
    if (json_kind(object) != JSON_OBJECT)
        return false;
    const struct lh_entry *entry = member->position;
    entry = entry ? entry->next : json_object_get_object(unwrap(object))->head;
    if (entry)
        *member = (struct json_member){.key = entry->k, .value = entry->v, .position = entry};
    return entry != NULL;
}

void json_append_string(struct buffer *out, const char *text, size_t size)
{
    static const char special[] = "\"\\\b\f\n\r\t", letters[] = "\"\\bfnrt";
    buffer_append_text(out, "\"");
    for (size_t at = 0; at < size;) {
        uint32_t code_point;
        size_t length = utf8_decode(text + at, size - at, &code_point);
        const char *escape = memchr(special, text[at], sizeof special - 1);
        if (length == 0)
            buffer_append_text(out, UTF8_REPLACEMENT);
        else if (escape)
            buffer_printf(out, "\\%c", letters[escape - special]);
        else if (code_point < 0x20)
            buffer_printf(out, "\\u%04x", code_point);
        else
            buffer_append(out, text + at, length);
        at += length ? length : 1;
    }
    buffer_append_text(out, "\"");
}

void json_append_value(struct buffer *out, const struct json *value)
{
    const char *separator = "";
    switch (json_kind(value)) {
    case JSON_STRING:
        json_append_string(out, json_string(value, ""), json_string_size(value));
        break;
    case JSON_ARRAY:
        buffer_append_text(out, "[");
        for (size_t i = 0; i < json_count(value); i++, separator = ",") {
            buffer_append_text(out, separator);
            json_append_value(out, json_at(value, i));
        }
        buffer_append_text(out, "]");
        break;
    case JSON_OBJECT:
        buffer_append_text(out, "{");
        for (struct json_member m = {0}; json_next(value, &m); separator = ",") {
            buffer_append_text(out, separator);
            json_append_string(out, m.key, strlen(m.key));
            buffer_append_text(out, ":");
            json_append_value(out, m.value);
        }
        buffer_append_text(out, "}");
        break;
    default: {
        const char *text = json_object_to_json_string(unwrap(value));
        out->failed |= !text;
        buffer_append_text(out, text ? text : "");
    }
    }
}

uint64_t json_id(const struct json *value)
{
    const char *text = json_string(value, "");
    return strspn(text, "0123456789abcdef") == 16 && !text[16] ? strtoull(text, NULL, 16) : 0;
}

uint64_t json_hash(uint64_t seed, const struct json *value)
{
    const double facts[] = {json_kind(value), (double)json_count(value), json_flag(value, false),
                            json_number(value, 0)};
    seed = hash_bytes(seed, facts, sizeof facts);
    seed = hash_bytes(seed, json_string(value, ""), json_string_size(value));
    for (size_t i = 0; json_kind(value) == JSON_ARRAY && i < json_count(value); i++)
        seed = json_hash(seed, json_at(value, i));
    for (struct json_member m = {0}; json_next(value, &m);)
        seed = json_hash(hash_bytes(seed, m.key, strlen(m.key)), m.value);
    return seed;
}
