/* The JSON types that a tool's schema allows an argument, and the type that a text has. */
#pragma once

#include "engine/base/json.h"

/* A set of types has the bit 1 << kind for each enum json_kind. */
#define TYPE(kind) (1u << (kind))
#define ANY_TYPE (TYPE(JSON_OBJECT + 1) - 1)
/* Deeper values become strings, so that a reply still fits JSON_MAX_DEPTH when it is sent back. */
#define MAX_ARGUMENT_DEPTH 100

/* The function that has this name in a request's `tools`, or NULL. */
const struct json *tool_named(const struct json *tools, const char *name);
/* ANY_TYPE if the function is NULL or its schema does not say. */
unsigned argument_types(const struct json *function, const char *key);
/* The type of the one value in `text`, which ends with a NUL; 0 unless it is strictly JSON. */
unsigned type_of_text(const char *text, size_t size);

static inline bool is_json_space(char c)
{
    return c == ' ' || c == '\n' || c == '\t' || c == '\r';
}
