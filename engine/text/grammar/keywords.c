#include "engine/text/grammar/keywords.h"

#include "engine/base/common.h"

#include <math.h>
#include <string.h>

#define LEAP_YEAR "(\\d\\d(0[48]|[2468][048]|[13579][26])|(0[48]|[2468][048]|[13579][26])00)"
#define YEAR "([1-9]\\d{3}|0[1-9]\\d\\d|00[1-9]\\d|000[1-9])"
#define DAY "((0[1-9]|1[0-2])-(0[1-9]|1\\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
#define DATE "(" YEAR "-" DAY "|" LEAP_YEAR "-02-29)"
#define MINUTE "([01]\\d|2[0-3]):[0-5]\\d"
#define TIME MINUTE ":[0-5]\\d(\\.\\d{1,9})?(Z|[+-]" MINUTE ")"
#define COUNT "\\d{1,5}"
#define PERIOD(a, b, c)                                                                            \
    "(" COUNT a "(" COUNT b "(" COUNT c ")?)?|" COUNT b "(" COUNT c ")?|" COUNT c ")"
#define HOURS "T" PERIOD("H", "M", "S")
#define HEX "[0-9a-fA-F]"
#define UUID(version, variant)                                                                     \
    HEX "{8}-" HEX "{4}-" version HEX "{3}-" variant HEX "{3}-" HEX "{12}"
#define OCTET "(25[0-5]|2[0-4]\\d|1\\d\\d|[1-9]?\\d)"
#define GROUP HEX "{1,4}"
#define GROUPS(more) "(" GROUP "(:" GROUP "){0," #more "})?"
#define IPV6                                                                                       \
    "((" GROUP ":){7}" GROUP "|::" GROUPS(6) "|" GROUP "::" GROUPS(5) "|(" GROUP ":){2}:" GROUPS(  \
        4) "|(" GROUP ":){3}:" GROUPS(3) "|(" GROUP                                                \
                                         ":){4}:" GROUPS(2) "|(" GROUP ":){5}:" GROUPS(            \
                                             1) "|(" GROUP ":){6}:" GROUPS(0) "|(" GROUP ":){7}:)"
#define LABEL "[a-zA-Z0-9]([a-zA-Z0-9-]{0,38}[a-zA-Z0-9])?"
#define HOST LABEL "(\\." LABEL "){0,5}"
#define EMAIL "[\\w%+'-]+(\\.[\\w%+'-]+)*@([a-zA-Z0-9]+(-+[a-zA-Z0-9]+)*\\.)+[a-zA-Z]{2,24}"
#define SEGMENT "([\\w.~!$&'()*+,;=:@-]|%" HEX HEX ")"
#define PATH "(/" SEGMENT "*)*"
#define QUERY "(\\?(" SEGMENT "|[/?])*)?(#(" SEGMENT "|[/?])*)?"
#define URI "[a-zA-Z][a-zA-Z0-9+.-]*:(//[\\w.~-]*(:\\d{1,5})?|" SEGMENT "+)" PATH QUERY
#define URI_REFERENCE "(" URI "|[\\w.~-]*(/" SEGMENT "+)*/?" QUERY ")"
#define POINTER "(/([^~/]|~[01])*)*"

/* Each pattern allows only valid values, though not every exotic one. NULL: cannot be enforced. */
static const struct format {
    const char *name, *pattern;
} FORMATS[] = {
    {"date", "^" DATE "$"},
    {"time", "^" TIME "$"},
    {"date-time", "^" DATE "T" TIME "$"},
    {"duration", "^P(" PERIOD("Y", "M", "D") "(" HOURS ")?|" HOURS "|" COUNT "W)$"},
    {"uuid", "^" UUID(HEX, HEX) "$"},
    {"uuid1", "^" UUID("1", "[89abAB]") "$"},
    {"uuid3", "^" UUID("3", "[89abAB]") "$"},
    {"uuid4", "^" UUID("4", "[89abAB]") "$"},
    {"uuid5", "^" UUID("5", "[89abAB]") "$"},
    {"ipv4", "^" OCTET "(\\." OCTET "){3}$"},
    {"ipv6", "^" IPV6 "$"},
    {"hostname", "^" HOST "$"},
    {"idn-hostname", "^" HOST "$"},
    {"email", "^" EMAIL "$"},
    {"idn-email", "^" EMAIL "$"},
    {"uri", "^" URI "$"},
    {"iri", "^" URI "$"},
    {"uri-reference", "^" URI_REFERENCE "$"},
    {"iri-reference", "^" URI_REFERENCE "$"},
    {"json-pointer", "^" POINTER "$"},
    {"relative-json-pointer", "^(0|[1-9]\\d*)(#|" POINTER ")$"},
    {"uri-template", NULL},
    {"regex", NULL},
};

