/* UTF-8, strictly: no overlong forms, no surrogates, nothing past U+10FFFF. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define UTF8_REPLACEMENT "\xEF\xBF\xBD"

/* Reads the character at the start of `text`. Returns its length, or 0 if it is broken or cut. */
size_t utf8_decode(const char *text, size_t size, uint32_t *code_point);
/* Writes one character and returns its length. */
size_t utf8_encode(uint32_t code_point, char out[4]);
/* The length of the longest valid prefix: `size` if all of `text` is valid. */
size_t utf8_valid_prefix(const char *text, size_t size);
/* Overwrites control characters and broken bytes with '?'. */
void utf8_make_printable(char *text);
