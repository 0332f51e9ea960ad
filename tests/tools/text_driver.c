/* Runs the tokenizer, the text stream and the sampler on many requests in one process. Reads a
 * JSON array of objects on stdin, and prints one line of JSON for each: a result or an error. */
#include "engine/base/common.h"
#include "engine/base/file.h"
#include "engine/base/json.h"
#include "engine/text/chat.h"
#include "engine/text/sampler.h"
#include "engine/text/text_stream.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static struct tokenizer *tokenizer;
static struct error err;
static struct buffer out;
static struct tokens ids;

static const char *model_folder;

static bool run_open(const struct json *folder)
{
    model_folder = json_string(folder, "");
    tokenizer_close(tokenizer);
    tokenizer = tokenizer_open(json_string(folder, ""), &err);
    if (tokenizer)
        buffer_printf(&out, "%zu", tokenizer_size(tokenizer));
    return tokenizer != NULL;
}

static bool print_ids(bool ok)
{
    tokens_append_json(&ids, &out);
    return ok;
}

static bool run_encode(const struct json *text)
{
    return print_ids(
        tokenizer_encode(tokenizer, json_string(text, ""), json_string_size(text), &ids, &err));
}

static bool run_document(const struct json *text)
{
    return print_ids(tokenizer_encode_document(tokenizer, json_string(text, ""),
                                               json_string_size(text), &ids, &err));
}

static bool run_min_tokens(const struct json *text)
{
    buffer_printf(&out, "%zu",
                  tokenizer_min_tokens(tokenizer, json_string(text, ""), json_string_size(text)));
    return true;
}

/* The parts are in turn a template's and literal. */
static bool run_prompt(const struct json *parts)
{
    struct prompt prompt = {0};
    for (size_t i = 0; i < json_count(parts); i++)
        prompt_append(&prompt, json_string(json_at(parts, i), ""),
                      json_string_size(json_at(parts, i)), i % 2);
    bool ok = tokenizer_encode_prompt(tokenizer, &prompt, &ids, &err);
    prompt_free(&prompt);
    return print_ids(ok);
}

/* Prints the text that each id, and then the end, lets out. */
static bool run_decode(const struct json *list)
{
    struct text_stream stream = {0};
    for (size_t i = 0; i <= json_count(list); i++) {
        struct buffer text = {0};
        size_t size;
        const char *piece =
            tokenizer_piece(tokenizer, (int32_t)json_int(json_at(list, i), -1), &size);
        text_stream_push(&stream, piece, size, &text);
        if (i == json_count(list))
            text_stream_finish(&stream, &text);
        /* In hex, as json_append_string would mend broken UTF-8. */
        buffer_append_text(&out, i ? ", \"" : "[\"");
        for (size_t at = 0; at < text.size; at++)
            buffer_printf(&out, "%02x", (unsigned char)text.data[at]);
        buffer_append_text(&out, "\"");
        buffer_free(&text);
    }
    buffer_append_text(&out, "]");
    return true;
}

static bool run_chat(const struct json *request)
{
    struct chat_format *format = chat_format_open(model_folder, &err);
    struct prompt prompt = {0};
    bool ok = format && chat_format_render(format, request, &prompt, &err) &&
              tokenizer_encode_prompt(tokenizer, &prompt, &ids, &err);
    prompt_free(&prompt);
    chat_format_close(format);
    return print_ids(ok);
}

static void collect(void *context, enum reply_channel channel, const char *text, size_t size)
{
    buffer_append((struct buffer *)context + channel, text, size);
}

/* Splits the reply to "request". Its "pieces" are token ids, or lists of ordinary bytes. Prints
 * the reasoning, the content and the calls. */
static bool run_split(const struct json *job)
{
    struct chat_format *format = chat_format_open(model_folder, &err);
    struct prompt prompt = {0};
    struct buffer channels[REPLY_CALLS + 1] = {0};
    bool ok = format && chat_format_render(format, json_get(job, "request"), &prompt, &err);
    struct reply_splitter splitter = reply_splitter_start(
        ok ? chat_format_reply(format, &prompt) : (struct reply_form){0}, collect, channels);
    const struct json *pieces = json_get(job, "pieces");
    for (size_t i = 0; i < json_count(pieces); i++) {
        const struct json *piece = json_at(pieces, i);
        int32_t id = (int32_t)json_int(piece, -1);
        size_t size;
        const char *token = tokenizer_piece(tokenizer, id, &size);
        struct buffer bytes = {0};
        buffer_append(&bytes, token, size);
        for (size_t at = 0; at < json_count(piece); at++)
            buffer_append(&bytes, &(char){(char)json_int(json_at(piece, at), 0)}, 1);
        reply_splitter_push(&splitter, bytes.data, bytes.size, tokenizer_is_special(tokenizer, id));
        buffer_free(&bytes);
    }
    ok = reply_splitter_finish(&splitter, &err) && ok;
    for (size_t channel = REPLY_REASONING; channel <= REPLY_CALLS; channel++) {
        buffer_append_text(&out, channel == REPLY_REASONING ? "[" : ", ");
        json_append_string(&out, buffer_text(&channels[channel]), channels[channel].size);
        buffer_free(&channels[channel]);
    }
    buffer_append_text(&out, "]");
    prompt_free(&prompt);
    chat_format_close(format);
    return ok;
}

