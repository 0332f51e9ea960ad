/* JSON, read through json-c. A value belongs to its document. NULL stands for both null and
 * absent, and every accessor accepts it and values of the wrong kind, so look-ups can be chained.
 * Write JSON with buffer_printf and json_append_string. */
#pragma once

#include "engine/base/buffer.h"

#include <stdint.h>

#define JSON_MAX_DEPTH 128
#define JSON_MAX_FILE_BYTES ((size_t)256 << 20)

struct json;

enum json_kind {
    JSON_NULL,
    JSON_BOOL,
    JSON_INT,
    JSON_FLOAT,
    JSON_STRING,
    JSON_ARRAY,
    JSON_OBJECT,
};

/* Parses a document whose top is an object or an array. `name` says where it came from. Python's
 * NaN and Infinity are accepted and integers past 64 bits saturate, as model files have both. */
struct json *json_parse(const char *text, size_t size, const char *name, struct error *err);
/* Reads a file, in any encoding that file_decode_text knows. */
struct json *json_load(const char *path, struct error *err);
void json_free(struct json *document);

enum json_kind json_kind(const struct json *value);
bool json_is_number(const struct json *value);
const struct json *json_get(const struct json *object, const char *key);
/* True also where the member is null. */
bool json_has(const struct json *object, const char *key);
/* The elements of an array, or the members of an object. */
size_t json_count(const struct json *value);
const struct json *json_at(const struct json *array, size_t index);

bool json_flag(const struct json *value, bool otherwise);
int64_t json_int(const struct json *value, int64_t otherwise);
double json_number(const struct json *value, double otherwise);
const char *json_string(const struct json *value, const char *otherwise);
/* A string may hold NUL; this is its whole length. */
size_t json_string_size(const struct json *value);

/* Members in document order: for (struct json_member m = {0}; json_next(object, &m);) */
struct json_member {
    const char *key;
    const struct json *value;
    const void *position;
};
bool json_next(const struct json *object, struct json_member *member);

/* Appends a quoted string, escaped as Python's json.dumps does with ensure_ascii=False. Bytes that
 * are not UTF-8 become U+FFFD. */
void json_append_string(struct buffer *out, const char *text, size_t size);
/* Appends a value on one line, with members in their order and numbers as they were written. */
void json_append_value(struct buffer *out, const struct json *value);

/* 64-bit ids are written as 16 hex digits, since JSON's numbers do not hold them. 0 if the value
 * is not one. */
uint64_t json_id(const struct json *value);
/* Depends on the value, and not on how its text was laid out. Chain it as hash_bytes. */
uint64_t json_hash(uint64_t seed, const struct json *value);
