/* Characters as the `tokenizers` library sees them. Its regular expressions know a later Unicode
 * than PCRE2 may, and its normalisers an earlier one than utf8proc. All text is valid UTF-8. */
#pragma once

#include "engine/base/common.h"

/* Valid UTF-8, and which of its bytes are a prompt's literal text. */
struct marked_text {
    const char *text;
    const char *literal; /* one byte per byte of text, or NULL if none is literal */
    size_t size;
};

static inline struct marked_text marked_slice(struct marked_text whole, size_t start, size_t end)
{
    return (struct marked_text){whole.text + start, whole.literal ? whole.literal + start : NULL,
                                end - start};
}

/* The first character of a text that is not empty. Returns its length. */
size_t unicode_first(const char *text, size_t size, uint32_t *character);
/* The last one. */
size_t unicode_last(const char *text, size_t size, uint32_t *character);

/* The bytes of white space at the start of a text, and at its end. */
size_t unicode_leading_space(const char *text, size_t size);
size_t unicode_trailing_space(const char *text, size_t size);

/* For a character that PCRE2 may be too old for, an old one of the same category and length in
 * UTF-8. Any other character is returned as it is. */
uint32_t unicode_stand_in(uint32_t character);
/* Whether the character is too new for the reference's normalisers, which pass it through. */
bool unicode_is_inert(uint32_t character);
/* The one-to-one lower case. */
uint32_t unicode_lower(uint32_t character);