static bool run_find(const struct json *text)
{
    int32_t id = tokenizer_find(tokenizer, json_string(text, ""));
    buffer_printf(&out, "[%d, %s]", id, tokenizer_is_special(tokenizer, id) ? "true" : "false");
    return true;
}

static bool run_defaults(const struct json *folder)
{
    struct generation_defaults defaults;
    if (!generation_defaults_load(&defaults, json_string(folder, ""), tokenizer, &err))
        return false;
    const struct sampling *sampling = &defaults.sampling;
    buffer_printf(&out,
                  "{\"temperature\": %g, \"top_k\": %" PRId64 ", \"top_p\": %g, \"min_p\": %g, "
                  "\"repetition_penalty\": %g, \"stop\": ",
                  sampling->temperature, sampling->top_k, sampling->top_p, sampling->min_p,
                  sampling->repetition_penalty);
    tokens_append_json(&defaults.stop_ids, &out);
    buffer_append_text(&out, "}");
    generation_defaults_free(&defaults);
    return true;
}

static bool run_distribution(const struct json *request)
{
    struct sampling sampling = {
        .temperature = json_number(json_get(request, "temperature"), 1),
        .top_k = json_int(json_get(request, "top_k"), 0),
        .top_p = json_number(json_get(request, "top_p"), 1),
        .min_p = json_number(json_get(request, "min_p"), 0),
        .repetition_penalty = json_number(json_get(request, "repetition_penalty"), 1),
        .presence_penalty = json_number(json_get(request, "presence_penalty"), 0),
        .frequency_penalty = json_number(json_get(request, "frequency_penalty"), 0),
    };
    const struct json *history = json_get(request, "history"), *list = json_get(request, "logits");
    size_t vocab = json_count(list), n_prompt = (size_t)json_int(json_get(request, "n_prompt"), 0);
    float *logits = calloc(vocab + 1, sizeof *logits);
    double *probabilities = calloc(vocab + 1, sizeof *probabilities);
    struct sampler *sampler = sampler_new(vocab, &err);
    bool ok = sampler && logits && probabilities;
    for (size_t i = 0; ok && i < json_count(history); i++)
        ok = tokens_append(&ids, (int32_t)json_int(json_at(history, i), 0), &err);
    for (size_t id = 0; ok && id < vocab; id++)
        logits[id] = (float)json_number(json_at(list, id), 0);
    /* Twice, to show that a call leaves nothing behind. */
    for (int call = 0; ok && call < 2; call++)
        sampler_distribution(sampler, &sampling, logits, &ids, n_prompt, probabilities);
    for (size_t id = 0; ok && id < vocab; id++)
        buffer_printf(&out, "%s%.12g", id ? ", " : "[", probabilities[id]);
    buffer_append_text(&out, "]");
    sampler_free(sampler);
    free(logits);
    free(probabilities);
    return ok;
}

static const struct {
    const char *name;
    bool (*run)(const struct json *argument);
    bool needs_tokenizer;
} operations[] = {
    {"open", run_open, false},
    {"encode", run_encode, true},
    {"document", run_document, true},
    {"prompt", run_prompt, true},
    {"decode", run_decode, true},
    {"find", run_find, true},
    {"chat", run_chat, true},
    {"split", run_split, true},
    {"defaults", run_defaults, false},
    {"distribution", run_distribution, false},
    {"min_tokens", run_min_tokens, true},
};

static bool run(const struct json *request)
{
    for (size_t i = 0; i < COUNT_OF(operations); i++) {
        if (!json_has(request, operations[i].name))
            continue;
        if (operations[i].needs_tokenizer && !tokenizer)
            return error_set(&err, ERROR_USAGE, "no tokenizer is open");
        return operations[i].run(json_get(request, operations[i].name));
    }
    return error_set(&err, ERROR_USAGE, "unknown operation");
}

int main(void)
{
    struct json *requests = NULL;
    if (file_read_stream(STDIN_FILENO, "stdin", JSON_MAX_FILE_BYTES, &out, &err))
        requests = json_parse(buffer_text(&out), out.size, "stdin", &err);
    if (!requests) {
        fprintf(stderr, "%s\n", err.message);
        return 1;
    }
    for (size_t i = 0; i < json_count(requests); i++) {
        buffer_truncate(&out, 0);
        ids.count = 0;
        if (!run(json_at(requests, i))) {
            buffer_truncate(&out, 0);
            buffer_append_text(&out, "{\"error\": ");
            json_append_string(&out, err.message, strlen(err.message));
            buffer_append_text(&out, "}");
        }
        puts(buffer_text(&out));
    }
    json_free(requests);
    tokenizer_close(tokenizer);
    tokens_free(&ids);
    buffer_free(&out);
    return 0;
}
