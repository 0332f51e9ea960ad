/* JSON Schema's vocabulary: which keywords and formats exist, and what their values must be. */
#pragma once

#include "engine/base/json.h"

enum {
    TYPE_NULL = 1,
    TYPE_BOOLEAN = 2,
    TYPE_INTEGER = 4,
    TYPE_FRACTION = 8,
    TYPE_NUMBER = TYPE_INTEGER | TYPE_FRACTION,
    TYPE_STRING = 16,
    TYPE_ARRAY = 32,
    TYPE_OBJECT = 64,
    TYPE_ANY = 127,
};

/* Checks one schema's own keywords, and not its subschemas. */
bool keywords_check(const struct json *schema, struct error *err);
/* The `$ref` of a schema that has nothing else but annotations; otherwise NULL. */
const char *keywords_lone_reference(const struct json *schema);
/* The types that `type` allows; 0 if it is absent. */
unsigned keywords_stated_types(const struct json *schema);
/* The types that the other keywords are about. */
unsigned keywords_implied_types(const struct json *schema);
/* The pattern for the schema's `format`. NULL if it has none, or one that is only a label. */
const char *keywords_format_pattern(const struct json *schema);
