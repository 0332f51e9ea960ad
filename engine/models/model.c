#include "engine/models/model.h"

#include "engine/base/file.h"
#include "engine/formats/gguf/gguf.h"
#include "engine/models/family.h"
#include "engine/models/layout.h"

#include <stdlib.h>
#include <string.h>

#define MAX_CONFIG_BYTES (16 * MIB)

static const struct family *const families[] = {
    &deepseek_v41_family, &deepseek_v4_family,      &glm_moe_dsa_family, &granitemoe_family,
    &hy_v3_family,        &kimi_k3_family,          &olmoe_family,       &qwen3_moe_family,
    &qwen3_5_moe_family,  &qwen3_5_moe_text_family,
};

static struct json *load_json(struct source *source, const char *name, const char *path,
                              struct error *err)
{
    struct buffer text = {0};
    struct json *document = NULL;
    if (source_load(source, name, MAX_CONFIG_BYTES, &text, err) &&
        file_decode_text(&text, path, err))
        document = json_parse(buffer_text(&text), text.size, path, err);
    buffer_free(&text);
    return document;
}

static bool read_config(struct model *model, const char *path, struct error *err)
{
    if (!source_find(model->source, "config.json"))
        return error_set(err, ERROR_NOT_FOUND,
                         "%s is missing; give the folder that holds config.json and the weights",
                         path);
    model->config = load_json(model->source, "config.json", path, err);
    return model->config != NULL;
}

static bool find_family(struct model *model, const char *path, struct error *err)
{
    const char *model_type = json_string(json_get(model->config, "model_type"), "");
    struct buffer known = {0};
    for (size_t i = 0; i < COUNT_OF(families); i++) {
        if (strcmp(model_type, families[i]->model_type) == 0)
            model->family = families[i];
        buffer_printf(&known, "%s%s", i ? ", " : "", families[i]->model_type);
    }
    if (!model->family)
        error_set(err, ERROR_UNSUPPORTED, "%s has the model_type '%.80s'; Shimmer runs %s", path,
                  model_type, buffer_text(&known));
    buffer_free(&known);
    return model->family != NULL;
}

/* The extras of a GGUF with side files, and of its spread, have a config of their own. */
static bool finish_with_sides(struct binder *binder, struct error *err)
{
    static const enum gguf_side sides[EXTRA_COUNT] = {
        [EXTRA_DRAFTER] = GGUF_DRAFTER, [EXTRA_VISION] = GGUF_TOWER};
    struct model *model = binder->model;
    struct path path;
    struct json *config = source_path(model->source, GGUF_SIDES_CONFIG, &path, err)
                              ? load_json(model->source, GGUF_SIDES_CONFIG, path.text, err)
                              : NULL;
    binder->config = config;
    bool ok = config &&
              (json_int(json_get(config, "format"), 0) == GGUF_SIDES_FORMAT ||
               error_set(err, ERROR_UNSUPPORTED, "%s has a format other than %d; upgrade Shimmer",
                         path.text, GGUF_SIDES_FORMAT)) &&
              binder_finish(binder);
    json_free(config);
    for (enum extra_kind kind = 0; ok && kind < EXTRA_COUNT; kind++) {
        struct error *absence = &model->extras[kind].absence, passed_over;
        if (!source_is_gguf(model->source))
            break;
        const struct source_file *file = gguf_side_file(model->source, sides[kind], &passed_over);
        if (!file)
            *absence = passed_over;
        else if (absence->kind != ERROR_NONE)
            error_context(absence, "%s does not fit", file->name);
    }
    return ok;
}

static bool describe(struct model *model, const struct model_request *request, struct error *err)
{
    struct path path;
    const struct source *source = model->source;
    if (!path_format(&path, err, source_is_gguf(source) ? "%s" : "%s/config.json",
                     source->location) ||
        !read_config(model, path.text, err) || !find_family(model, path.text, err))
        return false;
    if (!request->config_only) {
        model->checkpoint = checkpoint_open(model->source, err);
        if (!model->checkpoint)
            return false;
    }
    const struct json *text_config = json_get(model->config, "text_config");
    struct binder binder = {
        .model = model,
        .request = request,
        .config = text_config ? text_config : model->config,
        .config_path = path.text,
        .gguf = json_has(model->config, "gguf_architecture"),
        .err = err,
    };
    binder.assumed_type =
        layout_assumed_type(json_string(config_get(&binder, "dtype|torch_dtype"), ""));
    binder.projection_type = layout_assumed_quantisation(
        json_get(model->config, "quantization_config"), binder.assumed_type);
    model->family->bind(&binder);
    if (!binder.failed && binder.gguf && source_find(source, GGUF_SIDES_CONFIG))
        return finish_with_sides(&binder, err);
    return binder_finish(&binder);
}

struct model *model_open(struct source *source, const struct model_request *request,
                         struct error *err)
{
    struct model *model = calloc(1, sizeof *model);
    if (!model) {
        error_no_memory(err, "the model");
        return NULL;
    }
    model->source = source;
    if (!describe(model, request, err)) {
        model_close(model);
        return NULL;
    }
    return model;
}

void model_close(struct model *model)
{
    if (!model)
        return;
    checkpoint_close(model->checkpoint);
    json_free(model->config);
    arena_free(&model->arena);
    buffer_free(&model->entry_table);
    buffer_free(&model->region_table);
    free(model);
}

void model_drop_drafter(struct model *model)
{
    model->extras[EXTRA_DRAFTER] = (struct extra){0};
    model->n_regions = model->n_main_regions;
}

size_t model_bank_count(const struct model *model)
{
    return model->n_banks + model->n_tables + model->n_draft_banks;
}

uint64_t model_table_bytes(const struct model *model)
{
    uint64_t bytes = 0;
    for (size_t i = model->n_banks; i < model->n_banks + model->n_tables; i++)
        bytes += model->banks[i].table_rows * table_row_bytes(&model->banks[i]);
    return bytes;
}

uint64_t model_expert_bytes(const struct model *model)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < model->n_banks; i++)
        bytes += model->banks[i].n_experts * bank_expert_bytes(&model->banks[i]);
    return bytes;
}

static uint64_t loaded_bytes(const struct trunk_entry *entry)
{
    const struct matrix *shape = &entry->shape;
    return matrix_bytes(entry->role == TRUNK_VECTOR ? WEIGHT_F32 : shape->type, shape->rows,
                        shape->cols);
}

uint64_t model_trunk_bytes(const struct model *model, enum trunk_role role)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < model->n_entries; i++)
        bytes += model->entries[i].role == role ? loaded_bytes(&model->entries[i]) : 0;
    return bytes;
}

uint64_t model_extra_bytes(const struct model *model, enum extra_kind kind)
{
    const struct extra *extra = &model->extras[kind];
    uint64_t bytes = 0;
    for (size_t i = extra->first; i < extra->first + extra->n_entries; i++)
        bytes += loaded_bytes(&model->entries[i]);
    return bytes;
}

int extent_compare(const struct extent *a, const struct extent *b)
{
    if (a->file != b->file)
        return a->file < b->file ? -1 : 1;
    return (a->offset > b->offset) - (a->offset < b->offset);
}
