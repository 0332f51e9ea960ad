/* Merges terms that must all hold into one shape for each type that they allow. */
#include "engine/base/utf8.h"
#include "engine/text/grammar/compiler.h"
#include "engine/text/grammar/keywords.h"

#include <math.h>
#include <string.h>
#include <sys/param.h>

/* What the terms say together. `schemas` has no choices left to make. */
struct merger {
    struct compiler *c;
    const struct json *schemas[MAX_TERMS], *values[MAX_TERMS];
    uint32_t n_schemas, n_values;
    unsigned types, wanted_types;
};

/* A property's name and a NUL, by the property's index. */
struct names {
    struct intern table;
    struct buffer required; /* indices */
};

static bool add_shape(struct merger *m, struct shape *shape, unsigned type)
{
    shape->is_unwanted = !(m->wanted_types & type);
    buffer_append(&m->c->shapes, shape, sizeof *shape);
    return buffer_check(&m->c->shapes, "a schema", m->c->err) && compiler_spend(m->c, 1);
}

static void add_term(struct terms *terms, const struct json *json, enum term_kind kind)
{
    terms->at[terms->count++] = (struct term){json, kind};
}

static void add_keyword(struct terms *terms, const struct json *schema, const char *keyword)
{
    if (json_get(schema, keyword))
        add_term(terms, json_get(schema, keyword), TERM_SCHEMA);
}

static void read_counts(const struct merger *m, const char *min, const char *max,
                        struct shape *shape)
{
    double least = 0, most = UNBOUNDED;
    for (uint32_t i = 0; i < m->n_schemas; i++) {
        least = fmax(least, json_number(json_get(m->schemas[i], min), 0));
        most = fmin(most, json_number(json_get(m->schemas[i], max), UNBOUNDED));
    }
    shape->min = (uint32_t)fmin(least, UNBOUNDED - 1);
    shape->max = (uint32_t)most;
}

static bool set_text(struct compiler *c, struct shape *shape, const char *text, size_t size)
{
    if (!compiler_spend(c, 4 * size))
        return false;
    if (utf8_valid_prefix(text, size) != size)
        return error_set(c->err, ERROR_INVALID, "a name or a \"const\" is not valid Unicode");
    char *copy = arena_alloc(c->arena, size + 1, 1);
    if (!copy)
        return error_no_memory(c->err, "a schema");
    shape->text = memcpy(copy, text, size);
    shape->text_size = (uint32_t)size;
    return true;
}

static bool add_word(struct merger *m, const char *word, unsigned type)
{
    for (uint32_t i = 0; type == TYPE_BOOLEAN && i < m->n_values; i++)
        if (json_flag(m->values[i], false) != (word[0] == 't'))
            return true;
    struct shape shape = {SHAPE_WORD, .text = word, .text_size = (uint32_t)strlen(word)};
    return add_shape(m, &shape, type);
}

static void read_bounds(struct number_set *set, const struct json *schema, bool upper)
{
    const struct json *bound = json_get(schema, upper ? "maximum" : "minimum");
    const struct json *strict = json_get(schema, upper ? "exclusiveMaximum" : "exclusiveMinimum");
    /* In draft 4 and OpenAPI 3.0 the exclusive keyword is a flag on the other. */
    if (bound)
        number_set_bound(set, bound, upper, json_kind(strict) == JSON_BOOL && json_flag(strict, 0));
    if (json_is_number(strict))
        number_set_bound(set, strict, upper, true);
}

static bool add_number(struct merger *m)
{
    bool integers = !(m->types & TYPE_FRACTION);
    struct shape shape = {SHAPE_NUMBER, .numbers = number_set_new(integers)};
    if (!compiler_spend(m->c, 400 * (size_t)(m->n_schemas + m->n_values)))
        return false;
    for (uint32_t i = 0; i < m->n_schemas; i++) {
        read_bounds(&shape.numbers, m->schemas[i], false);
        read_bounds(&shape.numbers, m->schemas[i], true);
        const struct json *factor = json_get(m->schemas[i], "multipleOf");
        if (factor && !number_set_multiples(&shape.numbers, factor))
            return error_set(m->c->err, ERROR_UNSUPPORTED,
                             "\"multipleOf\" must be below 1e15, with at most 18 decimals");
    }
    for (uint32_t i = 0; i < m->n_values; i++)
        number_set_only(&shape.numbers, m->values[i]);
    return number_set_is_empty(&shape.numbers) || add_shape(m, &shape, TYPE_NUMBER);
}

