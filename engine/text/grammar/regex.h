/* Regular expressions in ECMA-262's syntax, compiled to a nondeterministic program over code
 * points. Several may share a program, which then stands for the texts that meet them all. */
#pragma once

#include "engine/base/buffer.h"

#include <stdint.h>

#define LAST_CODE_POINT 0x10FFFFu
#define REGEX_MAX_STEPS 16384
#define REGEX_MAX_PARTS 32

struct char_range {
    uint32_t first, last;
};

enum regex_op {
    REGEX_SET,
    REGEX_FORK,
    REGEX_JUMP,
    REGEX_BEGIN,
    REGEX_END,
    REGEX_MATCH
};

struct regex_step {
    enum regex_op op;
    int32_t operand;   /* a set's first range; a fork's or jump's distance; a match's part */
    uint32_t n_ranges; /* sorted, and apart from each other */
};

/* Start from {0}. An expression is one part, and each look-ahead at its start is another. */
struct regex {
    struct buffer steps, ranges;
    uint32_t starts[REGEX_MAX_PARTS];
    uint32_t n_parts;
    uint32_t wanted; /* a bit for each part that must match; the others must not */
};

/* The expression may match anywhere in a text, unless it is anchored. */
bool regex_add(struct regex *regex, const char *text, size_t size, struct error *err);
void regex_free(struct regex *regex);
