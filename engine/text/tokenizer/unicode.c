#include "engine/text/tokenizer/unicode.h"

#include "engine/base/utf8.h"
#include "engine/text/tokenizer/unicode_tables.h"

#include <utf8proc.h>

size_t unicode_first(const char *text, size_t size, uint32_t *character)
{
    *character = (unsigned char)text[0];
    return *character < 0x80 ? 1 : utf8_decode(text, size, character);
}

size_t unicode_last(const char *text, size_t size, uint32_t *character)
{
    size_t length = 1;
    while ((text[size - length] & 0xC0) == 0x80)
        length++;
    return unicode_first(text + size - length, length, character);
}

static bool is_space(uint32_t c)
{
    return (c >= '\t' && c <= '\r') || c == ' ' || c == 0x85 || c == 0xA0 || c == 0x1680 ||
           (c >= 0x2000 && c <= 0x200A) || c == 0x2028 || c == 0x2029 || c == 0x202F ||
           c == 0x205F || c == 0x3000;
}

size_t unicode_leading_space(const char *text, size_t size)
{
    size_t count = 0;
    while (count < size) {
        uint32_t character;
        size_t length = unicode_first(text + count, size - count, &character);
        if (!is_space(character))
            break;
        count += length;
    }
    return count;
}

size_t unicode_trailing_space(const char *text, size_t size)
{
    size_t count = 0;
    while (count < size) {
        uint32_t character;
        size_t length = unicode_last(text, size - count, &character);
        if (!is_space(character))
            break;
        count += length;
    }
    return count;
}

/* The value of the range that holds the character, or 0. */
static int32_t look_up(const struct unicode_range *ranges, size_t count, uint32_t character)
{
    while (count > 0 && character >= ranges->first) {
        const struct unicode_range *middle = ranges + count / 2;
        if (character < middle->first) {
            count /= 2;
        } else if (character <= middle->last) {
            return middle->value;
        } else {
            count -= count / 2 + 1;
            ranges = middle + 1;
        }
    }
    return 0;
}

uint32_t unicode_stand_in(uint32_t character)
{
    int32_t stand_in = look_up(stand_ins, COUNT_OF(stand_ins), character);
    return stand_in ? (uint32_t)stand_in : character;
}

bool unicode_is_inert(uint32_t character)
{
    if (look_up(inert, COUNT_OF(inert), character))
        return true;
    /* This Ahom sign has a stand-in because it changed its category, not because it is new. */
    return character != 0x1171E && unicode_stand_in(character) != character;
}

uint32_t unicode_lower(uint32_t character)
{
    int32_t step = look_up(lower_case_steps, COUNT_OF(lower_case_steps), character);
    return (uint32_t)(step ? (int32_t)character + step : utf8proc_tolower((int32_t)character));
}
