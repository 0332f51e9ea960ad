#include "engine/text/tokenizer/alphabet.h"

#include "engine/base/utf8.h"

/* A byte that is visible in Latin-1 is its own character. The others take the characters from
 * U+0100 on, in order: 0x00 to 0x20, then 0x7F to 0xA0, then the soft hyphen. */
enum {
    FIRST_RUN = 0x100,
    SECOND_RUN = 0x121,
    SOFT_HYPHEN = 0x143
};

static uint32_t character_of(uint32_t byte)
{
    if (byte <= 0x20)
        return FIRST_RUN + byte;
    if (byte >= 0x7F && byte <= 0xA0)
        return SECOND_RUN + byte - 0x7F;
    return byte == 0xAD ? SOFT_HYPHEN : byte;
}

/* The byte, or -1. */
static int byte_of(uint32_t character)
{
    if (character < FIRST_RUN)
        return character_of(character) == character ? (int)character : -1;
    if (character < SECOND_RUN)
        return (int)character - FIRST_RUN;
    if (character < SOFT_HYPHEN)
        return (int)character - SECOND_RUN + 0x7F;
    return character == SOFT_HYPHEN ? 0xAD : -1;
}

void alphabet_spell(const char *bytes, size_t size, struct buffer *out)
{
    for (size_t at = 0; at < size; at++) {
        char encoded[4];
        buffer_append(out, encoded, utf8_encode(character_of((unsigned char)bytes[at]), encoded));
    }
}

bool alphabet_read(const char *text, size_t size, struct buffer *out)
{
    size_t start = out->size, count = 0;
    char *bytes = buffer_extend(out, size);
    for (size_t at = 0; bytes && at < size;) {
        uint32_t character = (unsigned char)text[at];
        size_t length = character < 0x80 ? 1 : utf8_decode(text + at, size - at, &character);
        int byte = length > 0 ? byte_of(character) : -1;
        if (byte < 0) {
            buffer_truncate(out, start);
            return false;
        }
        bytes[count++] = (char)byte;
        at += length;
    }
    buffer_truncate(out, start + count);
    return true;
}
