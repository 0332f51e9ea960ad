#include "engine/text/tokenizer/json_steps.h"

#include "engine/base/utf8.h"

#include <string.h>

/* The patterns that the reference builds in. */
#define BYTE_LEVEL_PATTERN                                                                         \
    "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"
#define DIGIT_PATTERN "\\p{N}"
#define PUNCTUATION_PATTERN "[!-/:-@\\[-`{-~\\p{P}]"
#define SPACE_PATTERN "\\s"

struct reader {
    struct tokenizer *tokenizer;
    bool saw_byte_level, saw_template;
    bool splits_spelling; /* a split follows ByteLevel, and so sees its alphabet */
    struct error *err;
};

/* A table ends with a row of zeros. A row without a function changes no id. */
struct step_type {
    const char *name;
    bool (*read)(struct reader *reader, const struct json *step, int kind);
    int kind;
};

struct section {
    const char *key;
    const char *sequence_key; /* where a Sequence has its steps */
    const struct step_type *types;
};

static bool is_text(const struct json *value)
{
    size_t size = json_string_size(value);
    return json_kind(value) == JSON_STRING &&
           utf8_valid_prefix(json_string(value, ""), size) == size;
}

static struct pattern *read_pattern(const struct json *step, struct error *err)
{
    const struct json *regex = json_get(json_get(step, "pattern"), "Regex");
    const struct json *source = regex ? regex : json_get(json_get(step, "pattern"), "String");
    if (!is_text(source)) {
        error_set(err, ERROR_INVALID, "a \"pattern\" must have a \"String\" or a \"Regex\"");
        return NULL;
    }
    return pattern_new(json_string(source, ""), json_string_size(source),
                       regex ? PATTERN_ONIGURUMA : PATTERN_STRING, err);
}

static bool read_plain_normalizer(struct reader *reader, const struct json *step, int kind)
{
    (void)step;
    return normalizer_add(&reader->tokenizer->normalizer, kind, reader->err) != NULL;
}

static bool read_strip(struct reader *reader, const struct json *step, int kind)
{
    (void)kind;
    return (!json_flag(json_get(step, "strip_left"), true) ||
            read_plain_normalizer(reader, step, NORMALIZE_STRIP_LEFT)) &&
           (!json_flag(json_get(step, "strip_right"), true) ||
            read_plain_normalizer(reader, step, NORMALIZE_STRIP_RIGHT));
}

static bool read_prepend_or_replace(struct reader *reader, const struct json *step, int kind)
{
    const char *key = kind == NORMALIZE_PREPEND ? "prepend" : "content";
    const struct json *content = json_get(step, key);
    if (!is_text(content))
        return error_set(reader->err, ERROR_INVALID, "a normalizer's \"%s\" must be text", key);
    struct normalizer_step *added =
        normalizer_add(&reader->tokenizer->normalizer, kind, reader->err);
    if (!added)
        return false;
    if (kind == NORMALIZE_REPLACE) {
        added->pattern = read_pattern(step, reader->err);
        if (!added->pattern)
            return false;
    }
    buffer_append(&added->content, json_string(content, ""), json_string_size(content));
    return buffer_check(&added->content, "a normalizer", reader->err);
}

static bool add_rewrite(struct reader *reader, enum pretokenizer_kind kind)
{
    return pretokenizer_add(&reader->tokenizer->pretokenizer, kind, reader->err) != NULL;
}

static struct pretokenizer_step *add_split(struct reader *reader, enum pretokenizer_kind kind)
{
    if (reader->saw_byte_level && !reader->splits_spelling) {
        reader->splits_spelling = true;
        if (!add_rewrite(reader, REWRITE_SPELL_BYTES))
            return NULL;
    }
    return pretokenizer_add(&reader->tokenizer->pretokenizer, kind, reader->err);
}

static bool add_built_in_split(struct reader *reader, enum pretokenizer_kind kind,
                               const char *pattern)
{
    struct pretokenizer_step *split = add_split(reader, kind);
    if (split)
        split->pattern = pattern_new(pattern, strlen(pattern), PATTERN_ONIGURUMA, reader->err);
    return split && split->pattern;
}

