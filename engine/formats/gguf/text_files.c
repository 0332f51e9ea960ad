#include "engine/formats/gguf/text_files.h"

#include "engine/base/common.h"
#include "engine/base/json.h"
#include "engine/text/tokenizer/alphabet.h"

#include <inttypes.h>

#define KEY "tokenizer.ggml."

enum token_type {
    TOKEN_NORMAL = 1,
    TOKEN_UNKNOWN,
    TOKEN_CONTROL,
    TOKEN_USER_DEFINED,
    TOKEN_UNUSED,
};

#define GPT2_WORDS                                                                                 \
    "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"
#define SPACES "\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"
#define WORDS(letters, digits)                                                                     \
    "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?[" letters "]+|" digits "| ?[^\\s" letters \
    "\\p{N}]+[\\r\\n]*|" SPACES
#define DEEPSEEK_SPLITS                                                                            \
    "\\p{N}{1,3}", "[\u4E00-\u9FA5\u3040-\u309F\u30A0-\u30FF]+",                                   \
        "[!-/:-@\\[-`{-~][A-Za-z]+|[^\\r\\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+| "                  \
        "?[\\p{P}\\p{S}]+[\\r\\n]*|" SPACES

/* A file only names the way in which its text is cut into words. */
static const struct splitter {
    const char *name;
    const char *patterns[3];
    bool nfc, ignore_merges;
    bool is_tiktoken; /* whose loader has the pattern */
} splitters[] = {
    {"deepseek-v3", {DEEPSEEK_SPLITS}},
    {"glm4", {WORDS("\\p{L}", "\\p{N}{1,3}")}, .ignore_merges = true},
    {"glm5", {WORDS("\\p{L}", "\\p{N}{1,3}")}, .ignore_merges = true},
    {"gpt-2", {GPT2_WORDS}},
    {"hunyuan", {WORDS("\\p{L}", "\\p{N}")}},
    {"hunyuan-dense", {DEEPSEEK_SPLITS}},
    {"joyai-llm", {DEEPSEEK_SPLITS}},
    {"kimi-k2", .is_tiktoken = true},
    {"olmo", {GPT2_WORDS}, .nfc = true},
    {"qwen2", {WORDS("\\p{L}", "\\p{N}")}, .nfc = true},
    {"qwen35", {WORDS("\\p{L}\\p{M}", "\\p{N}")}, .nfc = true},
    {"refact", {"\\p{N}", GPT2_WORDS}},
    {"starcoder", {"\\p{N}", GPT2_WORDS}},
};

static const struct gguf_rename named_tokens[] = {
    {KEY "bos_token_id", "bos_token"},
    {KEY "eos_token_id", "eos_token"},
    {KEY "unknown_token_id", "unk_token"},
    {KEY "padding_token_id", "pad_token"},
};

static const struct gguf_rename sampling_keys[] = {
    {"general.sampling.temp", "temperature"},
    {"general.sampling.top_k", "top_k"},
    {"general.sampling.top_p", "top_p"},
    {"general.sampling.min_p", "min_p"},
    {"general.sampling.penalty_repeat", "repetition_penalty"},
};

static const char *const stop_keys[] = {KEY "eos_token_id", KEY "eot_token_id", KEY "eom_token_id"};
/* Of a checkpoint's stop ids the converter keeps one, so the usual others are known by name. */
static const char *const stop_names[] = {"<|endoftext|>", "<|end_of_text|>", "<|im_end|>"};

/* A walk over the vocabulary: for (struct token t = first_token(model); next_token(&t);) */
struct token {
    struct gguf_value rest, types;
    int64_t id, type;
    struct gguf_text text;
};

static struct token first_token(const struct gguf_model *model)
{
    return (struct token){gguf_get(&model->header, KEY "tokens"),
                          gguf_get(&model->header, KEY "token_type"), .id = -1};
}

static bool next_token(struct token *token)
{
    if (token->rest.kind != GGUF_STRING || token->rest.count == 0)
        return false;
    token->text = gguf_next_text(&token->rest);
    token->type = gguf_int(token->types, (size_t)++token->id, TOKEN_NORMAL);
    return true;
}

static bool is_added(const struct token *token)
{
    return token->type >= TOKEN_UNKNOWN && token->type <= TOKEN_USER_DEFINED;
}

static void append_text(struct buffer *out, struct gguf_text text)
{
    json_append_string(out, text.bytes, text.size);
}

static int64_t get_int(const struct gguf_model *model, const char *key, int64_t otherwise)
{
    return gguf_int(gguf_get(&model->header, key), 0, otherwise);
}

