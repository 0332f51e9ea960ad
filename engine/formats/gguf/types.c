#include "engine/formats/gguf/types.h"

#define TYPE_I32 26
#define TYPE_I64 27

static const char *const names[] = {
    [0] = "F32",     [1] = "F16",      [2] = "Q4_0",   [3] = "Q4_1",    [6] = "Q5_0",
    [7] = "Q5_1",    [8] = "Q8_0",     [9] = "Q8_1",   [10] = "Q2_K",   [11] = "Q3_K",
    [12] = "Q4_K",   [13] = "Q5_K",    [14] = "Q6_K",  [15] = "Q8_K",   [16] = "IQ2_XXS",
    [17] = "IQ2_XS", [18] = "IQ3_XXS", [19] = "IQ1_S", [20] = "IQ4_NL", [21] = "IQ3_S",
    [22] = "IQ2_S",  [23] = "IQ4_XS",  [24] = "I8",    [25] = "I16",    [26] = "I32",
    [27] = "I64",    [28] = "F64",     [29] = "IQ1_M", [30] = "BF16",   [34] = "TQ1_0",
    [35] = "TQ2_0",  [39] = "MXFP4",   [40] = "NVFP4", [41] = "Q1_0",   [42] = "Q2_0",
};

static const char *name_of(int64_t id)
{
    return id >= 0 && id < (int64_t)COUNT_OF(names) ? names[id] : NULL;
}

bool gguf_weight_type(const char *dtype, enum weight_type *type)
{
    for (enum weight_type each = 0; each < WEIGHT_TYPE_COUNT; each++) {
        const char *name = name_of(weight_format(each)->gguf_id);
        if (name && strcmp(name, dtype) == 0) {
            *type = each;
            return true;
        }
    }
    return false;
}

static bool refuse_type(const struct gguf_tensor *stored, struct error *err)
{
    struct buffer known = {0};
    enum weight_type type;
    for (size_t id = 0; id < COUNT_OF(names); id++)
        if (names[id] && gguf_weight_type(names[id], &type))
            buffer_printf(&known, "%s%s", known.size ? ", " : "", names[id]);
    const char *name = name_of(stored->type);
    error_format(err, ERROR_UNSUPPORTED,
                 "the tensor %s has the type %u (%s); choose a file whose types are among %s",
                 stored->name, stored->type, name ? name : "not one of ggml's own",
                 buffer_text(&known));
    buffer_free(&known);
    return false;
}

bool gguf_describe_tensor(const struct gguf_tensor *stored, struct tensor *tensor,
                          struct error *err)
{
    struct plane_format block = {1, 1, stored->type == TYPE_I32 ? 4 : 8};
    enum weight_type type;
    tensor->dtype = name_of(stored->type);
    if (tensor->dtype && gguf_weight_type(tensor->dtype, &type))
        block = weight_format(type)->planes[PLANE_CODES];
    else if (stored->type != TYPE_I32 && stored->type != TYPE_I64)
        return refuse_type(stored, err);

    uint32_t cols = stored->n_dims ? stored->dims[stored->n_dims - 1] : 1;
    uint64_t size = (uint64_t)(cols / block.block_cols) * block.block_bytes;
    bool fits = cols % block.block_cols == 0;
    for (size_t i = 0; i + 1 < stored->n_dims; i++)
        fits &= !__builtin_mul_overflow(size, stored->dims[i], &size);
    if (!fits || size > (uint64_t)1 << 56)
        return error_set(err, ERROR_INVALID,
                         "the shape of the tensor %s is impossible for %s; download it again",
                         stored->name, tensor->dtype);
    tensor->offset = stored->offset;
    tensor->size = size;
    tensor->n_dims = stored->n_dims;
    memcpy(tensor->dims, stored->dims, sizeof stored->dims);
    return true;
}