static bool read_behavior(const struct json *step, enum pretokenizer_kind *kind, struct error *err)
{
    static const char *const names[] = {
        [SPLIT_REMOVED] = "Removed",
        [SPLIT_ISOLATED] = "Isolated",
        [SPLIT_MERGED_WITH_PREVIOUS] = "MergedWithPrevious",
        [SPLIT_MERGED_WITH_NEXT] = "MergedWithNext",
        [SPLIT_CONTIGUOUS] = "Contiguous",
    };
    const char *name = json_string(json_get(step, "behavior"), "Isolated");
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (strcmp(name, names[i]) == 0) {
            *kind = (enum pretokenizer_kind)i;
            return true;
        }
    return error_set(err, ERROR_UNSUPPORTED, "the split behavior '%.80s' is not supported", name);
}

static bool read_split(struct reader *reader, const struct json *step, int kind)
{
    (void)kind;
    enum pretokenizer_kind behavior;
    if (!read_behavior(step, &behavior, reader->err))
        return false;
    struct pretokenizer_step *split = add_split(reader, behavior);
    if (!split)
        return false;
    split->invert = json_flag(json_get(step, "invert"), false);
    split->pattern = read_pattern(step, reader->err);
    return split->pattern != NULL;
}

static bool read_punctuation(struct reader *reader, const struct json *step, int kind)
{
    (void)kind;
    enum pretokenizer_kind behavior;
    return read_behavior(step, &behavior, reader->err) &&
           add_built_in_split(reader, behavior, PUNCTUATION_PATTERN);
}

static bool read_digits(struct reader *reader, const struct json *step, int kind)
{
    (void)kind;
    bool individual = json_flag(json_get(step, "individual_digits"), false);
    return add_built_in_split(reader, individual ? SPLIT_ISOLATED : SPLIT_CONTIGUOUS,
                              DIGIT_PATTERN);
}

static bool read_whitespace_split(struct reader *reader, const struct json *step, int kind)
{
    (void)step;
    return add_built_in_split(reader, kind, SPACE_PATTERN);
}

/* The vocabulary is kept as bytes, so the change of alphabet is only made for a later split. */
static bool read_byte_level(struct reader *reader, const struct json *step, int kind)
{
    if (reader->saw_byte_level)
        return error_set(reader->err, ERROR_UNSUPPORTED,
                         "a second ByteLevel pre_tokenizer is not supported");
    bool ok = (!json_flag(json_get(step, "add_prefix_space"), true) ||
               add_rewrite(reader, REWRITE_PREFIX_SPACE)) &&
              (!json_flag(json_get(step, "use_regex"), true) ||
               add_built_in_split(reader, kind, BYTE_LEVEL_PATTERN));
    reader->saw_byte_level = true;
    return ok;
}

static bool read_template_ids(struct reader *reader, const struct json *step, const char *name,
                              struct tokens *out)
{
    const struct json *ids = json_get(json_get(json_get(step, "special_tokens"), name), "ids");
    if (json_kind(ids) != JSON_ARRAY)
        return error_set(reader->err, ERROR_INVALID, "the post_processor has no ids for '%.80s'",
                         name);
    for (size_t i = 0; i < json_count(ids); i++) {
        int64_t id = json_int(json_at(ids, i), -1);
        if (id < 0 || id >= VOCABULARY_MAX_IDS || out->count == 256)
            return error_set(reader->err, ERROR_INVALID,
                             "the post_processor's ids for '%.80s' are wrong or too many", name);
        if (!tokens_append(out, (int32_t)id, reader->err))
            return false;
    }
    return true;
}

static bool read_template(struct reader *reader, const struct json *step, int kind)
{
    (void)kind;
    const struct json *single = json_get(step, "single");
    size_t n_sequences = 0;
    for (size_t i = 0; i < json_count(single); i++) {
        const struct json *piece = json_at(single, i);
        const char *name = json_string(json_get(json_get(piece, "SpecialToken"), "id"), "");
        struct tokens *side = n_sequences == 0 ? &reader->tokenizer->document_prefix
                                               : &reader->tokenizer->document_suffix;
        if (json_get(piece, "Sequence"))
            n_sequences++;
        else if (!read_template_ids(reader, step, name, side))
            return false;
    }
    if (n_sequences != 1 || reader->saw_template)
        return error_set(reader->err, ERROR_UNSUPPORTED,
                         "only one TemplateProcessing is supported, with the text in it once");
    reader->saw_template = true;
    return true;
}

