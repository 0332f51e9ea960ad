/* Encoding, in the reference's order: raw added tokens, the normaliser, normalised added tokens,
 * the pre-tokenizer, and BPE on each word. */
#include "engine/base/common.h"
#include "engine/base/utf8.h"
#include "engine/text/jinja/str.h"
#include "engine/text/tokenizer/parts.h"

#include <string.h>

struct encoding {
    struct tokenizer *tokenizer;
    bool is_prompt;
    struct tokens *out;
    struct error *err;
};

typedef bool stage(struct encoding *encoding, struct marked_text text);

/* Emits the set's tokens, and gives the text between them to the next stage. */
static bool match_added(struct encoding *encoding, const struct added_set *set,
                        struct marked_text text, stage *next)
{
    struct added_scan scan = {.set = set, .text = text};
    for (;;) {
        struct marked_text before;
        int32_t id = added_scan_next(&scan, &before);
        if (before.size > 0 && !next(encoding, before))
            return false;
        if (id < 0)
            return true;
        if (!tokens_append(encoding->out, id, encoding->err))
            return false;
    }
}

static bool encode_word(void *context, const char *word, size_t size)
{
    struct encoding *encoding = context;
    return bpe_encode(encoding->tokenizer->bpe, word, size, encoding->is_prompt, encoding->out,
                      encoding->err);
}

static bool split_words(struct encoding *encoding, struct marked_text text)
{
    return pretokenizer_split(&encoding->tokenizer->pretokenizer, text.text, text.size, encode_word,
                              encoding, encoding->err);
}

static bool normalize(struct encoding *encoding, struct marked_text text)
{
    struct tokenizer *tokenizer = encoding->tokenizer;
    return normalizer_apply(&tokenizer->normalizer, &text, encoding->err) &&
           match_added(encoding, &tokenizer->added_normalized, text, split_words);
}

static bool encode_part(struct encoding *encoding, struct marked_text text)
{
    return match_added(encoding, &encoding->tokenizer->added_raw, text, normalize);
}

static bool encode_segment(struct encoding *encoding, struct marked_text text)
{
    const struct tokenizer *tokenizer = encoding->tokenizer;
    if (tokenizer->max_part_characters == 0 || text.size <= tokenizer->max_run_characters)
        return encode_part(encoding, text);
    size_t start = 0, run = 0;
    bool in_space = false;
    for (size_t at = 0, index = 0; at < text.size; index++) {
        uint32_t character;
        size_t length = unicode_first(text.text + at, text.size - at, &character);
        run = str_is_space(character) == in_space ? run + 1 : 1;
        in_space = str_is_space(character);
        if (run > tokenizer->max_run_characters || index % tokenizer->max_part_characters == 0) {
            if (!encode_part(encoding, marked_slice(text, start, at)))
                return false;
            start = at;
            run = 1;
        }
        at += length;
    }
    return encode_part(encoding, marked_slice(text, start, text.size));
}

/* `cuts` is a prompt's, or NULL. */
static bool encode(struct tokenizer *tokenizer, struct marked_text text, const struct buffer *cuts,
                   struct tokens *out, struct error *err)
{
    if (text.size == 0)
        return true;
    if (text.size > TOKENIZER_MAX_TEXT_BYTES)
        return error_set(err, ERROR_INVALID,
                         "the text is larger than the limit of %zu MiB; send it in parts",
                         TOKENIZER_MAX_TEXT_BYTES / MIB);
    size_t valid = utf8_valid_prefix(text.text, text.size);
    if (valid < text.size)
        return error_set(err, ERROR_INVALID,
                         "the text is not valid UTF-8: byte 0x%02X at offset %zu; convert it to "
                         "UTF-8 first",
                         (unsigned char)text.text[valid], valid);
    struct encoding encoding = {tokenizer, text.literal != NULL, out, err};
    size_t start = 0;
    for (size_t i = 0; cuts && i < cuts->size / sizeof(size_t); i++) {
        size_t end = ((const size_t *)cuts->data)[i];
        if (!encode_segment(&encoding, marked_slice(text, start, end)))
            return false;
        start = end;
    }
    return encode_segment(&encoding, marked_slice(text, start, text.size));
}

