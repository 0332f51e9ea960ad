#include "engine/text/tokenizer/normalizer.h"

#include "engine/base/utf8.h"

#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

/* U+FDFA has the longest, of 18 characters. */
#define MAX_DECOMPOSITION 32

/* One step at work. */
struct pass {
    struct normalizer *normalizer;
    const struct normalizer_step *step;
    struct marked_text in;
    struct prompt *out;
    struct error *err;
};

struct normalizer_step *normalizer_add(struct normalizer *normalizer, enum normalizer_kind kind,
                                       struct error *err)
{
    if (normalizer->n_steps == NORMALIZER_MAX_STEPS) {
        error_set(err, ERROR_UNSUPPORTED, "there are more normalizers than the limit of %d",
                  NORMALIZER_MAX_STEPS);
        return NULL;
    }
    struct normalizer_step *step = &normalizer->steps[normalizer->n_steps++];
    step->kind = kind;
    return step;
}

static void free_scratch(struct normalizer *normalizer)
{
    prompt_free(&normalizer->outputs[0]);
    prompt_free(&normalizer->outputs[1]);
    buffer_free(&normalizer->characters);
    buffer_free(&normalizer->sort_keys);
}

void normalizer_free(struct normalizer *normalizer)
{
    for (size_t i = 0; i < normalizer->n_steps; i++) {
        pattern_free(normalizer->steps[i].pattern);
        buffer_free(&normalizer->steps[i].content);
    }
    free_scratch(normalizer);
    *normalizer = (struct normalizer){0};
}

static void keep(struct pass *pass, size_t start, size_t end)
{
    buffer_append(&pass->out->text, pass->in.text + start, end - start);
    if (pass->in.literal)
        buffer_append(&pass->out->literal, pass->in.literal + start, end - start);
}

/* Writes `text` in place of a span of the input. */
static void put(struct pass *pass, size_t start, size_t end, const char *text, size_t size)
{
    if (pass->in.literal)
        prompt_append(pass->out, text, size, memchr(pass->in.literal + start, 1, end - start));
    else
        buffer_append(&pass->out->text, text, size);
}

static bool is_mark(int32_t character)
{
    utf8proc_category_t category = utf8proc_category(character);
    return category == UTF8PROC_CATEGORY_MN || category == UTF8PROC_CATEGORY_MC ||
           category == UTF8PROC_CATEGORY_ME;
}

/* Whether a character can combine with, or move before, what precedes it. */
static bool attaches(int32_t c)
{
    bool is_hangul_vowel_or_final = (c >= 0x1161 && c <= 0x1175) || (c >= 0x11A8 && c <= 0x11C2);
    return is_hangul_vowel_or_final || is_mark(c);
}

static int compare_keys(const void *a, const void *b)
{
    uint64_t left = *(const uint64_t *)a, right = *(const uint64_t *)b;
    return (left > right) - (left < right);
}

static uint64_t combining_class(int32_t character)
{
    return (uint64_t)utf8proc_get_property(character)->combining_class;
}

/* Canonical order. utf8proc's own sort is quadratic in a run of marks, which a client controls. */
static bool order_marks(int32_t *characters, size_t count, struct buffer *scratch)
{
    for (size_t start = 0, end = 0; start < count; start = ++end) {
        while (end < count && combining_class(characters[end]) != 0)
            end++;
        if (end - start < 2)
            continue;
        buffer_truncate(scratch, 0);
        uint64_t *keys = buffer_extend(scratch, (end - start) * sizeof *keys);
        if (!keys)
            return false;
        /* The position keeps the sort stable, and the character rides in the low 21 bits. */
        for (size_t i = start; i < end; i++)
            keys[i - start] =
                combining_class(characters[i]) << 56 | (uint64_t)i << 21 | (uint64_t)characters[i];
        qsort(keys, end - start, sizeof *keys, compare_keys);
        for (size_t i = start; i < end; i++)
            characters[i] = (int32_t)(keys[i - start] & 0x1FFFFF);
    }
    return true;
}

/* Decomposes the character at `start` and all that attach to it. Returns where they end, which is
 * `start` for an inert character. */
static size_t decompose_cluster(struct pass *pass, size_t start, utf8proc_option_t options)
{
    struct buffer *characters = &pass->normalizer->characters;
    buffer_truncate(characters, 0);
    size_t at = start;
    while (at < pass->in.size) {
        uint32_t character;
        size_t length = unicode_first(pass->in.text + at, pass->in.size - at, &character);
        if (unicode_is_inert(character))
            break;
        int32_t parts[MAX_DECOMPOSITION];
        utf8proc_ssize_t n_parts =
            utf8proc_decompose_char((int32_t)character, parts, MAX_DECOMPOSITION, options, NULL);
        if (n_parts < 1 || n_parts > MAX_DECOMPOSITION || (at > start && !attaches(parts[0])))
            break;
        buffer_append(characters, parts, (size_t)n_parts * sizeof *parts);
        at += length;
    }
    return at;
}

