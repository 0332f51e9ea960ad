#include "engine/formats/gguf/sides.h"

#include "engine/base/common.h"
#include "engine/formats/gguf/names.h"
#include "engine/formats/gguf/types.h"

#include <stdlib.h>

#define MAX_CONFIG_BYTES (64 * KIB)

static void free_choice(struct gguf_side_choice *choice)
{
    buffer_free(&choice->config);
    buffer_free(&choice->tensors);
    arena_free(&choice->names);
    *choice = (struct gguf_side_choice){0};
}

void gguf_sides_free(struct gguf_side_choice choices[GGUF_SIDE_COUNT])
{
    for (enum gguf_side side = 0; side < GGUF_SIDE_COUNT; side++)
        free_choice(&choices[side]);
}

/* By its header, or by its name if `header` is NULL. GGUF_SIDE_COUNT if it is neither kind. */
static enum gguf_side side_of(const struct gguf_header *header, const char *name)
{
    if (!header)
        return gguf_is_named_as_tower(name)     ? GGUF_TOWER
               : gguf_is_named_as_drafter(name) ? GGUF_DRAFTER
                                                : GGUF_SIDE_COUNT;
    struct gguf_text architecture = gguf_get_text(header, "general.architecture");
    return gguf_text_is(architecture, "clip")     ? GGUF_TOWER
           : gguf_text_is(architecture, "dflash") ? GGUF_DRAFTER
                                                  : GGUF_SIDE_COUNT;
}

bool gguf_is_side_file(struct source *source, const struct source_file *file)
{
    struct gguf_header header = {0};
    struct error ignored;
    bool is_read = gguf_header_read(&header, source, file, &ignored);
    enum gguf_side side = side_of(is_read ? &header : NULL, file->name);
    gguf_header_free(&header);
    return side != GGUF_SIDE_COUNT;
}

static bool configure(struct buffer *config, const struct gguf_side_format *format,
                      const struct gguf_model *side, const struct gguf_model *model,
                      struct error *err)
{
    if (!format->fit(side, model, config, err))
        return false;
    if (format->config_key)
        buffer_printf(config, ",\n\"%s\": {%s", format->config_key, format->architecture.constants);
    gguf_append_members(config, side, format->architecture.keys);
    buffer_append_text(config, format->config_key ? "}" : "");
    return buffer_check(config, "a side file's config", err) &&
           (config->size <= MAX_CONFIG_BYTES ||
            error_set(err, ERROR_INVALID, "its sizes are long lists or texts; download it again"));
}

static bool add_tensor(struct gguf_side_choice *choice, const struct gguf_side_format *format,
                       const struct gguf_model *side, const struct gguf_tensor *stored,
                       struct tensor tensor, struct error *err)
{
    size_t prefix = strlen(format->name_prefix);
    prefix = strncmp(stored->name, format->name_prefix, prefix) == 0 ? prefix : 0;
    struct path name;
    if (!gguf_checkpoint_name(side, stored->name + prefix, &name, err))
        return false;
    if (!name.text[0])
        return true;
    if (!gguf_describe_tensor(stored, &tensor, err))
        return false;
    if (tensor.offset + tensor.size > choice->file->size)
        return error_set(err, ERROR_INVALID, "it is truncated; download it again");
    /* The checkpoint is in BF16, so of the two types of that size, F16 loses something. */
    choice->exactness += tensor.size + (strcmp(tensor.dtype, "BF16") == 0);
    tensor.name = arena_copy_text(&choice->names, name.text);
    buffer_append(&choice->tensors, &tensor, sizeof tensor);
    return !(choice->names.failed || choice->tensors.failed) ||
           error_no_memory(err, "the table of tensors");
}

/* A name that came twice would fail the model's whole table. */
static bool restore(struct gguf_side_choice *choice, const struct gguf_side_format *format,
                    const struct gguf_model *side, struct error *err)
{
    struct tensor *tensors = (struct tensor *)choice->tensors.data;
    size_t count = choice->tensors.size / sizeof *tensors, kept = 0;
    if (count == 0)
        return error_set(err, ERROR_INVALID, "it holds no tensors; download it again");
    if (!format->restore(side, tensors, count, &choice->names, err))
        return false;
    if (choice->names.failed)
        return error_no_memory(err, "the table of tensors");
    for (size_t i = 0; i < count; i++)
        if (tensors[i].name)
            tensors[kept++] = tensors[i];
    buffer_truncate(&choice->tensors, kept * sizeof *tensors);
    qsort(tensors, kept, sizeof *tensors, tensor_compare_names);
    for (size_t i = 1; i < kept; i++)
        if (tensor_compare_names(&tensors[i - 1], &tensors[i]) == 0)
            return error_set(err, ERROR_INVALID, "it holds %s twice; download it again",
                             tensors[i].name);
    return true;
}

static bool read_side(struct gguf_side_choice *choice, const struct gguf_side_format *format,
                      const struct gguf_header *header, const struct gguf_model *model,
                      const struct source *source, struct error *err)
{
    const struct gguf_model side = {&format->architecture, *header};
    const struct tensor blank = {.file = (uint32_t)(choice->file - source->files)};
    bool ok = configure(&choice->config, format, &side, model, err);
    for (size_t i = 0; ok && i < header->n_tensors; i++)
        ok = add_tensor(choice, format, &side, &header->tensors[i], blank, err);
    if (ok && restore(choice, format, &side, err))
        return true;
    struct path path;
    return source_path(source, choice->file->name, &path, err) &&
           error_context(err, "%s", path.text);
}

static bool consider(struct gguf_side_choice choices[GGUF_SIDE_COUNT],
                     const struct gguf_model *model, struct source *source,
                     const struct source_file *file, struct error *err)
{
    struct gguf_header header = {0};
    struct gguf_side_choice candidate = {.file = file};
    struct error why = {0};
    bool is_read = gguf_header_read(&header, source, file, &why);
    enum gguf_side side = side_of(is_read ? &header : NULL, file->name);
    if (side != GGUF_SIDE_COUNT) {
        struct gguf_side_choice *best = &choices[side];
        if (is_read && read_side(&candidate, &model->architecture->sides[side], &header, model,
                                 source, &why)) {
            if (!best->file || candidate.exactness > best->exactness) {
                free_choice(best);
                *best = candidate;
                candidate = (struct gguf_side_choice){0};
            }
        } else if (!best->file && best->absence.kind != ERROR_INVALID) {
            best->absence = why; /* A damaged file is more worth telling of than a foreign one. */
        }
    }
    free_choice(&candidate);
    gguf_header_free(&header);
    /* Such a failure passes, whereas a spread that is made without its drafter stays so. */
    if (why.kind != ERROR_NETWORK && why.kind != ERROR_NO_MEMORY)
        return true;
    *err = why;
    return false;
}

bool gguf_sides_choose(struct gguf_side_choice choices[GGUF_SIDE_COUNT],
                       const struct gguf_model *model, struct source *source, const char *name,
                       struct error *err)
{
    for (enum gguf_nearness near = GGUF_BESIDE; near <= GGUF_ABOVE; near++)
        for (size_t i = 0; i < source->n_files; i++)
            if (gguf_nearness(name, source->files[i].name) == near &&
                !consider(choices, model, source, &source->files[i], err))
                return false;
    return true;
}
