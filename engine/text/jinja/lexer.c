#include "engine/text/jinja/lexer.h"

#include "engine/base/utf8.h"
#include "engine/text/jinja/str.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>

struct lexer {
    struct vm *vm;
    const char *start, *end; /* the source, which ends with a NUL */
    const char *at;
    struct lexeme **tail;
};

static struct lexeme *emit(struct lexer *lex, enum lexeme_kind kind, struct value value)
{
    struct lexeme *lexeme = vm_alloc(lex->vm, sizeof *lexeme);
    *lexeme = (struct lexeme){kind, lex->vm->line, value, lexeme};
    *lex->tail = lexeme;
    lex->tail = &lexeme->next;
    return lexeme;
}

static struct value between(const char *start, const char *end)
{
    return str_view(start, (size_t)(end - start));
}

static void advance_to(struct lexer *lex, const char *place)
{
    for (; lex->at < place; lex->at++)
        lex->vm->line += *lex->at == '\n';
}

static const char *after_space(const struct lexer *lex, const char *at)
{
    return str_strip(lex->vm, between(at, lex->end), ABSENT, STR_LEFT).data;
}

static bool starts_with(const char *at, const char *prefix)
{
    return strncmp(at, prefix, strlen(prefix)) == 0;
}

static bool is_sign(char c)
{
    return c == '-' || c == '+';
}

/* Emits the text up to the tag at `tag`, less the white space that the tag removes. */
static void text_before(struct lexer *lex, const char *tag)
{
    struct value text = between(lex->at, tag);
    if (tag < lex->end && tag[2] == '-') {
        text = str_strip(lex->vm, text, ABSENT, STR_RIGHT);
    } else if (tag < lex->end && tag[2] != '+' && tag[1] != '{') {
        const char *line = tag;
        while (line > lex->at && line[-1] != '\n')
            line--;
        if ((line == lex->start || line[-1] == '\n') && after_space(lex, line) == tag)
            text = between(lex->at, line);
    }
    if (text.size)
        emit(lex, LEXEME_TEXT, text);
    advance_to(lex, tag);
}

/* If `closer` is at `at`, returns the end of it and of the white space that it removes. */
static const char *after_closer(const struct lexer *lex, const char *at, const char *closer)
{
    bool is_block = closer[0] != '}';
    if (at[0] == '-' && starts_with(at + 1, closer))
        return after_space(lex, at + 3);
    if (at[0] == '+' && is_block && starts_with(at + 1, closer))
        return at + 3;
    return starts_with(at, closer) ? at + 2 + (is_block && at[2] == '\n') : NULL;
}

/* If the tag at `tag` is a block that holds only `word`, returns where its closer starts. */
static const char *lone_word(const struct lexer *lex, const char *tag, const char *word)
{
    const char *at = after_space(lex, tag + 2 + is_sign(tag[2]));
    if (tag[1] != '%' || !starts_with(at, word))
        return NULL;
    at = after_space(lex, at + strlen(word));
    return after_closer(lex, at, "%}") ? at : NULL;
}

static const char *next_tag(const struct lexer *lex, const char *at)
{
    while (at < lex->end && !(at[0] == '{' && (at[1] == '{' || at[1] == '%' || at[1] == '#')))
        at++;
    return at;
}

static void lex_raw(struct lexer *lex, const char *closer)
{
    advance_to(lex, *closer == '-' ? after_closer(lex, closer, "%}") : strchr(closer, '}') + 1);
    for (const char *tag = next_tag(lex, lex->at); tag < lex->end; tag = next_tag(lex, tag + 1)) {
        closer = lone_word(lex, tag, "endraw");
        if (closer) {
            text_before(lex, tag);
            advance_to(lex, after_closer(lex, closer, "%}"));
            return;
        }
    }
    vm_fail(lex->vm, "'raw' has no 'endraw'");
}

static void lex_comment(struct lexer *lex)
{
    for (const char *at = lex->at + 2 + is_sign(lex->at[2]); at < lex->end; at++) {
        const char *after = after_closer(lex, at, "#}");
        if (after) {
            advance_to(lex, after);
            return;
        }
    }
    vm_fail(lex->vm, "a comment is never closed");
}

static uint32_t hex_escape(struct lexer *lex, const char **at, size_t n_digits)
{
    char digits[9] = {0};
    for (size_t i = 0; i < n_digits; i++) {
        if (!isxdigit((unsigned char)**at))
            vm_fail(lex->vm, "an escape in a string needs %zu hexadecimal digits", n_digits);
        digits[i] = *(*at)++;
    }
    unsigned long code_point = strtoul(digits, NULL, 16);
    if (code_point > 0x10FFFF || (code_point >= 0xD800 && code_point < 0xE000))
        vm_fail(lex->vm, "the escape %s is not a character", digits);
    return (uint32_t)code_point;
}

/* Decodes what follows a backslash into `out`, and returns its size there. */
static size_t unescape(struct lexer *lex, const char **at, char *out)
{
    static const char letters[] = "abfnrtv\\'\"", meanings[] = "\a\b\f\n\r\t\v\\'\"";
    char c = *(*at)++;
    const char *letter = memchr(letters, c, sizeof letters - 1);
    if (letter)
        return utf8_encode((uint32_t)meanings[letter - letters], out);
    if (c == 'x' || c == 'u' || c == 'U')
        return utf8_encode(hex_escape(lex, at, c == 'x' ? 2 : c == 'u' ? 4 : 8), out);
    if (c == 'N')
        vm_unsupported(lex->vm, "the escape \\N");
    if (c >= '0' && c <= '7') {
        uint32_t code_point = (uint32_t)(c - '0');
        for (int i = 0; i < 2 && **at >= '0' && **at <= '7'; i++)
            code_point = code_point * 8 + (uint32_t)(*(*at)++ - '0');
        return utf8_encode(code_point, out);
    }
    out[0] = '\\';
    out[1] = c;
    return c == '\n' ? 0 : 2;
}