static const struct splitter *find_splitter(const struct gguf_model *model)
{
    struct gguf_text name = gguf_get_text(&model->header, KEY "pre");
    for (size_t i = 0; i < COUNT_OF(splitters); i++)
        if (gguf_text_is(name, splitters[i].name))
            return &splitters[i];
    return NULL;
}

static bool is_tiktoken(const struct gguf_model *model)
{
    const struct splitter *splitter = find_splitter(model);
    return splitter && splitter->is_tiktoken;
}

const char *gguf_tokenizer_file(const struct gguf_model *model)
{
    if (first_token(model).rest.kind == GGUF_ABSENT)
        return NULL;
    return is_tiktoken(model) ? "tiktoken.model" : "tokenizer.json";
}

static bool refuse_tokenizer(const struct gguf_model *model, struct error *err)
{
    struct gguf_text kind = gguf_get_text(&model->header, KEY "model");
    struct gguf_text name = gguf_get_text(&model->header, KEY "pre");
    struct buffer known = {0};
    for (size_t i = 0; i < COUNT_OF(splitters); i++)
        buffer_printf(&known, "%s%s", i ? ", " : "", splitters[i].name);
    error_format(err, ERROR_UNSUPPORTED,
                 "it has the tokenizer '%.*s' with the pre-tokenizer '%.*s'; Shimmer reads gpt2 "
                 "with one of %s",
                 (int)min_size(kind.size, 80), kind.bytes, (int)min_size(name.size, 80), name.bytes,
                 buffer_text(&known));
    buffer_free(&known);
    return false;
}

static void append_base64(struct buffer *out, const uint8_t *bytes, size_t size)
{
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    for (size_t at = 0; at < size; at += 3) {
        size_t count = min_size(size - at, 3);
        uint32_t bits = 0;
        for (size_t i = 0; i < count; i++)
            bits |= (uint32_t)bytes[at + i] << (16 - 8 * i);
        for (size_t i = 0; i < 4; i++)
            buffer_append(out, i <= count ? &digits[bits >> (18 - 6 * i) & 63] : "=", 1);
    }
}

static bool make_tiktoken(const struct gguf_model *model, struct buffer *out, struct error *err)
{
    struct buffer bytes = {0};
    bool ok = true;
    for (struct token token = first_token(model); ok && next_token(&token);) {
        if (token.type != TOKEN_NORMAL)
            continue;
        buffer_truncate(&bytes, 0);
        ok = alphabet_read(token.text.bytes, token.text.size, &bytes) ||
             error_set(err, ERROR_INVALID, "its token %" PRId64 " is damaged; download it again",
                       token.id);
        append_base64(out, (const uint8_t *)bytes.data, bytes.size);
        buffer_printf(out, " %" PRId64 "\n", token.id);
    }
    ok = ok && buffer_check(&bytes, "the tokenizer", err);
    buffer_free(&bytes);
    return ok;
}

static void append_steps(const struct gguf_model *model, const struct splitter *splitter,
                         struct buffer *out)
{
    if (splitter->nfc)
        buffer_append_text(out, "\"normalizer\": {\"type\": \"NFC\"},\n");
    buffer_append_text(out, "\"pre_tokenizer\": {\"type\": \"Sequence\", \"pretokenizers\": [");
    for (size_t i = 0; i < COUNT_OF(splitter->patterns) && splitter->patterns[i]; i++) {
        buffer_append_text(out, "{\"type\": \"Split\", \"pattern\": {\"Regex\": ");
        json_append_string(out, splitter->patterns[i], strlen(splitter->patterns[i]));
        buffer_append_text(out, "}},\n");
    }
    buffer_append_text(
        out, "{\"type\": \"ByteLevel\", \"add_prefix_space\": false, \"use_regex\": false}]},\n");
    buffer_printf(
        out,
        "\"post_processor\": {\"type\": \"TemplateProcessing\", \"single\": "
        "[%s{\"Sequence\": {\"id\": \"A\"}}%s], \"special_tokens\": "
        "{\"bos\": {\"ids\": [%" PRId64 "]}, \"eos\": {\"ids\": [%" PRId64 "]}}},\n",
        get_int(model, KEY "add_bos_token", 0) ? "{\"SpecialToken\": {\"id\": \"bos\"}}, " : "",
        get_int(model, KEY "add_eos_token", 0) ? ", {\"SpecialToken\": {\"id\": \"eos\"}}" : "",
        get_int(model, KEY "bos_token_id", -1), get_int(model, KEY "eos_token_id", -1));
}

