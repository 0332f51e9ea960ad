/* Reads tiktoken.model as Kimi's tokenizer does. The file has only ranked tokens; the pattern and
 * the number of special ids are constants of that tokenizer, and tokenizer_config.json names them.
 */
#include "engine/base/file.h"
#include "engine/base/json.h"
#include "engine/formats/model_path.h"
#include "engine/text/tokenizer/parts.h"

#include <stdio.h>
#include <stdlib.h>

#define MAX_FILE_BYTES (64 * MIB)
#define MAX_TOKEN_BYTES 3072
#define N_SPECIAL_IDS 256

#define UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}&&[^\\p{Han}]]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}&&[^\\p{Han}]]"
#define LEAD "[^\\r\\n\\p{L}\\p{N}]?"
#define CONTRACTION "(?i:'s|'t|'re|'ve|'m|'ll|'d)?"

static const char base64_digits[] =
    "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

static const char word_pattern[] =
    "\\p{Han}+|" LEAD UPPER "*" LOWER "+" CONTRACTION "|" LEAD UPPER "+" LOWER "*" CONTRACTION
    "|\\p{N}{1,3}| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+";

static size_t decode_base64(const char *digits, size_t n_digits, char *bytes)
{
    size_t size = 0;
    unsigned bits = 0, n_bits = 0;
    for (size_t i = 0; i < n_digits; i++) {
        bits = bits << 6 | (unsigned)(strchr(base64_digits, digits[i]) - base64_digits);
        n_bits += 6;
        if (n_bits >= 8) {
            n_bits -= 8;
            bytes[size++] = (char)(bits >> n_bits);
        }
    }
    return size;
}

/* A line is a token in base64, a space, and its rank, which is also its id. */
static bool read_line(struct vocabulary *vocabulary, const char *line, size_t length,
                      struct error *err)
{
    char bytes[MAX_TOKEN_BYTES];
    size_t n_digits = strspn(line, base64_digits), space = round_up(n_digits, 4);
    if (n_digits < 2 || n_digits > sizeof bytes / 3 * 4 || space + 1 >= length ||
        n_digits + strspn(line + n_digits, "=") != space || line[space] != ' ' ||
        space + 1 + strspn(line + space + 1, "0123456789") != length)
        return error_set(err, ERROR_INVALID,
                         "expected a token of up to %d bytes in base64, a space and a rank",
                         MAX_TOKEN_BYTES);
    return vocabulary_add(vocabulary, strtoll(line + space, NULL, 10), bytes,
                          decode_base64(line, n_digits, bytes), true, err);
}

static bool read_ranks(struct vocabulary *vocabulary, const struct buffer *text, struct error *err)
{
    size_t number = 1;
    for (size_t at = 0; at < text->size; at++) {
        size_t length = strcspn(text->data + at, "\r\n");
        if (length > 0 && !read_line(vocabulary, text->data + at, length, err))
            return error_context(err, "line %zu", number);
        at += length;
        number += text->data[at] == '\n';
    }
    if (vocabulary->n_findable != vocabulary_size(vocabulary))
        return error_set(err, ERROR_INVALID, "it has %zu tokens, but their ranks go up to %zu",
                         vocabulary->n_findable, vocabulary_size(vocabulary) - 1);
    for (int byte = 0; byte < 256; byte++)
        if (vocabulary_find(vocabulary, &(char){(char)byte}, 1) < 0)
            return error_set(err, ERROR_INVALID, "the byte 0x%02X has no token", byte);
    return true;
}

/* All are special, whatever the config says: it has false for the tags of the chat format. */
static bool add_special_tokens(struct tokenizer *tokenizer, const struct json *names,
                               struct error *err)
{
    size_t first = vocabulary_size(&tokenizer->vocabulary), n_named = 0;
    for (size_t id = first; id < first + N_SPECIAL_IDS; id++) {
        char key[24], reserved[48];
        snprintf(key, sizeof key, "%zu", id);
        snprintf(reserved, sizeof reserved, "<|reserved_token_%zu|>", id);
        n_named += json_has(names, key);
        const char *text = json_string(json_get(json_get(names, key), "content"), reserved);
        struct added_token token = {
            .text = text, .size = strlen(text), .id = (int32_t)id, .special = true};
        if (!tokenizer_add_token(tokenizer, token, false, err))
            return false;
    }
    return (n_named > 0 && n_named == json_count(names)) ||
           error_set(err, ERROR_INVALID,
                     "\"added_tokens_decoder\" must name ids from %zu to %zu, which follow those "
                     "of tiktoken.model; download both files again",
                     first, first + N_SPECIAL_IDS - 1);
}

static bool load_special_tokens(struct tokenizer *tokenizer, const char *folder, struct error *err)
{
    struct path path;
    if (!path_format(&path, err, "%s/tokenizer_config.json", folder))
        return false;
    struct json *config = model_file_json(folder, "tokenizer_config.json", err);
    if (!config)
        return error_context(err, "tiktoken.model needs the names of its special tokens");
    bool ok = add_special_tokens(tokenizer, json_get(config, "added_tokens_decoder"), err);
    json_free(config);
    return ok || error_context(err, "%s", path.text);
}

static bool add_steps(struct tokenizer *tokenizer, struct error *err)
{
    tokenizer->max_part_characters = 400000;
    tokenizer->max_run_characters = 25000;
    struct bpe_options options = {.ignore_merges = true, .ids_are_ranks = true, .unknown_id = -1};
    tokenizer->bpe = bpe_new(&tokenizer->vocabulary, &options, 0, err);
    struct pretokenizer_step *step =
        tokenizer->bpe ? pretokenizer_add(&tokenizer->pretokenizer, SPLIT_ISOLATED, err) : NULL;
    if (step)
        step->pattern = pattern_new(word_pattern, strlen(word_pattern), PATTERN_ONIGURUMA, err);
    return step && step->pattern;
}

bool tokenizer_load_tiktoken(struct tokenizer *tokenizer, const char *folder, const char *path,
                             struct error *err)
{
    struct buffer text = {0};
    bool ok = model_file_read(folder, "tiktoken.model", MAX_FILE_BYTES, &text, err) &&
              file_decode_text(&text, path, err) &&
              (read_ranks(&tokenizer->vocabulary, &text, err) ||
               error_context(err, "%s is malformed; download it again", path));
    buffer_free(&text);
    return ok && add_steps(tokenizer, err) && load_special_tokens(tokenizer, folder, err);
}