/* `sources` is the least length, and then each expression after its size. */
static const struct automaton *compile_pattern(struct compiler *c, const struct buffer *sources,
                                               uint32_t min_length)
{
    struct regex regex = {0};
    const char *text = "";
    bool ok = true;
    for (size_t at = sizeof min_length, size; ok && at < sources->size; at += size + 1) {
        memcpy(&size, sources->data + at, sizeof size);
        at += sizeof size;
        text = sources->data + at;
        ok = regex_add(&regex, text, size, c->err);
    }
    const struct automaton *pattern =
        ok ? automaton_new(&regex, min_length, c->arena, &c->budget, c->err) : NULL;
    if (!pattern)
        error_format_context(c->err, "\"pattern\" %.200s", text);
    regex_free(&regex);
    return pattern;
}

static void add_source(struct buffer *sources, const char *text, size_t size)
{
    buffer_append(sources, &size, sizeof size);
    buffer_append(sources, text, size + 1);
}

/* Strings with the same patterns share an automaton. */
static bool find_pattern(struct compiler *c, const struct buffer *sources, struct shape *shape)
{
    if (!buffer_check(sources, "a pattern", c->err) || !compiler_spend(c, sources->size))
        return false;
    if (sources->size == sizeof shape->min)
        return true;
    size_t id = intern_add(&c->pattern_keys, sources->data, sources->size);
    if (id == INTERN_FAILED)
        return error_no_memory(c->err, "a pattern");
    if (id < c->patterns.size / sizeof shape->pattern) {
        shape->pattern = ((const struct automaton **)c->patterns.data)[id];
        return true;
    }
    shape->pattern = compile_pattern(c, sources, shape->min);
    buffer_append(&c->patterns, &shape->pattern, sizeof shape->pattern);
    return shape->pattern && buffer_check(&c->patterns, "a pattern", c->err);
}

static bool read_patterns(struct merger *m, struct shape *shape)
{
    struct buffer sources = {0};
    buffer_append(&sources, &shape->min, sizeof shape->min);
    for (uint32_t i = 0; i < m->n_schemas; i++) {
        const char *format = keywords_format_pattern(m->schemas[i]);
        const struct json *pattern = json_get(m->schemas[i], "pattern");
        if (format)
            add_source(&sources, format, strlen(format));
        if (pattern)
            add_source(&sources, json_string(pattern, ""), json_string_size(pattern));
    }
    bool ok = find_pattern(m->c, &sources, shape);
    buffer_free(&sources);
    return ok;
}

static bool add_string(struct merger *m)
{
    struct shape shape = {SHAPE_STRING};
    read_counts(m, "minLength", "maxLength", &shape);
    if (!read_patterns(m, &shape))
        return false;
    if (m->n_values == 0) {
        uint32_t shortest = shape.pattern ? automaton_distance(shape.pattern, 0, 0) : shape.min;
        return shortest == AUTOMATON_NEVER || shortest > shape.max ||
               add_shape(m, &shape, TYPE_STRING);
    }
    const char *text = json_string(m->values[0], "");
    size_t size = json_string_size(m->values[0]);
    for (uint32_t i = 1; i < m->n_values; i++)
        if (json_string_size(m->values[i]) != size ||
            memcmp(json_string(m->values[i], ""), text, size) != 0)
            return true;
    struct shape only = {SHAPE_STRING};
    return set_text(m->c, &only, text, size) &&
           (!shape_allows_text(&shape, text, size) || add_shape(m, &only, TYPE_STRING));
}

static bool new_parts(struct compiler *c, struct shape *shape, size_t count)
{
    if (!compiler_spend(c, 40 * count))
        return false;
    shape->n_parts = (uint32_t)count;
    shape->parts = arena_alloc(c->arena, count + 1, sizeof *shape->parts);
    return shape->parts || error_no_memory(c->err, "a schema");
}

/* Before draft 2020-12, a list in `items` did what `prefixItems` does. */
static const struct json *leading_items(const struct json *schema, const char **rest)
{
    bool is_old = json_kind(json_get(schema, "items")) == JSON_ARRAY;
    *rest = is_old ? "additionalItems" : "items";
    return json_get(schema, is_old ? "items" : "prefixItems");
}

