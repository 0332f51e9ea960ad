#include "engine/text/tokenizer/dialect.h"

#include "engine/base/common.h"

#include <ctype.h>
#include <string.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

/* From PCRE2 10.40, a bare script name also takes what the script shares with others. */
#define SCRIPT_PREFIX (PCRE2_MAJOR * 100 + PCRE2_MINOR >= 1040 ? "sc=" : "")

/* PCRE2's own \s also takes U+180E. */
#define SPACE                                                                                      \
    "\\t-\\r\\x20\\x{85}\\x{A0}\\x{1680}\\x{2000}-\\x{200A}\\x{2028}\\x{2029}\\x{202F}\\x{205F}"   \
    "\\x{3000}"
#define NOT_SPACE                                                                                  \
    "\\x00-\\x08\\x0E-\\x1F!-\\x{84}\\x{86}-\\x{9F}\\x{A1}-\\x{167F}\\x{1681}-\\x{1FFF}"           \
    "\\x{200B}-\\x{2027}\\x{202A}-\\x{202E}\\x{2030}-\\x{205E}\\x{2060}-\\x{2FFF}"                 \
    "\\x{3001}-\\x{10FFFF}"

struct reader {
    const char *at, *end;
    struct error *err;
};

static bool looking_at(const struct reader *reader, const char *text)
{
    size_t size = strlen(text);
    return (size_t)(reader->end - reader->at) >= size && memcmp(reader->at, text, size) == 0;
}

static bool take(struct reader *reader, const char *text)
{
    bool found = looking_at(reader, text);
    if (found)
        reader->at += strlen(text);
    return found;
}

static void copy(struct reader *reader, size_t size, struct buffer *out)
{
    size = min_size(size, (size_t)(reader->end - reader->at));
    buffer_append(out, reader->at, size);
    reader->at += size;
}

static bool refuse(const struct reader *reader, const char *what)
{
    int shown = (int)min_size((size_t)(reader->end - reader->at), 12);
    return error_set(reader->err, ERROR_UNSUPPORTED,
                     "a pattern has %s that is not supported, at '%.*s'", what, shown, reader->at);
}

/* \p{Lu} is a category and any longer name a script. */
static bool translate_property(struct reader *reader, struct buffer *out)
{
    const char *close = memchr(reader->at, '}', (size_t)(reader->end - reader->at));
    if (!close)
        return refuse(reader, "a property");
    copy(reader, reader->at[3] == '^' ? 4 : 3, out);
    if (close - reader->at > 2 || looking_at(reader, "Yi"))
        buffer_append_text(out, SCRIPT_PREFIX);
    copy(reader, (size_t)(close + 1 - reader->at), out);
    return true;
}

static bool translate_escape(struct reader *reader, bool in_class, struct buffer *out)
{
    if (looking_at(reader, "\\p{") || looking_at(reader, "\\P{"))
        return translate_property(reader, out);
    if (take(reader, "\\s")) {
        buffer_append_text(out, in_class ? SPACE : "[" SPACE "]");
    } else if (take(reader, "\\S")) {
        buffer_append_text(out, in_class ? NOT_SPACE : "[^" SPACE "]");
    } else if (take(reader, "\\u")) {
        buffer_append_text(out, "\\x{");
        copy(reader, 4, out);
        buffer_append_text(out, "}");
    } else if (looking_at(reader, "\\x{")) {
        copy(reader, 3, out);
    } else {
        unsigned char letter = reader->end - reader->at > 1 ? reader->at[1] : '0';
        if (letter < 0x80 && isalnum(letter) && !strchr("AzZdDfnrtx", letter))
            return refuse(reader, "an escape");
        copy(reader, 2, out);
    }
    return true;
}

/* What follows a '[', up to its ']' or an "&&". */
static bool translate_members(struct reader *reader, struct buffer *out)
{
    buffer_append_text(out, "[");
    if (looking_at(reader, "^"))
        copy(reader, 1, out);
    if (looking_at(reader, "]"))
        copy(reader, 1, out);
    while (reader->at < reader->end && *reader->at != ']' && !looking_at(reader, "&&")) {
        if (*reader->at == '[')
            return refuse(reader, "a nested class");
        if (*reader->at != '\\')
            copy(reader, 1, out);
        else if (!translate_escape(reader, true, out))
            return false;
    }
    buffer_append_text(out, "]");
    return true;
}

/* PCRE2 has no intersection, so [A&&[B]] becomes (?:[A](?<=[B])). */
static bool translate_class(struct reader *reader, struct buffer *out)
{
    bool negated = looking_at(reader, "^");
    struct buffer first = {0};
    bool ok = translate_members(reader, &first) && buffer_check(&first, "a pattern", reader->err);
    bool intersects = ok && !negated && take(reader, "&&[");
    buffer_append_text(out, intersects ? "(?:" : "");
    buffer_append(out, first.data, first.size);
    buffer_free(&first);
    if (intersects) {
        buffer_append_text(out, "(?<=");
        ok = translate_members(reader, out) && (take(reader, "]") || refuse(reader, "a class"));
        buffer_append_text(out, "))");
    }
    return ok && (take(reader, "]") || refuse(reader, "a class"));
}

static bool translate_group(struct reader *reader, struct buffer *out)
{
    static const char *const agreed[] = {"(?:", "(?i:", "(?=", "(?!", "(?<=", "(?<!", "(?>"};
    for (size_t i = 0; i < COUNT_OF(agreed); i++)
        if (take(reader, agreed[i])) {
            buffer_append_text(out, agreed[i]);
            return true;
        }
    if (looking_at(reader, "(?") || looking_at(reader, "(*"))
        return refuse(reader, "a group");
    copy(reader, 1, out);
    return true;
}

/* In Oniguruma {,n} is a count, and {n}? and {n,m}+ are a count that is itself repeated. */
static bool translate_count(struct reader *reader, struct buffer *out)
{
    struct reader ahead = *reader;
    bool has_comma = false;
    for (ahead.at++; ahead.at < ahead.end; ahead.at++) {
        if (*ahead.at != ',' && !isdigit((unsigned char)*ahead.at))
            break;
        has_comma |= *ahead.at == ',';
    }
    if (looking_at(reader, "{,") || looking_at(&ahead, "}+") ||
        (!has_comma && looking_at(&ahead, "}?")))
        return refuse(reader, "a count");
    copy(reader, 1, out);
    return true;
}

bool dialect_translate(const char *pattern, size_t size, struct buffer *out, struct error *err)
{
    struct reader reader = {pattern, pattern + size, err};
    bool ok = true;
    if (take(&reader, "(?i)")) /* Anywhere else, the two differ on how far it reaches. */
        buffer_append_text(out, "(?i)");
    while (ok && reader.at < reader.end) {
        if (*reader.at == '\\')
            ok = translate_escape(&reader, false, out);
        else if (*reader.at == '(')
            ok = translate_group(&reader, out);
        else if (*reader.at == '{')
            ok = translate_count(&reader, out);
        else if (take(&reader, "["))
            ok = translate_class(&reader, out);
        else
            copy(&reader, 1, out);
    }
    return ok && buffer_check(out, "a pattern", err);
}