static const struct step_type normalizers[] = {
    {"NFC", read_plain_normalizer, NORMALIZE_NFC},
    {"NFD", read_plain_normalizer, NORMALIZE_NFD},
    {"NFKC", read_plain_normalizer, NORMALIZE_NFKC},
    {"NFKD", read_plain_normalizer, NORMALIZE_NFKD},
    {"Lowercase", read_plain_normalizer, NORMALIZE_LOWERCASE},
    {"StripAccents", read_plain_normalizer, NORMALIZE_STRIP_ACCENTS},
    {"Strip", read_strip, 0},
    {"Prepend", read_prepend_or_replace, NORMALIZE_PREPEND},
    {"Replace", read_prepend_or_replace, NORMALIZE_REPLACE},
    {0},
};

static const struct step_type pretokenizers[] = {
    {"ByteLevel", read_byte_level, SPLIT_ISOLATED},
    {"Split", read_split, 0},
    {"Digits", read_digits, 0},
    {"Punctuation", read_punctuation, 0},
    {"WhitespaceSplit", read_whitespace_split, SPLIT_REMOVED},
    {0},
};

static const struct step_type post_processors[] = {
    {"ByteLevel", NULL, 0},
    {"TemplateProcessing", read_template, 0},
    {0},
};

static const struct step_type decoders[] = {
    {"ByteLevel", NULL, 0},
    {0},
};

static const struct section sections[] = {
    {"normalizer", "normalizers", normalizers},
    {"pre_tokenizer", "pretokenizers", pretokenizers},
    {"post_processor", "processors", post_processors},
    {"decoder", "decoders", decoders},
};

static bool refuse_type(const struct section *section, const char *name, struct error *err)
{
    struct buffer known = {0};
    for (const struct step_type *type = section->types; type->name; type++)
        buffer_printf(&known, "%s, ", type->name);
    error_set(err, ERROR_UNSUPPORTED, "the %s '%.80s' is not supported; Shimmer reads %sSequence",
              section->key, name, buffer_text(&known));
    buffer_free(&known);
    return false;
}

/* JSON_MAX_DEPTH bounds the recursion. */
static bool read_step(struct reader *reader, const struct section *section, const struct json *step)
{
    const char *name = json_string(json_get(step, "type"), NULL);
    if (!name)
        return error_set(reader->err, ERROR_INVALID, "a %s has no \"type\"", section->key);
    if (strcmp(name, "Sequence") == 0) {
        const struct json *steps = json_get(step, section->sequence_key);
        if (json_kind(steps) != JSON_ARRAY)
            return error_set(reader->err, ERROR_INVALID, "a Sequence has no list of \"%s\"",
                             section->sequence_key);
        for (size_t i = 0; i < json_count(steps); i++)
            if (!read_step(reader, section, json_at(steps, i)))
                return false;
        return true;
    }
    for (const struct step_type *type = section->types; type->name; type++)
        if (strcmp(name, type->name) == 0)
            return !type->read || type->read(reader, step, type->kind);
    return refuse_type(section, name, reader->err);
}

bool json_steps_read(struct tokenizer *tokenizer, const struct json *document, struct error *err)
{
    struct reader reader = {.tokenizer = tokenizer, .err = err};
    for (size_t i = 0; i < COUNT_OF(sections); i++) {
        const struct json *step = json_get(document, sections[i].key);
        if (step && !read_step(&reader, &sections[i], step))
            return false;
    }
    if (!reader.saw_byte_level)
        return error_set(err, ERROR_UNSUPPORTED,
                         "there is no ByteLevel pre_tokenizer, and Shimmer reads only byte-level "
                         "BPE");
    return !reader.splits_spelling || add_rewrite(&reader, REWRITE_READ_BYTES);
}
