#include "engine/text/calls/members.h"

#include "engine/base/utf8.h"
#include "engine/text/calls/types.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

static void add(struct member_scanner *scanner, const char *text, size_t size)
{
    memcpy(scanner->text + scanner->text_size, text, size);
    scanner->text_size += size;
}

/* Adds decoded text, after a replacement for any surrogate that was left alone. */
static void add_decoded(struct member_scanner *scanner, const char *text, size_t size)
{
    if (scanner->surrogate)
        add(scanner, UTF8_REPLACEMENT, strlen(UTF8_REPLACEMENT));
    scanner->surrogate = 0;
    add(scanner, text, size);
}

static void add_unit(struct member_scanner *scanner, uint32_t unit)
{
    bool is_high = unit >> 10 == 0xD800 >> 10, is_low = unit >> 10 == 0xDC00 >> 10;
    uint32_t code_point = is_low ? 0xFFFD : unit;
    if (is_low && scanner->surrogate) {
        code_point = 0x10000 + ((scanner->surrogate & 0x3FF) << 10 | (unit & 0x3FF));
        scanner->surrogate = 0;
    }
    char bytes[4] = {0};
    add_decoded(scanner, bytes, is_high ? 0 : utf8_encode(code_point, bytes));
    scanner->surrogate = is_high ? unit : 0;
}

/* False if `c` does not go on with the escape, which then stands for itself: "\d" in a pattern. */
static bool take_escaped(struct member_scanner *scanner, char c)
{
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    size_t size = scanner->escape_size;
    const char *letter = size == 1 ? memchr(letters, c, sizeof letters - 1) : NULL;
    scanner->escape_size = 0;
    if (letter) {
        add_decoded(scanner, &meanings[letter - letters], 1);
    } else if (size == 1 ? c != 'u' : !isxdigit((unsigned char)c)) {
        add_decoded(scanner, scanner->escape, size);
        return false;
    } else if (size < 5) {
        scanner->escape[size] = c;
        scanner->escape_size = size + 1;
    } else {
        char digits[] = {scanner->escape[2], scanner->escape[3], scanner->escape[4], c, '\0'};
        add_unit(scanner, (uint32_t)strtoul(digits, NULL, 16));
    }
    return true;
}

static void take_quoted(struct member_scanner *scanner, const char *character, size_t size)
{
    if (scanner->escape_size > 0 && take_escaped(scanner, *character))
        return;
    if (*character == '\\') {
        scanner->escape[scanner->escape_size++] = '\\';
        return;
    }
    scanner->in_quotes = *character != '"';
    add_decoded(scanner, character, scanner->in_quotes ? size : 0);
}

static unsigned take_other(struct member_scanner *scanner, const char *character, size_t size)
{
    char c = *character;
    if (scanner->in_quotes) {
        scanner->in_quotes = c != '"' || scanner->escape_size > 0;
        scanner->escape_size = c == '\\' && scanner->escape_size == 0;
    } else if (scanner->depth == 0 && (c == ',' || c == '}')) {
        scanner->state = c == ',' ? BEFORE_KEY : BEFORE_OBJECT;
        return c == ',' ? MEMBER_ENDS : MEMBER_ENDS | OBJECT_ENDS;
    } else if (c == '{' || c == '[') {
        scanner->depth++;
    } else if ((c == '}' || c == ']') && scanner->depth > 0 && --scanner->depth == 0) {
        scanner->state = BEFORE_KEY;
    } else {
        scanner->in_quotes = c == '"';
    }
    add(scanner, character, size);
    return scanner->state == BEFORE_KEY ? MEMBER_ENDS : 0;
}

unsigned member_scanner_take(struct member_scanner *scanner, const char *character, size_t size)
{
    char c = *character;
    scanner->text_size = 0;
    if (is_json_space(c) && !scanner->in_quotes && scanner->state != IN_OTHER)
        return 0;
    switch (scanner->state) {
    case BEFORE_OBJECT:
        scanner->state = c == '{' ? BEFORE_KEY : BEFORE_OBJECT;
        return c == '{' ? 0 : OBJECT_BROKEN;
    case BEFORE_KEY:
        if (c != '"' && c != '}')
            return c == ',' ? 0 : OBJECT_BROKEN;
        buffer_truncate(&scanner->key, 0);
        scanner->in_quotes = c == '"';
        scanner->state = c == '"' ? IN_KEY : BEFORE_OBJECT;
        return c == '"' ? 0 : OBJECT_ENDS;
    case IN_KEY:
        take_quoted(scanner, character, size);
        buffer_append(&scanner->key, scanner->text, scanner->text_size);
        scanner->text_size = 0;
        scanner->state = scanner->in_quotes ? IN_KEY : BEFORE_COLON;
        return 0;
    case BEFORE_COLON:
        scanner->state = c == ':' ? BEFORE_VALUE : BEFORE_COLON;
        return c == ':' ? 0 : OBJECT_BROKEN;
    case BEFORE_VALUE:
        scanner->in_quotes = scanner->is_string = c == '"';
        scanner->state = c == '"' ? IN_STRING : IN_OTHER;
        return MEMBER_BEGINS | (c == '"' ? 0 : take_other(scanner, character, size));
    case IN_STRING:
        take_quoted(scanner, character, size);
        scanner->state = scanner->in_quotes ? IN_STRING : BEFORE_KEY;
        return scanner->in_quotes ? 0 : MEMBER_ENDS;
    default:
        return take_other(scanner, character, size);
    }
}

bool member_scanner_has_loose_key(const struct member_scanner *scanner)
{
    return scanner->state >= IN_KEY && scanner->state <= BEFORE_VALUE;
}

void member_scanner_reset(struct member_scanner *scanner)
{
    *scanner = (struct member_scanner){.key = scanner->key};
}