/* Writes the decomposed cluster that stands for a span of the input. */
static bool put_cluster(struct pass *pass, size_t start, size_t end, utf8proc_option_t options)
{
    struct buffer *cluster = &pass->normalizer->characters;
    int32_t *characters = (int32_t *)cluster->data;
    size_t count = cluster->size / sizeof *characters;
    uint32_t base = count > 0 ? (uint32_t)characters[0] : 0;
    if (cluster->failed || !order_marks(characters, count, &pass->normalizer->sort_keys))
        return error_no_memory(pass->err, "normalized text");
    /* This composes and then writes UTF-8 in place, with the buffer's spare byte for its NUL. */
    size_t size = (size_t)utf8proc_reencode(characters, (utf8proc_ssize_t)count, options);
    /* A marker's last character stays the template's when literal marks only follow it. */
    uint32_t first;
    size_t length = unicode_first(cluster->data, size, &first);
    size_t own = first == base ? length : 0;
    put(pass, start, start + 1, cluster->data, own);
    put(pass, start, end, cluster->data + own, size - own);
    return true;
}

static bool normalize_form(struct pass *pass, utf8proc_option_t options)
{
    const unsigned char *bytes = (const unsigned char *)pass->in.text;
    size_t size = pass->in.size;
    for (size_t at = 0; at < size;) {
        /* ASCII is normal in every form, but the last of a run may take an accent. */
        size_t start = at;
        while (start + 1 < size && (bytes[start] | bytes[start + 1]) < 0x80)
            start++;
        keep(pass, at, start);
        at = decompose_cluster(pass, start, options);
        if (at == start) {
            uint32_t inert;
            at += unicode_first(pass->in.text + at, size - at, &inert);
            keep(pass, start, at);
        } else if (!put_cluster(pass, start, at, options | UTF8PROC_STABLE)) {
            return false;
        }
    }
    return true;
}

static void lowercase(struct pass *pass)
{
    for (size_t at = 0, length; at < pass->in.size; at += length) {
        uint32_t character;
        length = unicode_first(pass->in.text + at, pass->in.size - at, &character);
        char lower[4];
        put(pass, at, at + length, lower, utf8_encode(unicode_lower(character), lower));
        if (character == 0x130) /* The dotted capital I keeps its dot. */
            put(pass, at, at + length, lower, utf8_encode(0x307, lower));
    }
}

static void strip_accents(struct pass *pass)
{
    for (size_t at = 0, length; at < pass->in.size; at += length) {
        uint32_t character;
        length = unicode_first(pass->in.text + at, pass->in.size - at, &character);
        /* These two Vedic signs are still marks in the reference's version of Unicode. */
        bool was_mark = character == 0x1CF2 || character == 0x1CF3;
        if (!(was_mark || is_mark((int32_t)character)) || unicode_is_inert(character))
            keep(pass, at, at + length);
    }
}

static bool check_size(const struct pass *pass)
{
    return pass->out->text.size <= NORMALIZER_MAX_BYTES ||
           error_set(pass->err, ERROR_INVALID,
                     "the normalized text is larger than the limit of %zu MiB",
                     NORMALIZER_MAX_BYTES / MIB);
}

static bool replace_span(void *context, size_t start, size_t end, bool is_match)
{
    struct pass *pass = context;
    if (is_match)
        put(pass, start, end, buffer_text(&pass->step->content), pass->step->content.size);
    else
        keep(pass, start, end);
    return check_size(pass);
}

static bool run_step(struct pass *pass)
{
    const struct normalizer_step *step = pass->step;
    const struct marked_text in = pass->in;
    switch (step->kind) {
    case NORMALIZE_NFC:
        return normalize_form(pass, UTF8PROC_COMPOSE);
    case NORMALIZE_NFD:
        return normalize_form(pass, UTF8PROC_DECOMPOSE);
    case NORMALIZE_NFKC:
        return normalize_form(pass, UTF8PROC_COMPOSE | UTF8PROC_COMPAT);
    case NORMALIZE_NFKD:
        return normalize_form(pass, UTF8PROC_DECOMPOSE | UTF8PROC_COMPAT);
    case NORMALIZE_REPLACE:
        return pattern_scan(step->pattern, in.text, in.size, replace_span, pass, pass->err);
    case NORMALIZE_LOWERCASE:
        lowercase(pass);
        break;
    case NORMALIZE_STRIP_ACCENTS:
        strip_accents(pass);
        break;
    case NORMALIZE_STRIP_LEFT:
        keep(pass, unicode_leading_space(in.text, in.size), in.size);
        break;
    case NORMALIZE_STRIP_RIGHT:
        keep(pass, 0, in.size - unicode_trailing_space(in.text, in.size));
        break;
    case NORMALIZE_PREPEND:
        put(pass, 0, 0, buffer_text(&step->content), step->content.size);
        keep(pass, 0, in.size);
        break;
    }
    return true;
}

bool normalizer_apply(struct normalizer *normalizer, struct marked_text *text, struct error *err)
{
    for (size_t i = 0; i < normalizer->n_steps && text->size > 0; i++) {
        struct prompt *out = &normalizer->outputs[i % 2];
        buffer_truncate(&out->text, 0);
        buffer_truncate(&out->literal, 0);
        struct pass pass = {normalizer, &normalizer->steps[i], *text, out, err};
        if (!run_step(&pass) || !prompt_check(out, err) || !check_size(&pass)) {
            free_scratch(normalizer); /* A buffer that has failed would fail the next call too. */
            return false;
        }
        *text = (struct marked_text){buffer_text(&out->text),
                                     text->literal ? out->literal.data : NULL, out->text.size};
    }
    return true;
}