static bool element_node(struct merger *m, uint32_t index, uint32_t *node)
{
    struct terms terms = {0};
    for (uint32_t i = 0; i < m->n_schemas; i++) {
        const char *rest;
        const struct json *leading = leading_items(m->schemas[i], &rest);
        if (index < json_count(leading))
            add_term(&terms, json_at(leading, index), TERM_SCHEMA);
        else
            add_keyword(&terms, m->schemas[i], rest);
    }
    for (uint32_t i = 0; i < m->n_values; i++)
        add_term(&terms, json_at(m->values[i], index), TERM_VALUE);
    return compiler_spend(m->c, 20 * (size_t)m->n_schemas) &&
           compiler_node(m->c, &terms, NULL, node);
}

static bool add_array(struct merger *m)
{
    struct shape shape = {SHAPE_ARRAY};
    read_counts(m, "minItems", "maxItems", &shape);
    size_t n_leading = 0;
    const char *rest;
    for (uint32_t i = 0; i < m->n_schemas; i++)
        n_leading = MAX(n_leading, json_count(leading_items(m->schemas[i], &rest)));
    for (uint32_t i = 0; i < m->n_values; i++) {
        n_leading = json_count(m->values[i]);
        shape.min = MAX(shape.min, (uint32_t)n_leading);
        shape.max = MIN(shape.max, (uint32_t)n_leading);
    }
    if (shape.min > shape.max)
        return true;
    if (!new_parts(m->c, &shape, n_leading))
        return false;
    for (uint32_t i = 0; i < shape.n_parts; i++) {
        shape.parts[i].required = i < shape.min;
        if (!element_node(m, i, &shape.parts[i].value))
            return false;
    }
    return element_node(m, shape.n_parts, &shape.rest) && add_shape(m, &shape, TYPE_ARRAY);
}

static bool add_name(struct compiler *c, struct names *names, const char *name, bool required)
{
    size_t size = strlen(name) + 1;
    uint32_t index = intern_add(&names->table, name, size);
    if (required)
        buffer_append(&names->required, &index, sizeof index);
    if (index == INTERN_FAILED || names->required.failed)
        return error_no_memory(c->err, "a schema");
    return compiler_spend(c, 20 + size);
}

static bool add_members(struct compiler *c, struct names *names, const struct json *object,
                        bool required)
{
    for (struct json_member member = {0}; json_next(object, &member);)
        if (!add_name(c, names, member.key, required))
            return false;
    return true;
}

static bool collect_names(struct merger *m, struct names *names)
{
    for (uint32_t i = 0; i < m->n_values; i++)
        if (!add_members(m->c, names, m->values[i], true))
            return false;
    for (uint32_t i = 0; i < m->n_schemas; i++)
        if (!add_members(m->c, names, json_get(m->schemas[i], "properties"), false))
            return false;
    for (uint32_t i = 0; i < m->n_schemas; i++) {
        const struct json *required = json_get(m->schemas[i], "required");
        for (size_t j = 0; j < json_count(required); j++) {
            const char *name = json_string(json_at(required, j), NULL);
            if (!name || strlen(name) != json_string_size(json_at(required, j)))
                return error_set(m->c->err, ERROR_INVALID, "\"required\" must list names");
            if (!add_name(m->c, names, name, true))
                return false;
        }
    }
    return true;
}

/* With no name, the node of the properties that are not named. */
static bool property_node(struct merger *m, const char *name, uint32_t *node)
{
    struct terms terms = {0};
    for (uint32_t i = 0; i < m->n_schemas; i++) {
        const struct json *properties = json_get(m->schemas[i], "properties");
        if (name && json_has(properties, name))
            add_term(&terms, json_get(properties, name), TERM_SCHEMA);
        else
            add_keyword(&terms, m->schemas[i], "additionalProperties");
    }
    for (uint32_t i = 0; i < m->n_values; i++) {
        if (name && json_has(m->values[i], name))
            add_term(&terms, json_get(m->values[i], name), TERM_VALUE);
        else
            add_term(&terms, NULL, TERM_NEVER);
    }
    return compiler_spend(m->c, (20 + (name ? strlen(name) : 0)) * m->n_schemas) &&
           compiler_node(m->c, &terms, name, node);
}

static bool allows_any_name(const struct json *schema)
{
    if (json_kind(schema) != JSON_OBJECT)
        return json_flag(schema, true);
    return json_count(schema) == (keywords_stated_types(schema) & TYPE_STRING ? 1 : 0);
}

