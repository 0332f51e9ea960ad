#include "engine/formats/gguf/gguf.h"

#include "engine/formats/gguf/names.h"
#include "engine/formats/gguf/sides.h"
#include "engine/formats/gguf/text_files.h"
#include "engine/formats/gguf/types.h"

#include <inttypes.h>
#include <stdlib.h>

#define MAX_MADE_FILES 5

static const struct {
    const char *name;
    bool (*make)(const struct gguf_model *model, struct buffer *out, struct error *err);
} makers[] = {
    {"config.json", gguf_make_config},
    {"generation_config.json", gguf_make_generation_config},
    {"tokenizer_config.json", gguf_make_tokenizer_config},
    {"tokenizer.json", gguf_make_tokenizer},
    {"tiktoken.model", gguf_make_tokenizer},
};

struct gguf_source {
    struct source source;
    struct source *inner;
    struct gguf_model model;
    struct buffer tensors; /* of struct tensor */
    const char *first_part;
    struct gguf_side_choice sides[GGUF_SIDE_COUNT];
    bool sides_are_chosen;
    struct path location;
    struct arena arena;
};

static bool read_part(struct source *source, const struct source_file *file, uint64_t offset,
                      void *bytes, size_t size, struct error *err)
{
    struct source *inner = ((struct gguf_source *)source)->inner;
    return inner->read(inner, source_find(inner, file->name), offset, bytes, size, err);
}

static bool part_has_hole(struct source *source, const struct source_file *file, uint64_t offset,
                          uint64_t size)
{
    struct source *inner = ((struct gguf_source *)source)->inner;
    return inner->is_hole && inner->is_hole(inner, source_find(inner, file->name), offset, size);
}

static bool choose_sides(struct gguf_source *self, struct error *err)
{
    if (self->sides_are_chosen || !self->model.architecture->sides)
        return true;
    gguf_sides_free(self->sides);
    self->sides_are_chosen =
        gguf_sides_choose(self->sides, &self->model, &self->source, self->first_part, err);
    return self->sides_are_chosen;
}

const struct source_file *gguf_side_file(struct source *source, enum gguf_side side,
                                         struct error *absence)
{
    struct gguf_source *self = (struct gguf_source *)source;
    if (!choose_sides(self, absence))
        return NULL;
    *absence = self->sides[side].absence;
    return self->sides[side].file;
}

static bool make_sides_config(struct gguf_source *self, struct buffer *out, struct error *err)
{
    if (!choose_sides(self, err))
        return false;
    buffer_printf(out, "{\"format\": %d", GGUF_SIDES_FORMAT);
    for (enum gguf_side side = 0; side < GGUF_SIDE_COUNT; side++)
        buffer_append_text(out, buffer_text(&self->sides[side].config));
    buffer_append_text(out, "}\n");
    return buffer_check(out, GGUF_SIDES_CONFIG, err);
}

static bool make_file(struct source *source, const struct source_file *file, struct buffer *out,
                      struct error *err)
{
    struct gguf_source *self = (struct gguf_source *)source;
    if (strcmp(file->name, GGUF_SIDES_CONFIG) == 0)
        return make_sides_config(self, out, err);
    for (size_t i = 0; i < COUNT_OF(makers); i++)
        if (strcmp(file->name, makers[i].name) == 0 && !makers[i].make(&self->model, out, err))
            return error_context(err, "%s", source->location);
    return buffer_check(out, file->name, err);
}

static void close_source(struct source *source)
{
    struct gguf_source *self = (struct gguf_source *)source;
    source_close(self->inner);
    gguf_header_free(&self->model.header);
    gguf_sides_free(self->sides);
    buffer_free(&self->tensors);
    arena_free(&self->arena);
    free(self);
}

bool source_is_gguf(const struct source *source)
{
    return source->close == close_source;
}

static const struct source_file *find_part(const struct source *source, const char *name,
                                           unsigned number, struct error *err)
{
    struct path sibling, path;
    if (!gguf_part_name(name, number, &sibling, err) ||
        !source_path(source, sibling.text, &path, err))
        return NULL;
    const struct source_file *file = source_find(source, sibling.text);
    if (!file)
        error_format(err, ERROR_INVALID, "the part %s is missing; finish the download or the copy",
                     path.text);
    return file;
}

static bool list_files(struct gguf_source *self, const char *name, struct error *err)
{
    unsigned n_parts = gguf_part_of(name).count;
    const struct source *inner = self->inner;
    struct source_file *files =
        arena_alloc(&self->arena, inner->n_files + MAX_MADE_FILES, sizeof *files);
    if (!files)
        return error_no_memory(err, "the list of files");
    size_t count = 0;
    for (unsigned number = 1; number <= n_parts; number++) {
        const struct source_file *part = find_part(inner, name, number, err);
        if (!part)
            return false;
        files[count++] = *part;
    }
    for (size_t i = 0; self->model.architecture->sides && i < inner->n_files; i++)
        if (gguf_nearness(self->first_part, inner->files[i].name) != GGUF_FAR)
            files[count++] = inner->files[i];
    const char *made[MAX_MADE_FILES] = {"config.json", "generation_config.json",
                                        "tokenizer_config.json", gguf_tokenizer_file(&self->model),
                                        count > n_parts ? GGUF_SIDES_CONFIG : NULL};
    for (size_t i = 0; i < MAX_MADE_FILES; i++)
        if (made[i])
            files[count++] = (struct source_file){.name = arena_copy_text(&self->arena, made[i]),
                                                  .is_made = true};
    if (self->arena.failed)
        return error_no_memory(err, "the list of files");
    qsort(files, count, sizeof *files, source_compare_files);
    self->source.files = files;
    self->source.n_files = count;
    return true;
}