static const struct format *find_format(const struct json *name)
{
    for (size_t i = 0; i < COUNT_OF(FORMATS); i++)
        if (strcmp(FORMATS[i].name, json_string(name, "")) == 0)
            return &FORMATS[i];
    return NULL;
}

const char *keywords_format_pattern(const struct json *schema)
{
    const struct format *format = find_format(json_get(schema, "format"));
    return format ? format->pattern : NULL;
}

/* 0 if any name is not a type's. */
static unsigned types_of(const struct json *value)
{
    static const struct {
        const char *name;
        unsigned types;
    } NAMES[] = {{"null", TYPE_NULL},     {"boolean", TYPE_BOOLEAN}, {"integer", TYPE_INTEGER},
                 {"number", TYPE_NUMBER}, {"string", TYPE_STRING},   {"array", TYPE_ARRAY},
                 {"object", TYPE_OBJECT}};
    bool is_list = json_kind(value) == JSON_ARRAY;
    size_t count = is_list ? json_count(value) : 1;
    unsigned types = 0;
    for (size_t i = 0; i < count && count <= COUNT_OF(NAMES); i++) {
        const char *name = json_string(is_list ? json_at(value, i) : value, "");
        size_t n = 0;
        while (n < COUNT_OF(NAMES) && strcmp(NAMES[n].name, name) != 0)
            n++;
        if (n == COUNT_OF(NAMES))
            return 0;
        types |= NAMES[n].types;
    }
    return types;
}

unsigned keywords_stated_types(const struct json *schema)
{
    return types_of(json_get(schema, "type"));
}

enum form {
    A_TYPE,
    A_STRING,
    A_FLAG,
    A_COUNT,
    A_NUMBER,
    A_NUMBER_OR_FLAG,
    A_FACTOR,
    A_LIST,
    AN_OBJECT,
    A_SCHEMA,
    A_SCHEMA_OR_LIST,
    /* These cannot be enforced, so they pass only with a value that asks for nothing. */
    ONLY_ZERO,
    ONLY_FALSE,
    ONLY_TRUE,
    ONLY_EMPTY,
    NEVER,
};

static const char *const FORM_NAMES[] = {
    [A_TYPE] = "one or a list of null, boolean, integer, number, string, array and object",
    [A_STRING] = "a string",
    [A_FLAG] = "true or false",
    [A_COUNT] = "a whole number, 0 or more",
    [A_NUMBER] = "a number",
    [A_NUMBER_OR_FLAG] = "a number",
    [A_FACTOR] = "a number above 0",
    [A_LIST] = "an array",
    [AN_OBJECT] = "an object",
    [A_SCHEMA] = "a schema",
    [A_SCHEMA_OR_LIST] = "a schema",
};

