/* Reads tokenizer.json, the file of the `tokenizers` library. */
#include "engine/formats/model_path.h"
#include "engine/text/tokenizer/alphabet.h"
#include "engine/text/tokenizer/json_steps.h"

#include <string.h>

struct loader {
    struct tokenizer *tokenizer;
    const struct json *model, *vocab;
    struct buffer bytes; /* scratch */
    struct error *err;
};

struct spelling {
    const char *text;
    size_t size;
};

static struct spelling spelling_of(const struct json *value)
{
    return (struct spelling){json_string(value, ""), json_string_size(value)};
}

static bool check_model(const struct json *model, struct error *err)
{
    if (json_kind(model) != JSON_OBJECT)
        return error_set(err, ERROR_INVALID, "there is no \"model\"");
    const char *type = json_string(json_get(model, "type"), "BPE");
    if (strcmp(type, "BPE") != 0)
        return error_set(err, ERROR_UNSUPPORTED,
                         "the model '%.80s' is not supported; Shimmer reads only byte-level BPE",
                         type);
    static const char *const unsupported[] = {"dropout", "byte_fallback", "end_of_word_suffix",
                                              "continuing_subword_prefix"};
    for (size_t i = 0; i < COUNT_OF(unsupported); i++) {
        const struct json *value = json_get(model, unsupported[i]);
        if (json_flag(value, false) || json_number(value, 0) != 0 || json_string_size(value) > 0)
            return error_set(err, ERROR_UNSUPPORTED,
                             "BPE with %s is not supported; Shimmer reads only byte-level BPE",
                             unsupported[i]);
    }
    if (json_kind(json_get(model, "vocab")) != JSON_OBJECT ||
        json_kind(json_get(model, "merges")) != JSON_ARRAY)
        return error_set(err, ERROR_INVALID,
                         "the model needs a \"vocab\" object and a \"merges\" list");
    return true;
}

static bool read_vocab(struct loader *loader)
{
    struct buffer *bytes = &loader->bytes;
    for (struct json_member token = {0}; json_next(loader->vocab, &token);) {
        buffer_truncate(bytes, 0);
        /* Added tokens are often listed here too, as plain text that no merge can reach. */
        bool is_spelled = alphabet_read(token.key, strlen(token.key), bytes);
        if (!is_spelled)
            buffer_append_text(bytes, token.key);
        if (!buffer_check(bytes, "the vocabulary", loader->err) ||
            !vocabulary_add(&loader->tokenizer->vocabulary, json_int(token.value, -1), bytes->data,
                            bytes->size, is_spelled, loader->err))
            return error_context(loader->err, "token '%.80s'", token.key);
    }
    return true;
}

/* A merge is ["a", "b"], or "a b" in older files. */
static bool split_merge(const struct json *merge, struct spelling *left, struct spelling *right)
{
    if (json_kind(merge) == JSON_ARRAY) {
        *left = spelling_of(json_at(merge, 0));
        *right = spelling_of(json_at(merge, 1));
        return json_count(merge) == 2;
    }
    struct spelling both = spelling_of(merge);
    const char *space = memchr(both.text, ' ', both.size);
    if (!space)
        return false;
    *left = (struct spelling){both.text, (size_t)(space - both.text)};
    *right = (struct spelling){space + 1, both.size - left->size - 1};
    return true;
}

static bool read_merge(struct loader *loader, const struct json *merge, size_t rank)
{
    struct spelling left, right;
    if (!split_merge(merge, &left, &right))
        return error_set(loader->err, ERROR_INVALID, "merge %zu is not a pair of tokens", rank);
    struct buffer *bytes = &loader->bytes;
    buffer_truncate(bytes, 0);
    bool is_spelled = alphabet_read(left.text, left.size, bytes);
    size_t cut = bytes->size;
    is_spelled &= alphabet_read(right.text, right.size, bytes);
    if (!buffer_check(bytes, "the merges", loader->err))
        return false;
    const struct vocabulary *vocabulary = &loader->tokenizer->vocabulary;
    int32_t left_id = vocabulary_find(vocabulary, bytes->data, cut);
    int32_t right_id = vocabulary_find(vocabulary, bytes->data + cut, bytes->size - cut);
    int32_t merged_id = vocabulary_find(vocabulary, bytes->data, bytes->size);
    if (!is_spelled || left_id < 0 || right_id < 0 || merged_id < 0)
        return error_set(loader->err, ERROR_INVALID,
                         "merge %zu, of '%.*s' and '%.*s', needs a token that is not in the "
                         "byte-level vocabulary",
                         rank, (int)min_size(left.size, 80), left.text,
                         (int)min_size(right.size, 80), right.text);
    bpe_add_merge(loader->tokenizer->bpe, left_id, right_id, merged_id, (uint32_t)rank);
    return true;
}