static bool check_numbering(const struct gguf_header *header, const char *name, struct error *err)
{
    struct gguf_part part = gguf_part_of(name);
    int64_t count = gguf_int(gguf_get(header, "split.count"), 0, 1);
    int64_t index = gguf_int(gguf_get(header, "split.no"), 0, 0);
    /* A file that was merged from parts has a count of 0. */
    if (count <= 1 ? part.count == 1 : count == part.count && index == (int64_t)part.number - 1)
        return true;
    return error_set(err, ERROR_INVALID,
                     "it says that it is part %" PRIu64 " of %" PRId64
                     ", which its name does not; name the parts NAME-00001-of-0000N.gguf and so on",
                     (uint64_t)index + 1, count);
}

static bool add_tensors(struct gguf_source *self, const struct gguf_header *header,
                        const struct source_file *file, struct error *err)
{
    uint64_t end = 0;
    for (size_t i = 0; i < header->n_tensors; i++) {
        const struct gguf_tensor *stored = &header->tensors[i];
        struct tensor tensor = {.file = (uint32_t)(file - self->source.files)};
        struct path name;
        if (!gguf_checkpoint_name(&self->model, stored->name, &name, err) ||
            (name.text[0] && !gguf_describe_tensor(stored, &tensor, err))) {
            /* The model runs without its head, whose drafts are checked in any case. */
            if (gguf_is_of_head(&self->model, stored->name))
                continue;
            return false;
        }
        if (!name.text[0])
            continue;
        tensor.name = arena_copy_text(&self->arena, stored->name);
        end = max_size(end, tensor.offset + tensor.size);
        buffer_append(&self->tensors, &tensor, sizeof tensor);
    }
    if (self->arena.failed || self->tensors.failed)
        return error_no_memory(err, "the table of tensors");
    return end <= file->size ||
           error_set(err, ERROR_INVALID,
                     "it is truncated: it is %" PRIu64 " bytes short of the %" PRIu64
                     " that its header describes; download it again",
                     end - file->size, end);
}

static bool add_part(struct gguf_source *self, const char *name, unsigned number, struct error *err)
{
    const struct source_file *file = find_part(&self->source, name, number, err);
    struct gguf_header later = {0};
    const struct gguf_header *header = number == 1 ? &self->model.header : &later;
    struct path path;
    bool ok = file && source_path(&self->source, file->name, &path, err) &&
              (number == 1 || gguf_header_read(&later, &self->source, file, err));
    if (ok && !(check_numbering(header, file->name, err) && add_tensors(self, header, file, err)))
        ok = error_context(err, "%s", path.text);
    gguf_header_free(&later);
    return ok;
}

static bool open_parts(struct gguf_source *self, const char *name, struct error *err)
{
    const struct source_file *first = find_part(self->inner, name, 1, err);
    if (!first || !source_path(self->inner, first->name, &self->location, err) ||
        !gguf_header_read(&self->model.header, self->inner, first, err))
        return false;
    /* A later part that was renamed has no architecture, and its numbering tells more. */
    if (!check_numbering(&self->model.header, first->name, err) ||
        !gguf_find_architecture(&self->model, err))
        return error_context(err, "%s", self->location.text);
    self->first_part = first->name;
    if (!list_files(self, name, err))
        return false;
    for (unsigned number = 1; number <= gguf_part_of(name).count; number++)
        if (!add_part(self, name, number, err))
            return false;
    self->model.tensors = (const struct tensor *)self->tensors.data;
    self->model.n_tensors = self->tensors.size / sizeof *self->model.tensors;
    return true;
}

struct source *gguf_open(struct source *inner, const char *name, struct error *err)
{
    struct gguf_source *self = calloc(1, sizeof *self);
    if (!self) {
        source_close(inner);
        error_no_memory(err, name);
        return NULL;
    }
    self->inner = inner;
    self->source = (struct source){
        .location = self->location.text,
        .parent = inner->location,
        .is_folder = inner->is_folder,
        .read = read_part,
        .is_hole = part_has_hole,
        .make = make_file,
        .close = close_source,
    };
    if (!open_parts(self, name, err)) {
        close_source(&self->source);
        return NULL;
    }
    return &self->source;
}

bool gguf_list(struct checkpoint *checkpoint, struct error *err)
{
    struct gguf_source *self = (struct gguf_source *)checkpoint->source;
    const struct gguf_model *model = &self->model;
    if (!choose_sides(self, err))
        return false;
    for (enum gguf_side side = 0; side < GGUF_SIDE_COUNT; side++)
        buffer_append(&checkpoint->table, buffer_text(&self->sides[side].tensors),
                      self->sides[side].tensors.size);
    for (size_t i = 0; i < model->n_tensors; i++) {
        struct tensor tensor = model->tensors[i];
        struct path name;
        if (!gguf_checkpoint_name(model, tensor.name, &name, err))
            return false;
        tensor.name = arena_copy_text(&checkpoint->names, name.text);
        buffer_append(&checkpoint->table, &tensor, sizeof tensor);
    }
    return !model->architecture->list_more ||
           model->architecture->list_more(model, checkpoint, err);
}
