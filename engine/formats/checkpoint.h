/* A checkpoint as one table of tensors, whatever files they lie in. Opening reads only headers,
 * and checks that every tensor lies inside its file. */
#pragma once

#include "engine/base/arena.h"
#include "engine/formats/source.h"

#define TENSOR_MAX_DIMS 6

struct tensor {
    const char *name;
    const char *dtype;     /* as the file spells it: "BF16" */
    uint64_t offset, size; /* bytes, in the file */
    uint32_t file;         /* an index into the source's files */
    uint32_t n_dims;
    uint32_t dims[TENSOR_MAX_DIMS]; /* slowest first */
};

/* For qsort. */
int tensor_compare_names(const void *a, const void *b);

struct checkpoint {
    struct source *source; /* borrowed */
    size_t n_tensors;
    const struct tensor *tensors; /* sorted by name */
    struct buffer table;
    struct arena names;
};

/* ERROR_NOT_FOUND if the source has no weights at all. */
struct checkpoint *checkpoint_open(struct source *source, struct error *err);
void checkpoint_close(struct checkpoint *checkpoint);

const struct tensor *checkpoint_find(const struct checkpoint *checkpoint, const char *name);
/* `offset` counts from the start of the tensor. */
bool checkpoint_read(const struct checkpoint *checkpoint, const struct tensor *tensor,
                     uint64_t offset, void *bytes, size_t size, struct error *err);
