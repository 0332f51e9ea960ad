#include "engine/models/layout.h"

#include "engine/formats/gguf/types.h"

#include <stdio.h>
#include <string.h>

#define MAX_NAME 320

/* The tensors of a matrix are named by its plain name, less any ".weight", and these endings. */
struct spelling {
    const char *ending, *dtype;
};

/* The first row that fits wins. Rows that differ only in their type are told apart by shape. */
static const struct layout {
    enum weight_type type;
    struct spelling planes[PLANE_COUNT];
    const char *config_dtype;
} layouts[] = {
    {WEIGHT_BF16, {{".weight", "BF16"}}, "bfloat16"},
    {WEIGHT_F16, {{".weight", "F16"}}, "float16"},
    {WEIGHT_F32, {{".weight", "F32"}}, "float32"},
    {WEIGHT_MXFP4, {{".weight", "I8"}, {".scale", "F8_E8M0"}}, NULL},
    {WEIGHT_MXFP4, {{".weight_packed", "U8"}, {".weight_scale", "U8"}}, NULL},
    {WEIGHT_FP8_TILE32, {{".weight", "F8_E4M3"}, {".scale", "F8_E8M0"}}, NULL},
    {WEIGHT_FP8_TILE128_E8M0, {{".weight", "F8_E4M3"}, {".scale", "F8_E8M0"}}, NULL},
    {WEIGHT_FP8_ROW32, {{".weight", "F8_E4M3"}, {".scale", "F8_E8M0"}}, NULL},
    {WEIGHT_FP8_TILE128, {{".weight", "F8_E4M3"}, {".scale", "F32"}}, NULL},
    {WEIGHT_FP8_TILE128, {{".weight", "F8_E4M3"}, {".weight_scale_inv", "F32"}}, NULL},
    {WEIGHT_FP8_TILE128_BF16, {{".weight", "F8_E4M3"}, {".weight_scale_inv", "BF16"}}, NULL},
    {WEIGHT_FP8_TILE128_E8M0, {{".weight", "F8_E4M3"}, {".weight_scale_inv", "F8_E8M0"}}, NULL},
    {WEIGHT_FP8_TENSOR, {{".weight", "F8_E4M3"}, {".weight_scale", "F32"}}, NULL},
    {WEIGHT_FP8_TENSOR_BF16, {{".weight", "F8_E4M3"}, {".weight_scale", "BF16"}}, NULL},
};

static bool has_plain_ending(const char *name)
{
    const char *dot = strrchr(name, '.');
    return dot && strcmp(dot, ".weight") == 0;
}

/* Fused experts have no ".weight": down_proj goes with down_proj_scale_inv. */
static const struct tensor *find_sibling(const struct checkpoint *checkpoint, const char *name,
                                         const char *ending)
{
    size_t plain = strlen(".weight"), stem = strlen(name);
    if (has_plain_ending(name))
        stem -= plain;
    else if (strncmp(ending, ".weight", plain) == 0)
        ending += plain;
    char sibling[MAX_NAME];
    int length = snprintf(sibling, sizeof sibling, "%.*s%s", (int)stem, name, ending);
    return length < MAX_NAME ? checkpoint_find(checkpoint, sibling) : NULL;
}

static const struct tensor *find_codes(const struct checkpoint *checkpoint, const char *name)
{
    const struct tensor *tensor = checkpoint_find(checkpoint, name);
    return tensor ? tensor : find_sibling(checkpoint, name, ".weight_packed");
}

bool layout_exists(const struct checkpoint *checkpoint, const char *name)
{
    return find_codes(checkpoint, name) != NULL;
}

