/* A parsed template. Lists of nodes are chained by `next`; a part that was left out is NULL. */
#pragma once

#include "engine/text/jinja/value.h"

enum node_kind {
    /* Expressions */
    NODE_CONSTANT,  /* value */
    NODE_NAME,      /* value */
    NODE_LIST,      /* list; `variant` is the enum list_flavor */
    NODE_DICT,      /* list of keys and values in turn */
    NODE_ATTRIBUTE, /* a.value */
    NODE_ITEM,      /* a[b] */
    NODE_SLICE,     /* a[list], of three bounds */
    NODE_CALL,      /* a(list) */
    NODE_KEYWORD,   /* value=a, among arguments or parameters */
    NODE_STAR,      /* *a, among arguments */
    NODE_STARS,     /* **a, among arguments */
    NODE_FILTER,    /* a | value(list) */
    NODE_TEST,      /* a is value(list) */
    NODE_SIGN,      /* -a if `variant`, else +a */
    NODE_NOT,       /* not a */
    NODE_AND,       /* a and b */
    NODE_OR,        /* a or b */
    NODE_BINARY,    /* a and b under `variant`, an enum binary_op */
    NODE_COMPARE,   /* a, then a list of NODE_BINARY that have only b */
    NODE_CHOICE,    /* b if a else c */
    NODE_CAPTURE,   /* the output of body */
    NODE_MACRO,     /* value(list): body; `variant` is a sum of enum macro_extra */
    /* Statements */
    NODE_OUTPUT, /* {{ a }} */
    NODE_IF,     /* list of NODE_BRANCH */
    NODE_BRANCH, /* if a: body; the else branch has no a */
    NODE_FOR,    /* for a in b if c: body, else list */
    NODE_SET,    /* a = b */
    NODE_WITH,   /* body, in a scope with a list of NODE_SET */
    NODE_BREAK,
    NODE_CONTINUE,
};

/* A macro takes more than its parameters only if its body uses these names. */
enum macro_extra {
    MACRO_VARARGS = 1,
    MACRO_KWARGS = 2,
    MACRO_CALLER = 4
};

struct node {
    enum node_kind kind;
    unsigned line;
    unsigned variant;
    struct value value;
    const struct builtin *builtin; /* of a filter or a test; NULL if there is no such one */
    struct node *a, *b, *c, *list, *body, *next;
};
