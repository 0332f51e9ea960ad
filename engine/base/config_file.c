#include "engine/base/config_file.h"

#include "engine/base/common.h"
#include "engine/base/file.h"
#include "engine/base/utf8.h"

#include <ctype.h>
#include <utf8proc.h>

/* Editors curl quotes as they are typed, often only one of a pair, so any mark of a kind closes
 * any other. */
static const struct quote_kind {
    const char *marks[7];
    bool escapes;
} quote_kinds[] = {
    {{"\"", "“", "”", "„", "«", "»"}, true},
    {{"'", "‘", "’", "‚"}, false},
};

/* The length of the blank at `at`, or 0. Text pasted from a page brings no-break and zero-width
 * spaces, and files joined by `cat` bring byte-order marks. */
static size_t blank_length(const char *at)
{
    uint32_t code = 0;
    size_t length = *at ? utf8_decode(at, strnlen(at, 4), &code) : 0;
    utf8proc_category_t category = utf8proc_category((utf8proc_int32_t)code);
    bool blank = code == '\t' || code == 0x200B || code == 0xFEFF;
    return blank || category == UTF8PROC_CATEGORY_ZS ? length : 0;
}

static char *skip_blanks(char *at)
{
    for (size_t length; (length = blank_length(at)) > 0;)
        at += length;
    return at;
}

static size_t mark_length(const struct quote_kind *kind, const char *at)
{
    for (const char *const *mark = kind->marks; *mark; mark++)
        if (strncmp(at, *mark, strlen(*mark)) == 0)
            return strlen(*mark);
    return 0;
}

static bool ends_line(char *at)
{
    at = skip_blanks(at);
    return !*at || *at == '#';
}

/* A mark closes the value only where the line may end, which leaves apostrophes alone. */
static bool read_quoted(const struct quote_kind *kind, char *value, struct error *err)
{
    static const char escaped[] = "\"\\nt", meant[] = "\"\\\n\t";
    char *out = value;
    for (char *at = value + mark_length(kind, value); *at;) {
        size_t mark = mark_length(kind, at);
        if (mark && ends_line(at + mark)) {
            *out = '\0';
            return true;
        }
        if (*at == '"' && kind->escapes)
            return error_set(err, ERROR_USAGE,
                             "text follows the closing quote; write \\\" for a quote inside");
        const char *escape = kind->escapes && *at == '\\' && at[1] ? strchr(escaped, at[1]) : NULL;
        if (escape) {
            *out++ = meant[escape - escaped];
            at += 2;
        } else {
            *out++ = *at++;
        }
    }
    return error_set(err, ERROR_USAGE, "the value opens with a quote, and must end with one");
}

/* Cuts off the comment and the blanks at the end. */
static bool read_bare(char *value, struct error *err)
{
    char *end = value;
    for (char *at = value; *at; at = skip_blanks(end)) {
        if (*at == '#' && (at == value || at > end)) {
            /* Either reading of "We are #1" or "/mnt/ssd #new" would be wrong for the other. */
            if (at[1] && at[1] != '#' && !blank_length(at + 1))
                return error_set(err, ERROR_USAGE,
                                 "put a space after # to start a comment, or quote the value");
            break;
        }
        end = at + 1;
    }
    *end = '\0';
    return true;
}

static bool read_value(char *value, struct config_entry *entry, struct error *err)
{
    entry->value = value;
    for (size_t i = 0; i < COUNT_OF(quote_kinds); i++) {
        entry->quoted = mark_length(&quote_kinds[i], value) > 0;
        if (entry->quoted)
            return read_quoted(&quote_kinds[i], value, err);
    }
    return read_bare(value, err);
}

/* Errors quote no value, since it may be a key and they go to the journal. */
static bool read_entry(char *line, struct config_entry *entry, struct error *err)
{
    if (*line == '[')
        return error_set(err, ERROR_USAGE, "there are no [sections]; a file is for one command");
    char *name = line + strspn(line, "-"), *end = name;
    for (; isalnum((unsigned char)*end) || *end == '-' || *end == '_'; end++)
        *end = (char)(*end == '_' ? '-' : tolower((unsigned char)*end));
    if (end == name)
        return error_set(err, ERROR_USAGE, "expected `name = value`, or # before a comment");
    char *next = skip_blanks(end);
    bool has_value = *next == '=';
    if (!has_value && !ends_line(next))
        return error_set(err, ERROR_USAGE, "expected = after '%.*s', or # before a comment",
                         (int)min_size((size_t)(end - name), 40), name);
    *end = '\0';
    entry->name = name;
    return !has_value || read_value(skip_blanks(next + 1), entry, err);
}

bool config_start(struct config_reader *reader, struct buffer *content, const char *name,
                  struct error *err)
{
    if (!file_decode_text(content, name, err))
        return false;
    if (strlen(buffer_text(content)) < content->size)
        return error_set(err, ERROR_INVALID, "%s is not text; save it as UTF-8", name);
    *reader = (struct config_reader){.rest = content->data};
    return true;
}

bool config_next(struct config_reader *reader, struct config_entry *entry, struct error *err)
{
    *entry = (struct config_entry){0};
    while (reader->rest && *reader->rest) {
        char *line = reader->rest, *end = line + strcspn(line, "\r\n");
        reader->rest = end + (strncmp(end, "\r\n", 2) == 0 ? 2 : *end != '\0');
        reader->line++;
        *end = '\0';
        line = skip_blanks(line);
        if (*line && *line != '#' && *line != ';')
            return read_entry(line, entry, err);
    }
    return true;
}