static bool read_rest(struct merger *m, struct shape *shape)
{
    struct terms keys = {{{NULL, TERM_KEY}}, 1};
    bool lists_properties = false;
    for (uint32_t i = 0; i < m->n_schemas; i++) {
        lists_properties |= json_get(m->schemas[i], "properties") != NULL;
        shape->writes_rest |= json_get(m->schemas[i], "additionalProperties") != NULL;
        if (keys.count < MAX_TERMS && !allows_any_name(json_get(m->schemas[i], "propertyNames")))
            add_keyword(&keys, m->schemas[i], "propertyNames");
    }
    shape->writes_rest |= !lists_properties;
    if (keys.count > 1 && (shape->n_parts || keys.count == MAX_TERMS))
        return error_set(m->c->err, ERROR_UNSUPPORTED,
                         "\"propertyNames\" cannot be enforced beside named properties; remove it");
    return property_node(m, NULL, &shape->rest) &&
           compiler_node(m->c, &keys, NULL, &shape->rest_keys);
}

static bool read_properties(struct merger *m, const struct names *names, struct shape *shape)
{
    struct compiler *c = m->c;
    if (!new_parts(c, shape, names->table.count))
        return false;
    for (uint32_t i = 0; i < shape->n_parts; i++) {
        size_t size;
        const char *name = intern_key(&names->table, i, &size);
        struct shape key = {SHAPE_STRING};
        if (!set_text(c, &key, name, size - 1) ||
            !property_node(m, key.text, &shape->parts[i].value))
            return false;
        shape->parts[i].key = (uint32_t)(c->keys.size / sizeof key);
        buffer_append(&c->keys, &key, sizeof key);
    }
    const uint32_t *required = (const uint32_t *)names->required.data;
    for (size_t i = 0; i < names->required.size / sizeof *required; i++) {
        shape->parts[required[i]].required = true;
        shape->required_end = MAX(shape->required_end, required[i] + 1);
    }
    return buffer_check(&c->keys, "a schema", c->err);
}

static bool add_object(struct merger *m)
{
    struct shape shape = {SHAPE_OBJECT};
    struct names names = {0};
    bool ok = collect_names(m, &names) && read_properties(m, &names, &shape) &&
              read_rest(m, &shape) && add_shape(m, &shape, TYPE_OBJECT);
    intern_free(&names.table);
    buffer_free(&names.required);
    return ok;
}

static unsigned types_of_term(const struct term *term)
{
    static const unsigned OF_VALUE[] = {
        [JSON_NULL] = TYPE_NULL,    [JSON_BOOL] = TYPE_BOOLEAN,  [JSON_INT] = TYPE_NUMBER,
        [JSON_FLOAT] = TYPE_NUMBER, [JSON_STRING] = TYPE_STRING, [JSON_ARRAY] = TYPE_ARRAY,
        [JSON_OBJECT] = TYPE_OBJECT};
    switch (term->kind) {
    case TERM_SCHEMA:
        return json_get(term->json, "type") ? keywords_stated_types(term->json) : TYPE_ANY;
    case TERM_VALUE:
        return isnan(json_number(term->json, 0)) ? 0 : OF_VALUE[json_kind(term->json)];
    case TERM_KEY:
        return TYPE_STRING;
    case TERM_NEVER:
        return 0;
    default:
        return TYPE_ANY;
    }
}

bool compiler_add_shapes(struct compiler *c, const struct terms *terms)
{
    struct merger m = {.c = c, .types = TYPE_ANY};
    for (const struct term *term = terms->at; term < terms->at + terms->count; term++) {
        m.types &= types_of_term(term);
        if (term->kind == TERM_SCHEMA)
            m.schemas[m.n_schemas++] = term->json;
        else if (term->kind == TERM_VALUE)
            m.values[m.n_values++] = term->json;
    }
    /* Whoever lists properties and forgets the type wants an object, though 7 would be valid. */
    for (uint32_t i = 0; m.types == TYPE_ANY && i < m.n_schemas; i++)
        m.wanted_types |= keywords_implied_types(m.schemas[i]);
    if (!m.wanted_types)
        m.wanted_types = TYPE_ANY;
    return compiler_spend(c, 100 * (size_t)terms->count) &&
           (!(m.types & TYPE_NULL) || add_word(&m, "null", TYPE_NULL)) &&
           (!(m.types & TYPE_BOOLEAN) ||
            (add_word(&m, "true", TYPE_BOOLEAN) && add_word(&m, "false", TYPE_BOOLEAN))) &&
           (!(m.types & TYPE_NUMBER) || add_number(&m)) &&
           (!(m.types & TYPE_STRING) || add_string(&m)) &&
           (!(m.types & TYPE_ARRAY) || add_array(&m)) &&
           (!(m.types & TYPE_OBJECT) || add_object(&m));
}
