/* Reads the members of a JSON object a character at a time. A string value comes out decoded, and
 * any other as it was written, unchecked. It takes what models get wrong and still mean plainly:
 * line ends in strings, unknown escapes, and commas too many or too few. Start from {0}. */
#pragma once

#include "engine/base/buffer.h"

#include <stdint.h>

enum member_event {
    MEMBER_BEGINS = 1, /* `key` and `is_string` are set */
    MEMBER_ENDS = 2,   /* after any `text` */
    OBJECT_ENDS = 4,   /* another may follow */
    OBJECT_BROKEN = 8, /* the character has no place here, and changed nothing */
};

struct member_scanner {
    enum {
        BEFORE_OBJECT,
        BEFORE_KEY,
        IN_KEY,
        BEFORE_COLON,
        BEFORE_VALUE,
        IN_STRING,
        IN_OTHER,
    } state;
    struct buffer key;
    bool is_string;
    size_t depth;   /* of brackets in the value */
    bool in_quotes; /* in a key, or in a string at any depth */
    char escape[6]; /* one that is not whole yet, from its backslash */
    size_t escape_size;
    uint32_t surrogate; /* the first of a pair, or 0 */
    char text[16];      /* what the last character added to the value */
    size_t text_size;
};

/* Returns a set of member_event. */
unsigned member_scanner_take(struct member_scanner *scanner, const char *character, size_t size);
/* Whether it has read some of a key, and none of its value. */
bool member_scanner_has_loose_key(const struct member_scanner *scanner);
/* Starts again, and keeps the allocation of `key`, which the owner frees. */
void member_scanner_reset(struct member_scanner *scanner);
