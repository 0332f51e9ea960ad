/* Tokenizers' patterns are written for Oniguruma. PCRE2 accepts most of them and silently matches
 * differently, so each construct is rewritten, known to agree, or refused. */
#pragma once

#include "engine/base/buffer.h"

/* Appends the PCRE2 form of a pattern, for the UTF, UCP and MULTILINE options. */
bool dialect_translate(const char *pattern, size_t size, struct buffer *out, struct error *err);
