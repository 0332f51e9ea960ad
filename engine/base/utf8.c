#include "engine/base/utf8.h"

#include <string.h>
#include <utf8proc.h>

size_t utf8_decode(const char *text, size_t size, uint32_t *code_point)
{
    utf8proc_int32_t value = 0;
    utf8proc_ssize_t length =
        utf8proc_iterate((const utf8proc_uint8_t *)text, (utf8proc_ssize_t)size, &value);
    *code_point = (uint32_t)value;
    return length > 0 ? (size_t)length : 0;
}

size_t utf8_encode(uint32_t code_point, char out[4])
{
    return (size_t)utf8proc_encode_char((utf8proc_int32_t)code_point, (utf8proc_uint8_t *)out);
}

size_t utf8_valid_prefix(const char *text, size_t size)
{
    size_t at = 0;
    while (at < size) {
        uint32_t code_point;
        size_t length =
            (unsigned char)text[at] < 0x80 ? 1 : utf8_decode(text + at, size - at, &code_point);
        if (length == 0)
            break;
        at += length;
    }
    return at;
}

void utf8_make_printable(char *text)
{
    size_t size = strlen(text);
    for (size_t at = 0; at < size;) {
        uint32_t code_point;
        size_t length = utf8_decode(text + at, size - at, &code_point);
        if (length == 0 || code_point < 0x20 || (code_point >= 0x7F && code_point < 0xA0))
            text[at++] = '?';
        else
            at += length;
    }
}
