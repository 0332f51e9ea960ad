/* A compiled schema. A node is a choice of shapes, and a shape is a set of values of one kind,
 * with nodes for its parts. References, allOf and enums are gone: only these two remain. */
#pragma once

#include "engine/text/grammar/automaton.h"
#include "engine/text/grammar/number.h"

/* Leaves room for a tool call and a message around the value. */
#define RULES_MAX_NESTING (JSON_MAX_DEPTH - 28)
#define UNBOUNDED UINT32_MAX
/* The height of what has no value. */
#define IMPOSSIBLE (RULES_MAX_NESTING + 1)

enum shape_kind {
    SHAPE_WORD,
    SHAPE_NUMBER,
    SHAPE_STRING,
    SHAPE_ARRAY,
    SHAPE_OBJECT
};

/* A property, or one of an array's leading elements. */
struct part {
    uint32_t key;   /* a shape */
    uint32_t value; /* a node */
    bool required;
};

struct shape {
    enum shape_kind kind;
    uint32_t height;  /* the least nesting that a value needs */
    bool is_unwanted; /* valid, but of a type that the schema plainly does not mean */

    const char *text; /* the only spelling of a word or a string, or NULL */
    uint32_t text_size;
    uint32_t min, max; /* characters or elements */
    const struct automaton *pattern;
    struct number_set numbers;

    struct part *parts;
    uint32_t n_parts;
    uint32_t required_end; /* no part from here on is required */
    uint32_t rest;         /* the node of further elements or properties */
    uint32_t rest_keys;    /* the node of further properties' names */
    bool writes_rest;      /* further properties are wanted, and not merely valid */
};

struct node {
    uint32_t first, count; /* its shapes */
    uint32_t height;
};

/* Node 0 is the whole text. Start from {0}. */
struct rules {
    struct shape *shapes;
    struct node *nodes;
    uint32_t n_shapes, n_nodes;
    struct arena arena;
};

/* The rules must be freed even if these fail. */
bool rules_of_schema(struct rules *rules, const struct json *schema, struct error *err);
bool rules_of_words(struct rules *rules, const char *const *words, size_t count, struct error *err);
void rules_free(struct rules *rules);

void rules_find_heights(struct rules *rules);
/* False only if no value written for shape `written` is valid for shape `other`. */
bool rules_may_overlap(const struct rules *rules, uint32_t written, uint32_t other,
                       int64_t *budget);
/* Whether a string shape that is not itself one text allows this one. */
bool shape_allows_text(const struct shape *shape, const char *text, size_t size);

static inline uint32_t shape_part_node(const struct shape *shape, uint32_t index)
{
    return index < shape->n_parts ? shape->parts[index].value : shape->rest;
}
