/* Building a tokenizer from whichever file a model has. */
#include "engine/base/file.h"
#include "engine/base/utf8.h"
#include "engine/formats/model_path.h"
#include "engine/text/tokenizer/parts.h"

#include <stdlib.h>
#include <utf8proc.h>

/* Vendors leave some turn, reasoning and tool markers unmarked so that decoding keeps them:
 * <think>, [INST], <｜User｜>, ｜DSML｜. What they share is a name and a bracket. Added tokens that
 * stand for ordinary text, such as runs of spaces or |||EMAIL_ADDRESS|||, lack one or the other. */
static bool looks_like_markup(const char *text, size_t size)
{
    bool has_bracket = false, has_letter = false;
    for (size_t at = 0; at < size;) {
        uint32_t c;
        at += unicode_first(text + at, size - at, &c);
        utf8proc_category_t category = utf8proc_category((int32_t)c);
        has_bracket |= c == '<' || c == '>' || c == '[' || c == ']' || c == 0xFF5C;
        has_letter |= category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LO;
    }
    return has_bracket && has_letter;
}

bool tokenizer_add_token(struct tokenizer *tokenizer, struct added_token token, bool normalized,
                         struct error *err)
{
    if (token.size == 0 || utf8_valid_prefix(token.text, token.size) < token.size)
        return error_set(err, ERROR_INVALID, "added token %d is empty or not UTF-8", token.id);
    struct vocabulary *vocabulary = &tokenizer->vocabulary;
    if (!vocabulary_entry(vocabulary, token.id) &&
        !vocabulary_add(vocabulary, token.id, token.text, token.size, false, err))
        return false;
    token.control = token.special || looks_like_markup(token.text, token.size);
    struct vocabulary_entry *entry = vocabulary_entry(vocabulary, token.id);
    entry->special = token.special;
    entry->control = token.control;
    if (!added_set_add(&tokenizer->added_names, &token, err))
        return false;
    if (!normalized)
        return added_set_add(&tokenizer->added_raw, &token, err);
    struct marked_text normal = {.text = token.text, .size = token.size};
    if (!normalizer_apply(&tokenizer->normalizer, &normal, err))
        return false;
    token.text = normal.text;
    token.size = normal.size;
    return added_set_add(&tokenizer->added_normalized, &token, err);
}

static bool load(struct tokenizer *tokenizer, const char *folder, struct error *err)
{
    struct path json, ranks;
    if (!path_format(&json, err, "%s/tokenizer.json", folder) ||
        !path_format(&ranks, err, "%s/tiktoken.model", folder))
        return false;
    if (!model_file_exists(folder, "tokenizer.json") && model_file_exists(folder, "tiktoken.model"))
        return tokenizer_load_tiktoken(tokenizer, folder, ranks.text, err);
    return tokenizer_load_json(tokenizer, folder, json.text, err);
}

struct tokenizer *tokenizer_open(const char *folder, struct error *err)
{
    struct tokenizer *tokenizer = calloc(1, sizeof *tokenizer);
    if (!tokenizer) {
        error_no_memory(err, "the tokenizer");
        return NULL;
    }
    if (!load(tokenizer, folder, err)) {
        tokenizer_close(tokenizer);
        return NULL;
    }
    added_set_finish(&tokenizer->added_raw);
    added_set_finish(&tokenizer->added_normalized);
    added_set_finish(&tokenizer->added_names);
    return tokenizer;
}

void tokenizer_close(struct tokenizer *tokenizer)
{
    if (!tokenizer)
        return;
    bpe_free(tokenizer->bpe);
    vocabulary_free(&tokenizer->vocabulary);
    normalizer_free(&tokenizer->normalizer);
    pretokenizer_free(&tokenizer->pretokenizer);
    added_set_free(&tokenizer->added_raw);
    added_set_free(&tokenizer->added_normalized);
    added_set_free(&tokenizer->added_names);
    tokens_free(&tokenizer->document_prefix);
    tokens_free(&tokenizer->document_suffix);
    free(tokenizer);
}