static void lex_string(struct lexer *lex)
{
    const char *close = lex->at + 1;
    while (close < lex->end && *close != *lex->at)
        close += *close == '\\' && close + 1 < lex->end ? 2 : 1;
    if (close == lex->end)
        vm_fail(lex->vm, "a string is never closed");
    char *text = vm_alloc(lex->vm, (size_t)(close - lex->at)), *out = text;
    for (const char *at = lex->at + 1; at < close;) {
        *out = *at++;
        out += *out == '\\' ? unescape(lex, &at, out) : 1;
    }
    emit(lex, LEXEME_CONSTANT, between(text, out));
    advance_to(lex, close + 1);
}

static const char *after_digits(const char *at)
{
    while (isdigit((unsigned char)at[0]) || (at[0] == '_' && isdigit((unsigned char)at[1])))
        at++;
    return at;
}

static void lex_number(struct lexer *lex)
{
    const char *at = lex->at, *end = after_digits(at), *whole_end = end;
    int letter = at[0] == '0' ? tolower((unsigned char)at[1]) : 0;
    int base = letter == 'x' ? 16 : letter == 'o' ? 8 : letter == 'b' ? 2 : 10;
    if (base != 10) {
        at += 2;
        end = whole_end = at + strspn(at, "0123456789abcdefABCDEF_");
    } else if (at[-1] != '.') { /* x.0.1 is two subscripts. */
        if (end[0] == '.' && isdigit((unsigned char)end[1]))
            end = after_digits(end + 1);
        if ((end[0] == 'e' || end[0] == 'E') && isdigit((unsigned char)end[1 + is_sign(end[1])]))
            end = after_digits(end + 1 + is_sign(end[1]));
    }
    const char *digits = str_terminated(
        lex->vm, str_replace(lex->vm, between(at, end), str_of("_"), str_of(""), -1));
    char *rest;
    errno = 0;
    struct value number = end == whole_end ? value_int(strtoll(digits, &rest, base))
                                           : value_float(strtod(digits, &rest));
    if (*rest || rest == digits || (errno && number.kind == VALUE_INT))
        vm_unsupported(lex->vm, "the number %.*s", STR_QUOTE(between(lex->at, end)));
    emit(lex, LEXEME_CONSTANT, number);
    lex->at = end;
}

static bool is_name_byte(char c)
{
    return isalnum((unsigned char)c) || c == '_' || (unsigned char)c >= 0x80;
}

static void lex_word(struct lexer *lex, enum lexeme_kind kind, size_t size)
{
    emit(lex, kind, str_view(lex->at, size));
    lex->at += size;
}

static void lex_in_tag(struct lexer *lex)
{
    static const char *const pairs[] = {"==", "!=", "<=", ">=", "//", "**"};
    char c = *lex->at;
    size_t size = 1;
    if (c == '"' || c == '\'') {
        lex_string(lex);
    } else if (isdigit((unsigned char)c)) {
        lex_number(lex);
    } else if (is_name_byte(c)) {
        while (is_name_byte(lex->at[size]))
            size++;
        lex_word(lex, LEXEME_NAME, size);
    } else {
        for (size_t i = 0; i < COUNT_OF(pairs); i++)
            size += starts_with(lex->at, pairs[i]);
        lex_word(lex, LEXEME_SYMBOL, size); /* The parser refuses those that mean nothing. */
    }
}

static void lex_tag(struct lexer *lex)
{
    const char *closer = lex->at[1] == '{' ? "}}" : "%}";
    unsigned first_line = lex->vm->line;
    lex_word(lex, LEXEME_SYMBOL, 2);
    lex->at += is_sign(*lex->at);
    for (int open_braces = 0;;) {
        advance_to(lex, after_space(lex, lex->at));
        if (lex->at == lex->end) {
            lex->vm->line = first_line;
            vm_fail(lex->vm, "a tag is never closed with '%s'", closer);
        }
        const char *after = open_braces > 0 ? NULL : after_closer(lex, lex->at, closer);
        if (after) {
            emit(lex, LEXEME_SYMBOL, str_of(closer));
            advance_to(lex, after);
            return;
        }
        open_braces += (*lex->at == '{') - (*lex->at == '}');
        lex_in_tag(lex);
    }
}

/* Jinja2 turns every line end into \n, in strings too, and drops the one that ends the source. */
static struct value normalize(struct vm *vm, const char *source, size_t size)
{
    char *text = vm_alloc(vm, size + 1), *out = text;
    for (size_t at = 0; at < size; at++) {
        if (source[at] != '\r')
            *out++ = source[at];
        else if (at + 1 == size || source[at + 1] != '\n')
            *out++ = '\n';
    }
    out -= out > text && out[-1] == '\n';
    *out = '\0';
    return between(text, out);
}

const struct lexeme *lexer_split(struct vm *vm, const char *source, size_t size)
{
    struct value text = normalize(vm, source, size);
    struct lexeme *first = NULL;
    struct lexer lex = {vm, text.data, text.data + text.size, text.data, &first};
    vm->line = 1;
    for (;;) {
        text_before(&lex, next_tag(&lex, lex.at));
        if (lex.at == lex.end)
            break;
        const char *raw_closer = lone_word(&lex, lex.at, "raw");
        if (raw_closer)
            lex_raw(&lex, raw_closer);
        else if (lex.at[1] == '#')
            lex_comment(&lex);
        else
            lex_tag(&lex);
    }
    emit(&lex, LEXEME_END, str_of(""));
    return first;
}
