#include "engine/text/tokenizer/pattern.h"

#include "engine/base/utf8.h"
#include "engine/text/tokenizer/dialect.h"
#include "engine/text/tokenizer/unicode.h"

#include <stdlib.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#define MAX_STACK_BYTES GIB
/* A search may take this many steps. Real patterns take a few for each byte. */
#define BASE_STEPS 10000000
#define STEPS_PER_BYTE 32

struct pattern {
    pcre2_code *code;
    pcre2_match_data *match;
    pcre2_match_context *limits;
    pcre2_jit_stack *stack; /* NULL while PCRE2's own is enough */
    size_t stack_bytes;
    bool is_native; /* Some systems forbid compiling to machine code. */
    enum pattern_syntax syntax;
    struct buffer subject; /* the text with stand-ins, where it needs any */
};

static bool report(int code, enum error_kind kind, const char *what, struct error *err)
{
    PCRE2_UCHAR reason[200];
    pcre2_get_error_message(code, reason, sizeof reason);
    return error_set(err, kind, "%s: %s", what, (const char *)reason);
}

static bool compile(struct pattern *pattern, const char *source, size_t size, uint32_t options,
                    struct error *err)
{
    int code;
    PCRE2_SIZE offset;
    pattern->code =
        pcre2_compile((PCRE2_SPTR)source, size, PCRE2_UTF | options, &code, &offset, NULL);
    if (!pattern->code)
        return report(code, ERROR_INVALID, "a pattern does not compile", err);
    pattern->is_native = pcre2_jit_compile(pattern->code, PCRE2_JIT_COMPLETE) == 0;
    pattern->match = pcre2_match_data_create(1, NULL);
    pattern->limits = pcre2_match_context_create(NULL);
    return (pattern->match && pattern->limits) || error_no_memory(err, "a pattern");
}

static bool prepare(struct pattern *pattern, const char *source, size_t size, struct error *err)
{
    if (size > PATTERN_MAX_BYTES)
        return error_set(err, ERROR_INVALID, "a pattern is longer than the limit of %d bytes",
                         PATTERN_MAX_BYTES);
    if (pattern->syntax == PATTERN_STRING)
        return compile(pattern, source, size, PCRE2_LITERAL, err);
    struct buffer translated = {0};
    bool ok = dialect_translate(source, size, &translated, err) &&
              compile(pattern, buffer_text(&translated), translated.size,
                      PCRE2_UCP | PCRE2_MULTILINE, err);
    buffer_free(&translated);
    return ok;
}

struct pattern *pattern_new(const char *source, size_t size, enum pattern_syntax syntax,
                            struct error *err)
{
    struct pattern *pattern = calloc(1, sizeof *pattern);
    if (!pattern) {
        error_no_memory(err, "a pattern");
        return NULL;
    }
    pattern->syntax = syntax;
    if (!prepare(pattern, source, size, err)) {
        pattern_free(pattern);
        return NULL;
    }
    return pattern;
}

void pattern_free(struct pattern *pattern)
{
    if (!pattern)
        return;
    pcre2_code_free(pattern->code);
    pcre2_match_data_free(pattern->match);
    pcre2_match_context_free(pattern->limits);
    pcre2_jit_stack_free(pattern->stack);
    buffer_free(&pattern->subject);
    free(pattern);
}

/* The text to search, with the same offsets as `text`, or NULL if there is no memory. */
static const char *subject_of(struct pattern *pattern, const char *text, size_t size)
{
    const char *subject = text;
    for (size_t at = 0; pattern->syntax != PATTERN_STRING && at < size; at++) {
        if ((unsigned char)text[at] < 0xC0)
            continue;
        uint32_t character;
        unicode_first(text + at, size - at, &character);
        uint32_t stand_in = unicode_stand_in(character);
        if (stand_in == character)
            continue;
        if (subject == text) {
            buffer_truncate(&pattern->subject, 0);
            buffer_append(&pattern->subject, text, size);
            if (pattern->subject.failed) {
                buffer_free(&pattern->subject);
                return NULL;
            }
            subject = pattern->subject.data;
        }
        utf8_encode(stand_in, pattern->subject.data + at);
    }
    return subject;
}

/* A repeated group takes stack for each repeat, so a long run can need far more than usual. */
static bool grow_stack(struct pattern *pattern)
{
    size_t bytes = max_size(pattern->stack_bytes * 4, MIB);
    pcre2_jit_stack *stack =
        bytes <= MAX_STACK_BYTES ? pcre2_jit_stack_create(bytes, bytes, NULL) : NULL;
    if (!stack)
        return false;
    pcre2_jit_stack_free(pattern->stack);
    pcre2_jit_stack_assign(pattern->limits, NULL, stack);
    pattern->stack = stack;
    pattern->stack_bytes = bytes;
    return true;
}

static int search(struct pattern *pattern, const char *subject, size_t size, size_t from)
{
    int code;
    do
        code = (pattern->is_native ? pcre2_jit_match : pcre2_match)(
            pattern->code, (PCRE2_SPTR)subject, size, from, PCRE2_NO_UTF_CHECK, pattern->match,
            pattern->limits);
    while (code == PCRE2_ERROR_JIT_STACKLIMIT && grow_stack(pattern));
    return code;
}

bool pattern_scan(struct pattern *pattern, const char *text, size_t size, pattern_visitor *visit,
                  void *context, struct error *err)
{
    if (size == 0)
        return true;
    const char *subject = subject_of(pattern, text, size);
    if (!subject)
        return error_no_memory(err, "the text to tokenize");
    pcre2_set_match_limit(pattern->limits,
                          (uint32_t)min_size(BASE_STEPS + STEPS_PER_BYTE * size, UINT32_MAX));
    const PCRE2_SIZE *found = pcre2_get_ovector_pointer(pattern->match);
    size_t done = 0;
    bool matched_before = false;
    for (size_t from = 0; done < size;) {
        int code = search(pattern, subject, size, from);
        if (code == PCRE2_ERROR_NOMATCH)
            return visit(context, done, size, false);
        if (code < 0)
            return report(code, ERROR_UNSUPPORTED,
                          "the tokenizer's pattern is too costly on this text", err);
        size_t start = found[0], end = found[1];
        if (end == done && matched_before) {
            /* An empty match where the last one ended does not count. */
            uint32_t skipped;
            from += unicode_first(text + from, size - from, &skipped);
            continue;
        }
        if ((start > done && !visit(context, done, start, false)) ||
            !visit(context, start, end, true))
            return false;
        done = from = end;
        matched_before = true;
    }
    return true;
}
