#include "engine/models/trunk.h"

#include "engine/base/file.h"
#include "engine/base/log.h"
#include "engine/base/memory.h"
#include "engine/base/units.h"
#include "engine/models/layout.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define PLANE_ALIGNMENT 64

struct mapping {
    uint8_t *bytes;
    size_t size;
};

struct trunk {
    uint8_t *pinned;
    size_t pinned_capacity, pinned_bytes, streamed_bytes;
    size_t n_files;
    struct mapping *mappings; /* by file, made when first needed */
    struct arena arena;
};

static const uint8_t *map_tensor(struct trunk *trunk, const struct source *source,
                                 const struct tensor *tensor, struct error *err)
{
    struct mapping *mapping = &trunk->mappings[tensor->file];
    if (!mapping->bytes) {
        const struct source_file *file = &source->files[tensor->file];
        struct path path;
        uint64_t size;
        if (!source_path(source, file->name, &path, err))
            return NULL;
        int fd = file_open(path.text, &size, err);
        if (fd < 0)
            return NULL;
        void *bytes = mmap(NULL, file->size, PROT_READ, MAP_SHARED, fd, 0);
        if (bytes == MAP_FAILED)
            error_errno(err, errno, "cannot map %s", path.text);
        close(fd);
        if (bytes == MAP_FAILED)
            return NULL;
        *mapping = (struct mapping){bytes, file->size};
    }
    return mapping->bytes + tensor->offset;
}

static size_t pinned_size(const struct trunk_entry *entry)
{
    size_t bytes = 0;
    for (int plane = 0; plane < PLANE_COUNT; plane++)
        if (entry->tensors[plane])
            bytes += round_up(entry->tensors[plane]->size, PLANE_ALIGNMENT);
    return bytes;
}

static bool load_matrix(struct trunk *trunk, const struct model *model,
                        const struct trunk_entry *entry, struct error *err)
{
    bool pin = entry->role == TRUNK_MATRIX &&
               pinned_size(entry) <= trunk->pinned_capacity - trunk->pinned_bytes;
    if (entry->role == TRUNK_MATRIX && !pin)
        trunk->streamed_bytes += pinned_size(entry);
    for (int plane = 0; plane < PLANE_COUNT && entry->tensors[plane]; plane++) {
        const struct tensor *tensor = entry->tensors[plane];
        if (pin) {
            uint8_t *bytes = trunk->pinned + trunk->pinned_bytes;
            trunk->pinned_bytes += round_up(tensor->size, PLANE_ALIGNMENT);
            entry->matrix->planes[plane] = bytes;
            if (!checkpoint_read(model->checkpoint, tensor, 0, bytes, tensor->size, err))
                return false;
        } else {
            entry->matrix->planes[plane] = map_tensor(trunk, model->source, tensor, err);
            if (!entry->matrix->planes[plane])
                return false;
        }
    }
    return true;
}

static bool load_vector(struct trunk *trunk, const struct model *model,
                        const struct compute *compute, const struct trunk_entry *entry,
                        struct error *err)
{
    const struct tensor *tensor = entry->tensors[PLANE_CODES];
    float *values = arena_alloc(&trunk->arena, entry->shape.cols, sizeof *values);
    uint8_t *stored = malloc(tensor->size);
    bool ok = values && stored
                  ? checkpoint_read(model->checkpoint, tensor, 0, stored, tensor->size, err)
                  : error_no_memory(err, tensor->name);
    if (ok) {
        struct matrix row = matrix_view(entry->shape.type, 1, entry->shape.cols, stored, NULL);
        if (entry->integers)
            layout_widen_integers(tensor, stored, entry->shape.cols, values);
        else
            compute_decode_row(compute, &row, 0, values);
        for (size_t i = 0; entry->added != 0 && i < entry->shape.cols; i++)
            values[i] += entry->added;
        *entry->vector = values;
    }
    free(stored);
    return ok;
}

static bool load_entries(struct trunk *trunk, const struct model *model,
                         const struct compute *compute, uint64_t budget_bytes, struct error *err)
{
    size_t wanted = 0;
    for (size_t i = 0; i < model->n_entries; i++)
        if (model->entries[i].role == TRUNK_MATRIX)
            wanted += pinned_size(&model->entries[i]);
    trunk->pinned_capacity = min_size(wanted, budget_bytes);
    trunk->pinned = pages_new(trunk->pinned_capacity);
    trunk->mappings = arena_alloc(&trunk->arena, model->source->n_files, sizeof *trunk->mappings);
    if (!trunk->pinned || !trunk->mappings)
        return error_no_memory(err, "the trunk");
    trunk->n_files = model->source->n_files;
    pages_prefer_huge(trunk->pinned, trunk->pinned_capacity);
    for (size_t i = 0; i < model->n_entries; i++) {
        const struct trunk_entry *entry = &model->entries[i];
        if (!(entry->role == TRUNK_VECTOR ? load_vector(trunk, model, compute, entry, err)
                                          : load_matrix(trunk, model, entry, err)))
            return false;
    }
    if (trunk->streamed_bytes > 0)
        log_warning("only %s of the trunk's %s fits in memory; the other %s is read from disk for "
                    "every token",
                    size_text(trunk->pinned_bytes).text, size_text(wanted).text,
                    size_text(trunk->streamed_bytes).text);
    return true;
}

struct trunk *trunk_load(const struct model *model, const struct compute *compute,
                         uint64_t budget_bytes, struct error *err)
{
    struct trunk *trunk = calloc(1, sizeof *trunk);
    if (!trunk) {
        error_no_memory(err, "the trunk");
        return NULL;
    }
    if (!load_entries(trunk, model, compute, budget_bytes, err)) {
        trunk_free(trunk);
        return NULL;
    }
    return trunk;
}

void trunk_free(struct trunk *trunk)
{
    if (!trunk)
        return;
    for (size_t i = 0; i < trunk->n_files; i++)
        if (trunk->mappings[i].bytes)
            munmap(trunk->mappings[i].bytes, trunk->mappings[i].size);
    pages_free(trunk->pinned, trunk->pinned_capacity);
    arena_free(&trunk->arena);
    free(trunk);
}
