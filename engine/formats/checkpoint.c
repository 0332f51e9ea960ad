#include "engine/formats/checkpoint.h"

#include "engine/formats/gguf/gguf.h"
#include "engine/formats/safetensors.h"

#include <stdlib.h>
#include <string.h>

int tensor_compare_names(const void *a, const void *b)
{
    return strcmp(((const struct tensor *)a)->name, ((const struct tensor *)b)->name);
}

static bool sort_table(struct checkpoint *checkpoint, struct error *err)
{
    const struct source *source = checkpoint->source;
    struct tensor *tensors = (struct tensor *)checkpoint->table.data;
    size_t count = checkpoint->table.size / sizeof *tensors;
    if (checkpoint->table.failed || checkpoint->names.failed)
        return error_no_memory(err, "the table of tensors");
    if (count == 0)
        return error_set(err, ERROR_INVALID, "the weight files in %s hold no tensors",
                         source->location);
    qsort(tensors, count, sizeof *tensors, tensor_compare_names);
    for (size_t i = 1; i < count; i++)
        if (strcmp(tensors[i - 1].name, tensors[i].name) == 0)
            return error_set(err, ERROR_INVALID,
                             "%s and %s in %s both hold the tensor %s; are they of one revision?",
                             source->files[tensors[i - 1].file].name,
                             source->files[tensors[i].file].name, source->location,
                             tensors[i].name);
    checkpoint->tensors = tensors;
    checkpoint->n_tensors = count;
    return true;
}

struct checkpoint *checkpoint_open(struct source *source, struct error *err)
{
    struct checkpoint *checkpoint = calloc(1, sizeof *checkpoint);
    if (!checkpoint) {
        error_no_memory(err, "the table of tensors");
        return NULL;
    }
    checkpoint->source = source;
    if (!(source_is_gguf(source) ? gguf_list : safetensors_list)(checkpoint, err) ||
        !sort_table(checkpoint, err)) {
        checkpoint_close(checkpoint);
        return NULL;
    }
    return checkpoint;
}

void checkpoint_close(struct checkpoint *checkpoint)
{
    if (!checkpoint)
        return;
    buffer_free(&checkpoint->table);
    arena_free(&checkpoint->names);
    free(checkpoint);
}

const struct tensor *checkpoint_find(const struct checkpoint *checkpoint, const char *name)
{
    const struct tensor key = {.name = name};
    return bsearch(&key, checkpoint->tensors, checkpoint->n_tensors, sizeof key,
                   tensor_compare_names);
}

bool checkpoint_read(const struct checkpoint *checkpoint, const struct tensor *tensor,
                     uint64_t offset, void *bytes, size_t size, struct error *err)
{
    struct source *source = checkpoint->source;
    return size == 0 || source->read(source, &source->files[tensor->file], tensor->offset + offset,
                                     bytes, size, err);
}
