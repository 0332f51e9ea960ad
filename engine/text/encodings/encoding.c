#include "engine/text/encodings/encoding.h"

#include "engine/formats/model_path.h"
#include "engine/text/calls/syntax.h"
#include "engine/text/encodings/writer.h"
#include "engine/text/tokenizer.h"

static const struct chat_encoding encodings[] = {
    {"DeepSeek V4.1", "deepseek_v41", NULL, "<｜System｜>", write_deepseek_v41, &reply_dsml,
     &call_syntax_deepseek_v41},
    {"DeepSeek V4 0731", "deepseek_v4", "dspark_block_size", NULL, write_deepseek_v4_0731,
     &reply_dsml, &call_syntax_deepseek_v4},
    {"DeepSeek V4", "deepseek_v4", NULL, "<｜latest_reminder｜>", write_deepseek_v4, &reply_dsml,
     &call_syntax_deepseek_v4},
    {"Kimi K3",
     "kimi_k3",
     NULL,
     "<|open|>",
     write_kimi_k3,
     &reply_xtml,
     &call_syntax_xtml,
     {"<|end_of_msg|>", "[EOT]"}},
};

const struct chat_encoding *chat_encoding_of_config(const struct json *config)
{
    const char *model_type = json_string(json_get(config, "model_type"), "");
    for (const struct chat_encoding *each = encodings; each < encodings + COUNT_OF(encodings);
         each++)
        if (strcmp(model_type, each->model_type) == 0 &&
            (!each->config_key || json_has(config, each->config_key)))
            return each;
    return NULL;
}

static bool find_by_tokens(const char *folder, const struct chat_encoding **encoding,
                           struct error *err)
{
    struct tokenizer *tokenizer = tokenizer_open(folder, err);
    if (!tokenizer)
        return err->kind == ERROR_NOT_FOUND;
    for (size_t i = 0; !*encoding && i < COUNT_OF(encodings); i++)
        if (encodings[i].marker && tokenizer_find(tokenizer, encodings[i].marker) >= 0)
            *encoding = &encodings[i];
    tokenizer_close(tokenizer);
    return true;
}

bool chat_encoding_find(const char *folder, const struct chat_encoding **encoding,
                        struct error *err)
{
    *encoding = NULL;
    struct json *config = model_file_json(folder, "config.json", err);
    if (!config)
        return err->kind == ERROR_NOT_FOUND && find_by_tokens(folder, encoding, err);
    *encoding = chat_encoding_of_config(config);
    json_free(config);
    return true;
}

struct job {
    const struct chat_encoding *encoding;
    struct writer writer;
};

static void run(struct vm *vm, void *context)
{
    struct job *job = context;
    job->writer.vm = vm;
    job->encoding->write(&job->writer);
}

bool chat_encoding_render(const struct chat_encoding *encoding,
                          const struct conversation *conversation, struct prompt *out,
                          struct error *err)
{
    struct vm vm = {0};
    struct job job = {encoding, {.conversation = conversation, .out = out}};
    bool written = vm_run(&vm, run, &job, err);
    vm_free(&vm);
    return written ? prompt_check(out, err) : error_context(err, "%s chat format", encoding->name);
}