bool tokenizer_encode(struct tokenizer *tokenizer, const char *text, size_t size,
                      struct tokens *out, struct error *err)
{
    return encode(tokenizer, (struct marked_text){.text = text, .size = size}, NULL, out, err);
}

static bool append_all(struct tokens *out, const struct tokens *more, struct error *err)
{
    for (size_t i = 0; i < more->count; i++)
        if (!tokens_append(out, more->ids[i], err))
            return false;
    return true;
}

bool tokenizer_encode_document(struct tokenizer *tokenizer, const char *text, size_t size,
                               struct tokens *out, struct error *err)
{
    return append_all(out, &tokenizer->document_prefix, err) &&
           tokenizer_encode(tokenizer, text, size, out, err) &&
           append_all(out, &tokenizer->document_suffix, err);
}

bool tokenizer_encode_prompt(struct tokenizer *tokenizer, const struct prompt *prompt,
                             struct tokens *out, struct error *err)
{
    struct marked_text text = {prompt->text.data, prompt->literal.data, prompt->text.size};
    return prompt_check(prompt, err) && encode(tokenizer, text, &prompt->cuts, out, err);
}

static bool may_drop_text(const struct tokenizer *tokenizer)
{
    bool drops = false;
    for (size_t i = 0; i < tokenizer->normalizer.n_steps; i++)
        drops |= tokenizer->normalizer.steps[i].kind != NORMALIZE_NFC;
    for (size_t i = 0; i < tokenizer->pretokenizer.n_steps; i++)
        drops |= tokenizer->pretokenizer.steps[i].kind == SPLIT_REMOVED;
    for (size_t i = 0; i < tokenizer->added_names.count; i++)
        drops |= tokenizer->added_names.tokens[i].lstrip || tokenizer->added_names.tokens[i].rstrip;
    return drops;
}

size_t tokenizer_min_tokens(const struct tokenizer *tokenizer, const char *text, size_t size)
{
    if (may_drop_text(tokenizer))
        return 0;
    size_t longest = 1, n_kept = 0;
    bool has_token[256] = {0};
    for (size_t id = 0; id < tokenizer_size(tokenizer); id++) {
        size_t length;
        const char *piece = tokenizer_piece(tokenizer, (int32_t)id, &length);
        longest = max_size(longest, length);
        if (length == 1)
            has_token[(unsigned char)*piece] = true;
    }
    for (size_t at = 0; at < size; at++)
        n_kept += has_token[(unsigned char)text[at]];
    /* NFC at most makes 7 bytes into 2. */
    return n_kept / longest / (tokenizer->normalizer.n_steps > 0 ? 4 : 1);
}

size_t tokenizer_size(const struct tokenizer *tokenizer)
{
    return vocabulary_size(&tokenizer->vocabulary);
}

int32_t tokenizer_find(const struct tokenizer *tokenizer, const char *text)
{
    size_t size = strlen(text);
    int32_t id = added_set_find(&tokenizer->added_names, text, size);
    return id >= 0 ? id : vocabulary_find(&tokenizer->vocabulary, text, size);
}

bool tokenizer_is_special(const struct tokenizer *tokenizer, int32_t id)
{
    const struct vocabulary_entry *entry = vocabulary_entry(&tokenizer->vocabulary, id);
    return entry && entry->special;
}

const char *tokenizer_piece(const struct tokenizer *tokenizer, int32_t id, size_t *size)
{
    const struct vocabulary_entry *entry = vocabulary_entry(&tokenizer->vocabulary, id);
    *size = entry ? entry->size : 0;
    return entry ? tokenizer->vocabulary.bytes.data + entry->offset : "";
}