/* As the elements of a list, or as members under their ids. */
static void append_added_tokens(const struct gguf_model *model, bool by_id, struct buffer *out)
{
    size_t count = 0;
    for (struct token token = first_token(model); next_token(&token);) {
        if (!is_added(&token))
            continue;
        buffer_append_text(out, count++ ? ",\n" : "");
        if (by_id)
            buffer_printf(out, "\"%" PRId64 "\": ", token.id);
        buffer_printf(out, "{\"id\": %" PRId64 ", \"special\": %s, \"content\": ", token.id,
                      token.type == TOKEN_USER_DEFINED ? "false" : "true");
        append_text(out, token.text);
        buffer_append_text(out, "}");
    }
}

bool gguf_make_tokenizer(const struct gguf_model *model, struct buffer *out, struct error *err)
{
    const struct splitter *splitter = find_splitter(model);
    if (!splitter || !gguf_text_is(gguf_get_text(&model->header, KEY "model"), "gpt2"))
        return refuse_tokenizer(model, err);
    if (splitter->is_tiktoken)
        return make_tiktoken(model, out, err);
    buffer_append_text(out, "{");
    append_steps(model, splitter, out);
    buffer_append_text(out, "\"added_tokens\": [");
    append_added_tokens(model, false, out);
    buffer_printf(out, "],\n\"model\": {\"type\": \"BPE\", \"ignore_merges\": %s, \"vocab\": {",
                  splitter->ignore_merges ? "true" : "false");
    size_t count = 0;
    for (struct token token = first_token(model); next_token(&token);) {
        if (token.type == TOKEN_UNUSED || token.text.size == 0)
            continue;
        buffer_append_text(out, count++ ? "," : "");
        append_text(out, token.text);
        buffer_printf(out, ":%" PRId64, token.id);
    }
    buffer_append_text(out, "},\n\"merges\": ");
    gguf_append_json(out, gguf_get(&model->header, KEY "merges"));
    buffer_append_text(out, "}}\n");
    return true;
}

static void append_templates(const struct gguf_model *model, struct buffer *out)
{
    struct gguf_text plain = gguf_get_text(&model->header, "tokenizer.chat_template");
    struct gguf_text for_tools = gguf_get_text(&model->header, "tokenizer.chat_template.tool_use");
    if (plain.size == 0 || model->architecture->ignores_template)
        return;
    buffer_append_text(out, ",\n\"chat_template\": [{\"name\": \"default\", \"template\": ");
    append_text(out, plain);
    if (for_tools.size > 0) {
        buffer_append_text(out, "},\n{\"name\": \"tool_use\", \"template\": ");
        append_text(out, for_tools);
    }
    buffer_append_text(out, "}]");
}

bool gguf_make_tokenizer_config(const struct gguf_model *model, struct buffer *out,
                                struct error *err)
{
    (void)err;
    buffer_append_text(out, "{\"added_tokens_decoder\": {");
    append_added_tokens(model, true, out);
    buffer_append_text(out, "}");
    for (size_t i = 0; i < COUNT_OF(named_tokens); i++) {
        int64_t id = get_int(model, named_tokens[i].gguf, -1);
        for (struct token token = first_token(model); token.id < id && next_token(&token);) {
            if (token.id == id) {
                buffer_printf(out, ",\n\"%s\": ", named_tokens[i].checkpoint);
                append_text(out, token.text);
            }
        }
    }
    append_templates(model, out);
    buffer_append_text(out, "}\n");
    return true;
}

static void append_stop_ids(const struct gguf_model *model, struct buffer *out)
{
    size_t count = 0;
    for (size_t i = 0; i < COUNT_OF(stop_keys); i++) {
        int64_t id = get_int(model, stop_keys[i], -1);
        if (id >= 0 && id <= INT32_MAX)
            buffer_printf(out, "%s%" PRId64, count++ ? ", " : "", id);
    }
    for (struct token token = first_token(model); next_token(&token);)
        for (size_t i = 0; is_added(&token) && i < COUNT_OF(stop_names); i++)
            if (gguf_text_is(token.text, stop_names[i]))
                buffer_printf(out, "%s%" PRId64, count++ ? ", " : "", token.id);
}

bool gguf_make_generation_config(const struct gguf_model *model, struct buffer *out,
                                 struct error *err)
{
    (void)err;
    buffer_append_text(out, "{\"eos_token_id\": [");
    append_stop_ids(model, out);
    buffer_append_text(out, "]");
    bool samples = false;
    for (size_t i = 0; i < COUNT_OF(sampling_keys); i++) {
        struct gguf_value value = gguf_get(&model->header, sampling_keys[i].gguf);
        if (value.kind != GGUF_ABSENT) {
            buffer_printf(out, ",\n\"%s\": ", sampling_keys[i].checkpoint);
            gguf_append_json(out, value);
            samples = true;
        }
    }
    buffer_printf(out, "%s}\n", samples ? ",\n\"do_sample\": true" : "");
    return true;
}
