/* A model's own sampling settings and stop tokens, read as transformers reads them. */
#include "engine/base/common.h"
#include "engine/base/file.h"
#include "engine/base/json.h"
#include "engine/formats/model_path.h"
#include "engine/text/encodings/encoding.h"
#include "engine/text/sampler.h"

#include <float.h>

/* What transformers uses when a model asks for sampling and names no top_k. */
#define SAMPLING_TOP_K 50

struct setting {
    const char *key;
    size_t offset; /* of a double in struct sampling */
    double min, max;
    const char *range;
};

static const struct setting settings[] = {
    {"temperature", offsetof(struct sampling, temperature), 0, DBL_MAX, "0 or more"},
    {"top_p", offsetof(struct sampling, top_p), 0, 1, "from 0 to 1"},
    {"min_p", offsetof(struct sampling, min_p), 0, 1, "from 0 to 1"},
    {"repetition_penalty", offsetof(struct sampling, repetition_penalty), DBL_MIN, DBL_MAX,
     "above 0"},
    {"presence_penalty", offsetof(struct sampling, presence_penalty), -2, 2, "from -2 to 2"},
    {"frequency_penalty", offsetof(struct sampling, frequency_penalty), -2, 2, "from -2 to 2"},
};

/* A file that a model may lack. */
struct model_file {
    struct path path;
    struct json *document; /* NULL if it is absent */
};

static bool load_file(struct model_file *file, const char *folder, const char *name,
                      struct error *err)
{
    if (!path_format(&file->path, err, "%s/%s", folder, name))
        return false;
    if (!model_file_exists(folder, name))
        return true;
    file->document = model_file_json(folder, name, err);
    return file->document &&
           (json_kind(file->document) == JSON_OBJECT ||
            error_set(err, ERROR_INVALID, "%s must be a JSON object", file->path.text));
}

/* Multimodal models keep the language model's settings one level down. */
static const struct json *member(const struct model_file *file, const char *key)
{
    const struct json *value = json_get(file->document, key);
    return value ? value : json_get(json_get(file->document, "text_config"), key);
}

/* The vendors of the built-in encodings ask for the whole distribution at temperature 1 in their
 * model cards rather than in their files. `by_card` makes that the default. */
static bool read_sampling(struct sampling *sampling, const struct model_file *file, bool by_card,
                          struct error *err)
{
    const char *path = file->path.text;
    *sampling = (struct sampling){.temperature = 1, .top_p = 1, .repetition_penalty = 1};
    for (const struct setting *setting = settings; setting < settings + COUNT_OF(settings);
         setting++) {
        const struct json *value = member(file, setting->key);
        if (!value)
            continue;
        double number = json_number(value, 0);
        if (!json_is_number(value) || !(number >= setting->min && number <= setting->max))
            return error_set(err, ERROR_INVALID, "%s: \"%s\" must be a number %s", path,
                             setting->key, setting->range);
        *(double *)((char *)sampling + setting->offset) = number;
    }
    const struct json *do_sample = member(file, "do_sample"), *top_k = member(file, "top_k");
    if (do_sample && json_kind(do_sample) != JSON_BOOL)
        return error_set(err, ERROR_INVALID, "%s: \"do_sample\" must be true or false", path);
    bool samples = json_flag(do_sample, by_card);
    if (!samples)
        sampling->temperature = 0;
    /* Files written for vLLM have -1 for no limit. */
    if (top_k && json_int(top_k, -2) < -1)
        return error_set(err, ERROR_INVALID, "%s: \"top_k\" must be a whole number, 0 or more",
                         path);
    int64_t limit = json_int(top_k, samples && !by_card ? SAMPLING_TOP_K : 0);
    sampling->top_k = limit > 0 ? limit : 0;
    return true;
}

static bool add_stop(struct tokens *stop_ids, int32_t id, struct error *err)
{
    return tokens_contain(stop_ids, id) || tokens_append(stop_ids, id, err);
}

static bool read_stop_ids(struct tokens *stop_ids, const struct json *object, const char *path,
                          struct error *err)
{
    const struct json *value = json_get(object, "eos_token_id");
    bool is_list = json_kind(value) == JSON_ARRAY;
    size_t count = is_list ? json_count(value) : value != NULL;
    for (size_t i = 0; i < count; i++) {
        int64_t id = json_int(is_list ? json_at(value, i) : value, -1);
        if (id < 0 || id > INT32_MAX || count > 1024)
            return error_set(err, ERROR_INVALID,
                             "%s: \"eos_token_id\" must be a token id or a list of up to 1024",
                             path);
        if (!add_stop(stop_ids, (int32_t)id, err))
            return false;
    }
    return true;
}

static bool read_file_stops(struct tokens *stop_ids, const struct model_file *file,
                            struct error *err)
{
    return read_stop_ids(stop_ids, file->document, file->path.text, err) &&
           read_stop_ids(stop_ids, json_get(file->document, "text_config"), file->path.text, err);
}

static bool read_tokenizer_stop(struct tokens *stop_ids, const char *folder,
                                const struct tokenizer *tokenizer, struct error *err)
{
    struct model_file file = {0};
    bool ok = load_file(&file, folder, "tokenizer_config.json", err);
    /* It is the token's text, or an object that has the text as its "content". */
    const struct json *token = json_get(file.document, "eos_token");
    const char *text = json_string(token, json_string(json_get(token, "content"), ""));
    int32_t id = tokenizer_find(tokenizer, text);
    json_free(file.document);
    return ok && (id < 0 || add_stop(stop_ids, id, err));
}

static bool add_encoding_stops(struct tokens *stop_ids, const struct chat_encoding *encoding,
                               const struct tokenizer *tokenizer, struct error *err)
{
    for (size_t i = 0; encoding && i < COUNT_OF(encoding->stop_tokens); i++) {
        const char *text = encoding->stop_tokens[i];
        int32_t id = text ? tokenizer_find(tokenizer, text) : -1;
        if (id >= 0 && !add_stop(stop_ids, id, err))
            return false;
    }
    return true;
}

bool generation_defaults_load(struct generation_defaults *defaults, const char *folder,
                              const struct tokenizer *tokenizer, struct error *err)
{
    *defaults = (struct generation_defaults){0};
    struct model_file generation = {0}, config = {0};
    bool ok = load_file(&generation, folder, "generation_config.json", err) &&
              load_file(&config, folder, "config.json", err);
    const struct chat_encoding *encoding = chat_encoding_of_config(config.document);
    /* Kimi's config.json lists the library's defaults, which are no advice. */
    const struct model_file *advice = generation.document || encoding ? &generation : &config;
    ok = ok && read_sampling(&defaults->sampling, advice, encoding != NULL, err) &&
         read_file_stops(&defaults->stop_ids, &generation, err) &&
         read_file_stops(&defaults->stop_ids, &config, err) &&
         (!tokenizer || (read_tokenizer_stop(&defaults->stop_ids, folder, tokenizer, err) &&
                         add_encoding_stops(&defaults->stop_ids, encoding, tokenizer, err)));
    json_free(generation.document);
    json_free(config.document);
    if (!ok)
        generation_defaults_free(defaults);
    return ok;
}

void generation_defaults_free(struct generation_defaults *defaults)
{
    tokens_free(&defaults->stop_ids);
}