/* Returns how many planes, from the first, have a tensor of the layout's name and dtype. */
static int find_planes(const struct checkpoint *checkpoint, const char *name,
                       const struct layout *layout, struct stored_matrix *found)
{
    *found = (struct stored_matrix){.type = layout->type};
    for (int plane = 0; plane < PLANE_COUNT && layout->planes[plane].ending; plane++) {
        const struct tensor *tensor = find_sibling(checkpoint, name, layout->planes[plane].ending);
        if (!tensor || strcmp(tensor->dtype, layout->planes[plane].dtype) != 0)
            return plane;
        found->tensors[plane] = tensor;
    }
    return PLANE_COUNT;
}

/* What one plane's tensor should be. */
struct shape {
    size_t count, rows, cols, bytes;
};

static struct shape plane_shape(enum weight_type type, int plane, size_t count, size_t rows,
                                size_t cols)
{
    const struct plane_format *format = &weight_format(type)->planes[plane];
    size_t n_rows = plane_rows(type, plane, rows), row_bytes = plane_row_bytes(type, plane, cols);
    /* Packed codes are counted in bytes. */
    bool packed = plane == PLANE_CODES && format->block_cols > 1;
    return (struct shape){count, n_rows, packed ? row_bytes : row_bytes / format->block_bytes,
                          count * n_rows * row_bytes};
}

static bool has_shape(const struct tensor *tensor, struct shape shape)
{
    if (tensor->size != shape.bytes)
        return false;
    if (shape.rows == 1 && (shape.count == 1 || shape.cols == 1))
        return true;
    return tensor->n_dims >= 2 && tensor->n_dims <= TENSOR_MAX_DIMS &&
           tensor->dims[tensor->n_dims - 1] == shape.cols &&
           tensor->dims[tensor->n_dims - 2] == shape.rows;
}

static bool in_file_of(const struct checkpoint *checkpoint, const struct tensor *tensor,
                       struct error *err)
{
    const struct source *source = checkpoint->source;
    struct path path;
    return source_path(source, source->files[tensor->file].name, &path, err) &&
           error_context(err, "%s", path.text);
}

static bool refuse_shape(const struct checkpoint *checkpoint, const struct tensor *tensor,
                         struct shape shape, struct error *err)
{
    struct buffer has = {0}, wanted = {0};
    for (size_t i = 0; i < min_size(tensor->n_dims, TENSOR_MAX_DIMS); i++)
        buffer_printf(&has, "%s%u", i ? ", " : "", tensor->dims[i]);
    if (shape.count > 1)
        buffer_printf(&wanted, "%zu, ", shape.count);
    if (shape.count > 1 || shape.rows > 1)
        buffer_printf(&wanted, "%zu, ", shape.rows);
    error_format(err, ERROR_INVALID,
                 "the tensor %s has the shape [%s], but config.json calls for [%s%zu]; are they of "
                 "the same model?",
                 tensor->name, buffer_text(&has), buffer_text(&wanted), shape.cols);
    buffer_free(&has);
    buffer_free(&wanted);
    return in_file_of(checkpoint, tensor, err);
}

static bool refuse_type(const struct checkpoint *checkpoint, const struct tensor *codes,
                        bool lacks_scales, struct error *err)
{
    error_format(err, ERROR_UNSUPPORTED,
                 "the tensor %s has the type %.20s%s; Shimmer reads BF16, F16 and F32, mxfp4, and "
                 "F8_E4M3 with a scale for the tensor, for tiles of 32 or 128, or for 32 columns",
                 codes->name, codes->dtype, lacks_scales ? " without scales that fit it" : "");
    return in_file_of(checkpoint, codes, err);
}

