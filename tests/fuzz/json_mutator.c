/* Changed bytes nearly always break a document's syntax, and so never reach what reads it. Half of
 * the mutations instead swap one value for an awkward one, or for another of the input's own. */
#include "tests/fuzz/fuzz.h"

static const char *const awkward[] = {
    "null",
    "true",
    "false",
    "0",
    "1",
    "-1",
    "2",
    "3",
    "33",
    "0.5",
    "1e308",
    "1e-320",
    "NaN",
    "-Infinity",
    "65536",
    "2147483647",
    "4294967296",
    "9223372036854775807",
    "-9223372036854775808",
    "\"\"",
    "\" \"",
    "\"\\u0000\"",
    "\"\\ud800\"",
    "\"é😀\"",
    "[]",
    "{}",
    "[null]",
    "[[]]",
    "[{}]",
    "[\"\"]",
    "[0,0]",
    "{\"\":null}",
};

/* The first value that follows a colon or opens a list, from `at` on. Empty if there is none. */
static struct input find_value(const char *text, size_t size, size_t at)
{
    while (at < size && text[at] != ':' && text[at] != '[')
        at++;
    size_t start = min_size(at + 1, size), depth = 0;
    bool in_string = false;
    for (at = start; at < size; at++) {
        char byte = text[at];
        if (in_string) {
            at += byte == '\\';
            in_string = byte != '"';
        } else if (byte == '"') {
            in_string = true;
        } else if (byte == '{' || byte == '[') {
            depth++;
        } else if (byte == '}' || byte == ']' || byte == ',') {
            if (depth == 0)
                return (struct input){text + start, at - start};
            depth -= byte != ',';
        }
    }
    return (struct input){text, 0};
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed)
{
    const char *text = (const char *)data;
    if (size == 0 || next_random(&seed) % 2)
        return LLVMFuzzerMutate(data, size, max_size);
    struct input old = find_value(text, size, next_random(&seed) % size);
    struct input new = find_value(text, size, next_random(&seed) % size);
    if (new.size == 0 || next_random(&seed) % 2) {
        new.bytes = awkward[next_random(&seed) % COUNT_OF(awkward)];
        new.size = strlen(new.bytes);
    }
    if (old.size == 0 || size - old.size + new.size > max_size)
        return LLVMFuzzerMutate(data, size, max_size);
    size_t start = (size_t)(old.bytes - text);
    struct buffer tail = {0};
    buffer_append(&tail, new.bytes, new.size);
    buffer_append(&tail, old.bytes + old.size, size - start - old.size);
    REQUIRE(!tail.failed);
    memcpy(data + start, tail.data, tail.size);
    size = start + tail.size;
    buffer_free(&tail);
    return size;
}
