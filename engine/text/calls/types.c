#include "engine/text/calls/types.h"

#include "engine/base/common.h"
#include "engine/text/conversation.h"

#include <math.h>
#include <stdlib.h>

/* The schemas looked at for one argument. It bounds cycles of $ref, and their fan-out. */
#define MAX_VISITS 256

const struct json *tool_named(const struct json *tools, const char *name)
{
    for (size_t i = 0; i < json_count(tools); i++) {
        const struct json *tool = json_at(tools, i), *function = json_get(tool, "function");
        function = function ? function : tool;
        const char *own = json_string(json_get(function, "name"), "");
        const char *space = chat_namespace_name(chat_namespace(tool));
        size_t size = strlen(space);
        bool in_space = strncmp(name, space, size) == 0 && strncmp(name + size, "::", 2) == 0;
        if (strcmp(own, name) == 0 || (in_space && strcmp(own, name + size + 2) == 0))
            return function;
    }
    return NULL;
}

/* Follows a pointer into the same schema, such as "#/$defs/Unit". */
static const struct json *resolve(const struct json *root, const char *pointer)
{
    if (*pointer++ != '#')
        return NULL;
    while (*pointer == '/') {
        char key[256];
        size_t size = 0;
        for (pointer++; *pointer && *pointer != '/' && size + 1 < sizeof key; pointer++) {
            bool escaped = pointer[0] == '~' && (pointer[1] == '0' || pointer[1] == '1');
            pointer += escaped;
            key[size++] = (char)(escaped ? "~/"[*pointer - '0'] : *pointer);
        }
        key[size] = '\0';
        root = json_kind(root) == JSON_ARRAY ? json_at(root, strtoul(key, NULL, 10))
                                             : json_get(root, key);
    }
    return *pointer ? NULL : root;
}

#define NUMBER (TYPE(JSON_INT) | TYPE(JSON_FLOAT))

static unsigned types_named(const struct json *name)
{
    static const struct {
        const char *name;
        unsigned types;
    } names[] = {
        {"string", TYPE(JSON_STRING)}, {"integer", TYPE(JSON_INT)}, {"number", NUMBER},
        {"boolean", TYPE(JSON_BOOL)},  {"null", TYPE(JSON_NULL)},   {"object", TYPE(JSON_OBJECT)},
        {"array", TYPE(JSON_ARRAY)},
    };
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (strcmp(json_string(name, ""), names[i].name) == 0)
            return names[i].types;
    return ANY_TYPE;
}

static unsigned types_like(const struct json *value)
{
    return json_is_number(value) ? NUMBER : TYPE(json_kind(value));
}

/* The union over a list; ANY_TYPE if there is none. */
static unsigned types_among(const struct json *list, unsigned (*types_of)(const struct json *))
{
    unsigned types = 0;
    for (size_t i = 0; i < min_size(json_count(list), MAX_VISITS); i++)
        types |= types_of(json_at(list, i));
    return types ? types : ANY_TYPE;
}

static unsigned own_types(const struct json *schema)
{
    const struct json *type = json_get(schema, "type");
    unsigned types =
        json_kind(type) == JSON_ARRAY ? types_among(type, types_named) : types_named(type);
    types &= types_among(json_get(schema, "enum"), types_like);
    if (json_has(schema, "const"))
        types &= types_like(json_get(schema, "const"));
    return json_flag(json_get(schema, "nullable"), false) ? types | TYPE(JSON_NULL) : types;
}

struct walk {
    const struct json *root;
    size_t n_visits;
};