bool layout_find(const struct checkpoint *checkpoint, const char *name, size_t count, size_t rows,
                 size_t cols, struct stored_matrix *found, struct error *err)
{
    const struct tensor *codes = find_codes(checkpoint, name), *misfit = NULL;
    if (!codes)
        return error_set(err, ERROR_INVALID,
                         "the weights in %s lack the tensor %s, which config.json calls for; are "
                         "they of the same model?",
                         checkpoint->source->location, name);
    enum weight_type type;
    if (gguf_weight_type(codes->dtype, &type) && weight_format(type)->planes[0].block_cols > 1) {
        *found = (struct stored_matrix){type, {codes}};
        struct shape shape = {count, rows, cols, count * matrix_bytes(type, rows, cols)};
        return (cols % weight_format(type)->planes[0].block_cols == 0 && has_shape(codes, shape)) ||
               refuse_shape(checkpoint, codes, shape, err);
    }
    bool lacks_scales = false;
    struct shape wanted = {0};
    for (size_t i = 0; i < COUNT_OF(layouts); i++) {
        int n_planes = find_planes(checkpoint, name, &layouts[i], found);
        lacks_scales |= n_planes > 0;
        if (n_planes < PLANE_COUNT)
            continue;
        struct shape shape = plane_shape(found->type, PLANE_CODES, count, rows, cols);
        if (!has_shape(found->tensors[PLANE_CODES], shape))
            return refuse_shape(checkpoint, found->tensors[PLANE_CODES], shape, err);
        const struct tensor *scales = found->tensors[PLANE_SCALES];
        if (!scales)
            return true;
        shape = plane_shape(found->type, PLANE_SCALES, count, rows, cols);
        if (has_shape(scales, shape))
            return true;
        if (!misfit) {
            misfit = scales;
            wanted = shape;
        }
    }
    return misfit ? refuse_shape(checkpoint, misfit, wanted, err)
                  : refuse_type(checkpoint, codes, lacks_scales, err);
}

bool layout_check_halves(const struct stored_matrix *stored, size_t half_rows, struct error *err)
{
    const struct weight_format *format = weight_format(stored->type);
    size_t block_rows = format->planes[PLANE_SCALES].block_rows;
    if (!stored->tensors[PLANE_SCALES] || (block_rows && half_rows % block_rows == 0))
        return true;
    return error_set(err, ERROR_UNSUPPORTED,
                     "in the tensor %s (%s), gate and up share a scale; use a checkpoint that has "
                     "separate tensors for each expert",
                     stored->tensors[PLANE_CODES]->name, format->name);
}

enum weight_type layout_assumed_type(const char *config_dtype)
{
    for (size_t i = 0; i < COUNT_OF(layouts); i++)
        if (layouts[i].config_dtype && strcmp(config_dtype, layouts[i].config_dtype) == 0)
            return layouts[i].type;
    return WEIGHT_BF16;
}

enum weight_type layout_assumed_quantisation(const struct json *settings, enum weight_type plain)
{
    if (strcmp(json_string(json_get(settings, "quant_method"), ""), "fp8") != 0 &&
        strcmp(json_string(json_get(settings, "quant_algo"), ""), "FP8") != 0)
        return plain;
    return json_get(settings, "weight_block_size") ? WEIGHT_FP8_TILE128 : WEIGHT_FP8_TENSOR_BF16;
}

const struct tensor *layout_find_integers(const struct checkpoint *checkpoint, const char *name,
                                          size_t count, struct error *err)
{
    const struct tensor *tensor = checkpoint_find(checkpoint, name);
    if (tensor && ((strcmp(tensor->dtype, "I64") == 0 && tensor->size == count * sizeof(int64_t)) ||
                   (strcmp(tensor->dtype, "I32") == 0 && tensor->size == count * sizeof(int32_t))))
        return tensor;
    error_format(err, ERROR_INVALID,
                 "the weights in %s lack a tensor %s of %zu integers, which config.json calls for; "
                 "are they of the same model?",
                 checkpoint->source->location, name, count);
    return NULL;
}

void layout_widen_integers(const struct tensor *tensor, const uint8_t *stored, size_t count,
                           float *out)
{
    size_t size = tensor->size / count;
    for (size_t i = 0; i < count; i++) {
        union {
            int64_t wide;
            int32_t narrow;
        } value = {0};
        memcpy(&value, stored + i * size, size);
        out[i] = size == sizeof value.wide ? (float)value.wide : (float)value.narrow;
    }
}
