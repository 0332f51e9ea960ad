/* The byte-level alphabet, in which tokenizer files spell each byte as one visible character. */
#pragma once

#include "engine/base/buffer.h"

/* Appends the spelling of some bytes. */
void alphabet_spell(const char *bytes, size_t size, struct buffer *out);
/* Appends the bytes that `text` spells. False, with nothing appended, if it is no spelling. */
bool alphabet_read(const char *text, size_t size, struct buffer *out);