static bool read_merges(struct loader *loader)
{
    const struct json *model = loader->model, *merges = json_get(model, "merges");
    const char *unknown = json_string(json_get(model, "unk_token"), NULL);
    struct bpe_options options = {
        .ignore_merges = json_flag(json_get(model, "ignore_merges"), false),
        .unknown_id = unknown ? (int32_t)json_int(json_get(loader->vocab, unknown), -1) : -1,
        .fuse_unknown = json_flag(json_get(model, "fuse_unk"), false),
    };
    size_t count = json_count(merges);
    loader->tokenizer->bpe = bpe_new(&loader->tokenizer->vocabulary, &options, count, loader->err);
    if (!loader->tokenizer->bpe)
        return false;
    for (size_t rank = 0; rank < count; rank++)
        if (!read_merge(loader, json_at(merges, rank), rank))
            return false;
    return true;
}

static bool read_added_token(struct loader *loader, const struct json *entry)
{
    const struct json *content = json_get(entry, "content");
    int64_t id = json_int(json_get(entry, "id"), -1);
    if (json_kind(content) != JSON_STRING || id < 0 || id >= VOCABULARY_MAX_IDS)
        return error_set(loader->err, ERROR_INVALID,
                         "an added token needs a \"content\" and an \"id\" from 0 to %d",
                         VOCABULARY_MAX_IDS - 1);
    struct added_token token = {
        .text = json_string(content, ""),
        .size = json_string_size(content),
        .id = (int32_t)id,
        .special = json_flag(json_get(entry, "special"), false),
        .lstrip = json_flag(json_get(entry, "lstrip"), false),
        .rstrip = json_flag(json_get(entry, "rstrip"), false),
        .single_word = json_flag(json_get(entry, "single_word"), false),
    };
    if (token.size == 0)
        return true; /* The reference skips these too. */
    /* Where the two lists disagree, the reference takes the vocabulary's id. */
    const struct json *listed = json_get(loader->vocab, token.text);
    if (listed && strlen(token.text) == token.size)
        token.id = (int32_t)json_int(listed, -1);
    else if (vocabulary_entry(&loader->tokenizer->vocabulary, id))
        return error_set(loader->err, ERROR_INVALID,
                         "the added token '%.80s' has the id %d of another token", token.text,
                         token.id);
    bool normalized = json_flag(json_get(entry, "normalized"), !token.special);
    return tokenizer_add_token(loader->tokenizer, token, normalized, loader->err);
}

static bool read_added_tokens(struct loader *loader, const struct json *list)
{
    if (list && json_kind(list) != JSON_ARRAY)
        return error_set(loader->err, ERROR_INVALID, "\"added_tokens\" must be a list");
    for (size_t i = 0; i < json_count(list); i++)
        if (!read_added_token(loader, json_at(list, i)))
            return false;
    return true;
}

bool tokenizer_load_json(struct tokenizer *tokenizer, const char *folder, const char *path,
                         struct error *err)
{
    struct json *document = model_file_json(folder, "tokenizer.json", err);
    if (!document)
        return false;
    const struct json *model = json_get(document, "model");
    struct loader loader = {
        .tokenizer = tokenizer, .model = model, .vocab = json_get(model, "vocab"), .err = err};
    bool ok = check_model(model, err) && json_steps_read(tokenizer, document, err) &&
              read_vocab(&loader) && read_merges(&loader) &&
              read_added_tokens(&loader, json_get(document, "added_tokens"));
    buffer_free(&loader.bytes);
    json_free(document);
    return ok ||
           error_context(err, "%s%s", path,
                         err->kind == ERROR_INVALID ? " is malformed; download it again" : "");
}