/* Any keyword that is not here is an annotation, as the standard has it. */
static const struct keyword {
    const char *name;
    enum form form;
    unsigned types;
} KEYWORDS[] = {
    {"type", A_TYPE},
    {"$ref", A_STRING},
    {"enum", A_LIST},
    {"allOf", A_LIST},
    {"anyOf", A_LIST},
    {"oneOf", A_LIST},
    {"nullable", A_FLAG},
    {"format", A_STRING},
    {"pattern", A_STRING, TYPE_STRING},
    {"minLength", A_COUNT, TYPE_STRING},
    {"maxLength", A_COUNT, TYPE_STRING},
    {"minimum", A_NUMBER, TYPE_NUMBER},
    {"maximum", A_NUMBER, TYPE_NUMBER},
    {"exclusiveMinimum", A_NUMBER_OR_FLAG, TYPE_NUMBER},
    {"exclusiveMaximum", A_NUMBER_OR_FLAG, TYPE_NUMBER},
    {"multipleOf", A_FACTOR, TYPE_NUMBER},
    {"items", A_SCHEMA_OR_LIST, TYPE_ARRAY},
    {"prefixItems", A_LIST, TYPE_ARRAY},
    {"additionalItems", A_SCHEMA, TYPE_ARRAY},
    {"minItems", A_COUNT, TYPE_ARRAY},
    {"maxItems", A_COUNT, TYPE_ARRAY},
    {"properties", AN_OBJECT, TYPE_OBJECT},
    {"required", A_LIST, TYPE_OBJECT},
    {"additionalProperties", A_SCHEMA, TYPE_OBJECT},
    {"propertyNames", A_SCHEMA, TYPE_OBJECT},
    {"not", ONLY_TRUE}, /* which makes the schema false */
    {"uniqueItems", ONLY_FALSE},
    {"minProperties", ONLY_ZERO},
    {"unevaluatedItems", ONLY_TRUE},
    {"unevaluatedProperties", ONLY_TRUE},
    {"patternProperties", ONLY_EMPTY},
    {"dependencies", ONLY_EMPTY},
    {"dependentRequired", ONLY_EMPTY},
    {"dependentSchemas", ONLY_EMPTY},
    {"maxProperties", NEVER},
    {"contains", NEVER},
    {"if", NEVER},
    {"$dynamicRef", NEVER},
    {"$recursiveRef", NEVER},
};

static bool has_form(const struct json *value, enum form form)
{
    enum json_kind kind = json_kind(value);
    double number = json_number(value, NAN);
    bool is_empty = kind == JSON_OBJECT && json_count(value) == 0;
    switch (form) {
    case A_TYPE:
        return types_of(value) != 0;
    case A_STRING:
        return kind == JSON_STRING;
    case A_FLAG:
        return kind == JSON_BOOL;
    case A_COUNT:
        return number >= 0 && number == floor(number);
    case A_NUMBER:
        return !isnan(number);
    case A_NUMBER_OR_FLAG:
        return !isnan(number) || kind == JSON_BOOL;
    case A_FACTOR:
        return number > 0;
    case A_LIST:
        return kind == JSON_ARRAY;
    case AN_OBJECT:
        return kind == JSON_OBJECT;
    case A_SCHEMA:
        return kind == JSON_OBJECT || kind == JSON_BOOL;
    case A_SCHEMA_OR_LIST:
        return kind == JSON_OBJECT || kind == JSON_BOOL || kind == JSON_ARRAY;
    case ONLY_ZERO:
        return number == 0;
    case ONLY_FALSE:
        return !json_flag(value, true);
    case ONLY_TRUE:
        return is_empty || json_flag(value, false);
    case ONLY_EMPTY:
        return is_empty;
    default:
        return false;
    }
}

bool keywords_check(const struct json *schema, struct error *err)
{
    for (size_t i = 0; i < COUNT_OF(KEYWORDS); i++) {
        const struct keyword *keyword = &KEYWORDS[i];
        const struct json *value = json_get(schema, keyword->name);
        if (!value || has_form(value, keyword->form))
            continue;
        if (keyword->form < ONLY_ZERO)
            return error_set(err, ERROR_INVALID, "\"%s\" must be %s", keyword->name,
                             FORM_NAMES[keyword->form]);
        return error_set(err, ERROR_UNSUPPORTED,
                         "\"%s\" cannot be enforced; remove it, and check the reply instead",
                         keyword->name);
    }
    const struct format *format = find_format(json_get(schema, "format"));
    if (format && !format->pattern)
        return error_set(err, ERROR_UNSUPPORTED,
                         "\"format\": \"%s\" cannot be enforced; remove it, or use a pattern",
                         format->name);
    return true;
}

const char *keywords_lone_reference(const struct json *schema)
{
    const char *reference = json_string(json_get(schema, "$ref"), NULL);
    size_t count = json_has(schema, "const");
    for (size_t i = 0; reference && i < COUNT_OF(KEYWORDS); i++)
        count += json_has(schema, KEYWORDS[i].name);
    return count == 1 ? reference : NULL;
}

unsigned keywords_implied_types(const struct json *schema)
{
    unsigned types = keywords_format_pattern(schema) ? TYPE_STRING : 0;
    for (size_t i = 0; i < COUNT_OF(KEYWORDS); i++)
        if (KEYWORDS[i].types && json_get(schema, KEYWORDS[i].name))
            types |= KEYWORDS[i].types;
    return types;
}
