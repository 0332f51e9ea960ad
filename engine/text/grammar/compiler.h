/* Shared by the two halves of the schema compiler. A node stands for a list of terms that must all
 * hold. schema.c multiplies out their choices, and shapes.c merges each product into shapes, whose
 * parts are again lists of terms. Equal lists share a node, which is what ends a recursion. */
#pragma once

#include "engine/text/grammar/intern.h"
#include "engine/text/grammar/rules.h"

#define MAX_TERMS 128

enum term_kind {
    TERM_SCHEMA,
    TERM_VALUE,  /* exactly this value */
    TERM_KEY,    /* any string */
    TERM_NEVER,  /* no value */
    TERM_BRANCH, /* no demand: it records which branch of a oneOf was taken */
};

struct term {
    const struct json *json;
    enum term_kind kind;
    uint32_t branch;
};

struct terms {
    struct term at[MAX_TERMS];
    uint32_t count;
};

struct compiler {
    const struct json *root;
    struct arena *arena;
    struct intern lists; /* of terms, by node */
    struct buffer nodes, shapes;
    struct buffer keys;  /* the shapes of property names, which belong to no node */
    struct buffer names; /* by node: the nearest property's name or NULL, for errors */
    const char *name;
    struct intern pattern_keys;
    struct buffer patterns;
    struct buffer branches; /* the shapes that came from a oneOf */
    int64_t budget;
    struct error *err;
};

/* Takes from the budget, which bounds the time and memory that any schema can cost. */
bool compiler_spend(struct compiler *c, size_t cost);
/* The node of these terms, which it may simplify. A new node is compiled later. */
bool compiler_node(struct compiler *c, struct terms *terms, const char *name, uint32_t *node);
/* Appends the shapes of the values that meet every term. Choices and references are not read. */
bool compiler_add_shapes(struct compiler *c, const struct terms *terms);

static inline uint32_t compiler_count_shapes(const struct compiler *c)
{
    return (uint32_t)(c->shapes.size / sizeof(struct shape));
}
