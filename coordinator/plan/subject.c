#include "coordinator/plan/subject.h"

#include "coordinator/cli/locate.h"
#include "engine/base/log.h"
#include "engine/formats/gguf/gguf.h"

#include <stdlib.h>
#include <string.h>

#define MAX_CONFIG_BYTES (16 * MIB)
#define SAMPLE_NAME "a sample with the shape of Qwen3-235B-A22B"

static const char SAMPLE_CONFIG[] =
    "{\"model_type\": \"qwen3_moe\", \"torch_dtype\": \"bfloat16\", \"vocab_size\": 151936,"
    " \"num_hidden_layers\": 94, \"hidden_size\": 4096, \"max_position_embeddings\": 40960,"
    " \"num_attention_heads\": 64, \"num_key_value_heads\": 4, \"head_dim\": 128,"
    " \"num_experts\": 128, \"num_experts_per_tok\": 8, \"moe_intermediate_size\": 1536}";

/* A checkpoint that has nothing but a config. */
struct lone_config {
    struct source source;
    struct source_file file;
    struct buffer text;
};

static bool lone_config_read(struct source *source, const struct source_file *file, uint64_t offset,
                             void *bytes, size_t size, struct error *err)
{
    (void)file;
    (void)err;
    memcpy(bytes, ((struct lone_config *)source)->text.data + offset, size);
    return true;
}

static void lone_config_close(struct source *source)
{
    buffer_free(&((struct lone_config *)source)->text);
    free(source);
}

/* Of a file or, with NULL, of the sample. */
static struct source *lone_config_open(const char *path, struct error *err)
{
    struct lone_config *lone = calloc(1, sizeof *lone);
    if (!lone) {
        error_no_memory(err, "the config");
        return NULL;
    }
    if (!path)
        buffer_append_text(&lone->text, SAMPLE_CONFIG);
    bool ok = path ? file_read(path, MAX_CONFIG_BYTES, &lone->text, err)
                   : buffer_check(&lone->text, "the config", err);
    if (!ok) {
        lone_config_close(&lone->source);
        return NULL;
    }
    lone->file = (struct source_file){"config.json", lone->text.size};
    lone->source = (struct source){.location = path ? path : "the sample",
                                   .n_files = 1,
                                   .files = &lone->file,
                                   .read = lone_config_read,
                                   .close = lone_config_close};
    return &lone->source;
}

static bool ends_with(const char *text, const char *end)
{
    size_t size = strlen(text), end_size = strlen(end);
    return size >= end_size && strcmp(text + size - end_size, end) == 0;
}

static bool is_renamed_config(const char *model)
{
    const char *slash = strrchr(model, '/');
    return ends_with(model, ".json") && !ends_with(model, ".index.json") &&
           strcmp(slash ? slash + 1 : model, "config.json") != 0 && path_exists(model) &&
           !path_is_folder(model);
}

static bool has_weights(const struct source *source)
{
    for (size_t i = 0; i < source->n_files; i++)
        if (ends_with(source->files[i].name, ".safetensors"))
            return true;
    return source_is_gguf(source);
}

static bool open_model(struct subject *subject, struct error *err)
{
    struct model_request request = {.config_only = !has_weights(subject->source)};
    if (subject->source->is_folder && manifest_exists(subject->source->location)) {
        subject->manifest = manifest_load(subject->source->location, err);
        if (!subject->manifest)
            return false;
        request.banks = subject->manifest->banks;
        request.n_banks = subject->manifest->n_banks;
    }
    subject->model = model_open(subject->source, &request, err);
    if (subject->model || request.config_only || err->kind != ERROR_INVALID)
        return subject->model != NULL;
    /* A download may be under way. */
    struct error missing = *err;
    subject->model = model_open(subject->source, &(struct model_request){.config_only = true}, err);
    if (subject->model)
        log_warning("planning from the config alone: %s", missing.message);
    return subject->model != NULL;
}

static void warn_of_unknown_quantisation(const struct model *model)
{
    const size_t side = 256;
    if (!model->checkpoint && json_get(model->config, "quantization_config") &&
        matrix_bytes(model->banks[0].types[EXPERT_GATE], side, side) >= 2 * side * side)
        log_warning("the config names a quantisation that Shimmer does not read; this plan is for "
                    "the unquantised model");
}

bool subject_open(struct subject *subject, const char *model, struct error *err)
{
    subject->name = model ? model : SAMPLE_NAME;
    subject->source = !model || is_renamed_config(model) ? lone_config_open(model, err)
                                                         : locate_source(model, err);
    if (!subject->source || !open_model(subject, err))
        return false;
    if (subject->model->n_banks == 0)
        return error_set(err, ERROR_UNSUPPORTED,
                         "%s has no routed experts, so there is nothing to spread", subject->name);
    warn_of_unknown_quantisation(subject->model);
    return true;
}

void subject_close(struct subject *subject)
{
    model_close(subject->model);
    source_close(subject->source);
    free(subject->manifest);
    *subject = (struct subject){0};
}
