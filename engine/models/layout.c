#include "engine/models/layout.h"

#include <stdio.h>
#include <string.h>

static const struct layout {
    enum weight_type type;
    const char *dtype, *config_dtype;
} layouts[] = {
    {WEIGHT_BF16, "BF16", "bfloat16"},
    {WEIGHT_F16, "F16", "float16"},
    {WEIGHT_F32, "F32", "float32"},
};

bool layout_exists(const struct checkpoint *checkpoint, const char *name)
{
    return checkpoint_find(checkpoint, name) != NULL;
}

static bool has_shape(const struct tensor *tensor, enum weight_type type, size_t count, size_t rows,
                      size_t cols)
{
    if (tensor->size != count * matrix_bytes(type, rows, cols))
        return false;
    if (count == 1 && rows == 1)
        return true;
    return tensor->n_dims >= 2 && tensor->n_dims <= TENSOR_MAX_DIMS &&
           tensor->dims[tensor->n_dims - 1] == cols && tensor->dims[tensor->n_dims - 2] == rows;
}

static bool refuse_shape(const struct checkpoint *checkpoint, const struct tensor *tensor,
                         size_t count, size_t rows, size_t cols, struct error *err)
{
    struct buffer has = {0}, wanted = {0};
    for (size_t i = 0; i < min_size(tensor->n_dims, TENSOR_MAX_DIMS); i++)
        buffer_printf(&has, "%s%u", i ? ", " : "", tensor->dims[i]);
    if (count > 1)
        buffer_printf(&wanted, "%zu, ", count);
    if (count > 1 || rows > 1)
        buffer_printf(&wanted, "%zu, ", rows);
    error_set(err, ERROR_INVALID,
              "%s/%s: the tensor %s has the shape [%s], but config.json calls for [%s%zu]; are "
              "they of the same model?",
              checkpoint->source->location, checkpoint->source->files[tensor->file].name,
              tensor->name, buffer_text(&has), buffer_text(&wanted), cols);
    buffer_free(&has);
    buffer_free(&wanted);
    return false;
}

bool layout_find(const struct checkpoint *checkpoint, const char *name, size_t count, size_t rows,
                 size_t cols, struct stored_matrix *found, struct error *err)
{
    const struct tensor *tensor = checkpoint_find(checkpoint, name);
    if (!tensor)
        return error_set(err, ERROR_INVALID,
                         "the weights in %s lack the tensor %s, which config.json calls for; are "
                         "they of the same model?",
                         checkpoint->source->location, name);
    for (size_t i = 0; i < COUNT_OF(layouts); i++) {
        if (strcmp(tensor->dtype, layouts[i].dtype) != 0)
            continue;
        *found = (struct stored_matrix){layouts[i].type, {tensor}};
        return has_shape(tensor, found->type, count, rows, cols) ||
               refuse_shape(checkpoint, tensor, count, rows, cols, err);
    }
    return error_set(err, ERROR_UNSUPPORTED,
                     "%s/%s: the tensor %s has the type %.20s; Shimmer reads BF16, F16 and F32",
                     checkpoint->source->location, checkpoint->source->files[tensor->file].name,
                     name, tensor->dtype);
}

enum weight_type layout_assumed_type(const char *config_dtype)
{
    for (size_t i = 0; i < COUNT_OF(layouts); i++)
        if (strcmp(config_dtype, layouts[i].config_dtype) == 0)
            return layouts[i].type;
    return WEIGHT_BF16;
}