/* The types that `schema` allows its member `key`, or itself if that is NULL. */
static unsigned allowed(struct walk *walk, const struct json *schema, const char *key)
{
    if (json_kind(schema) != JSON_OBJECT || walk->n_visits++ >= MAX_VISITS)
        return ANY_TYPE;
    const struct json *member = key ? json_get(json_get(schema, "properties"), key) : NULL;
    unsigned types =
        key ? allowed(walk, member ? member : json_get(schema, "additionalProperties"), NULL)
            : own_types(schema);
    types &= allowed(walk, resolve(walk->root, json_string(json_get(schema, "$ref"), "")), key);
    const struct json *all = json_get(schema, "allOf");
    for (size_t i = 0; i < min_size(json_count(all), MAX_VISITS); i++)
        types &= allowed(walk, json_at(all, i), key);
    static const char *const unions[] = {"anyOf", "oneOf"};
    for (size_t u = 0; u < COUNT_OF(unions); u++) {
        const struct json *choices = json_get(schema, unions[u]);
        unsigned some = 0;
        for (size_t i = 0; i < min_size(json_count(choices), MAX_VISITS); i++) {
            unsigned choice = allowed(walk, json_at(choices, i), key);
            /* A choice that does not have the member is not the one that the model took. */
            some |= key && choice == ANY_TYPE ? 0 : choice;
        }
        types &= some ? some : ANY_TYPE;
    }
    return types;
}

unsigned argument_types(const struct json *function, const char *key)
{
    struct walk walk = {json_get(function, "parameters")};
    unsigned types = allowed(&walk, walk.root, key);
    return types ? types : ANY_TYPE;
}

/* json-c takes more than JSON, such as NaN and 007, and what passes here goes to clients as it is.
 * Each of these returns the end of what it reads, or NULL. */

static const char *skip_space(const char *at)
{
    while (is_json_space(*at))
        at++;
    return at;
}

static const char *skip_digits(const char *at)
{
    size_t count = strspn(at, "0123456789");
    return count ? at + count : NULL;
}

static const char *skip_number(const char *at)
{
    at += *at == '-';
    at = *at == '0' ? at + 1 : skip_digits(at);
    if (at && *at == '.')
        at = skip_digits(at + 1);
    if (at && (*at == 'e' || *at == 'E'))
        at = skip_digits(at + 1 + (at[1] == '+' || at[1] == '-'));
    return at;
}

static const char *skip_string(const char *at)
{
    if (*at++ != '"')
        return NULL;
    for (; *at != '"'; at++) {
        if ((unsigned char)*at < 0x20)
            return NULL;
        if (*at != '\\')
            continue;
        at++;
        if (*at == 'u' ? strspn(at + 1, "0123456789abcdefABCDEF") < 4
                       : !*at || !strchr("\"\\/bfnrt", *at))
            return NULL;
    }
    return at + 1;
}

static const char *skip_value(const char *at, size_t depth)
{
    static const char *const words[] = {"true", "false", "null"};
    for (size_t i = 0; i < COUNT_OF(words); i++)
        if (strncmp(at, words[i], strlen(words[i])) == 0)
            return at + strlen(words[i]);
    if (*at != '[' && *at != '{')
        return *at == '"' ? skip_string(at) : skip_number(at);
    if (depth == MAX_ARGUMENT_DEPTH)
        return NULL;
    char closer = *at == '[' ? ']' : '}';
    at = skip_space(at + 1);
    if (*at == closer)
        return at + 1;
    for (;; at = skip_space(at + 1)) {
        if (closer == '}') {
            at = skip_string(at);
            if (!at || *(at = skip_space(at)) != ':')
                return NULL;
            at = skip_space(at + 1);
        }
        at = skip_value(at, depth + 1);
        if (!at || *(at = skip_space(at)) != ',')
            return at && *at == closer ? at + 1 : NULL;
    }
}

unsigned type_of_text(const char *text, size_t size)
{
    const char *start = skip_space(text), *end = skip_value(start, 0);
    if (!end || skip_space(end) != text + size)
        return 0;
    switch (*start) {
    case '{':
        return TYPE(JSON_OBJECT);
    case '[':
        return TYPE(JSON_ARRAY);
    case '"':
        return TYPE(JSON_STRING);
    case 'n':
        return TYPE(JSON_NULL);
    case 't':
    case 'f':
        return TYPE(JSON_BOOL);
    default: /* JSON Schema counts 1.0 as an integer. */
        return fmod(strtod(start, NULL), 1) == 0 ? NUMBER : TYPE(JSON_FLOAT);
    }
}
