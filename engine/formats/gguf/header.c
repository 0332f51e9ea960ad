#include "engine/formats/gguf/header.h"

#include "engine/base/common.h"
#include "engine/base/json.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define TYPE_ARRAY 9
#define DEFAULT_ALIGNMENT 32
/* A header does not state its size, so it is read in steps that grow between these two. */
#define MIN_STEP_BYTES (64 * KIB)
#define MAX_STEP_BYTES (2 * MIB)

static const struct {
    enum gguf_kind kind;
    size_t width;
} value_types[] = {
    {GGUF_UNSIGNED, 1}, {GGUF_SIGNED, 1}, {GGUF_UNSIGNED, 2}, {GGUF_SIGNED, 2}, {GGUF_UNSIGNED, 4},
    {GGUF_SIGNED, 4},   {GGUF_FLOAT, 4},  {GGUF_BOOL, 1},     {GGUF_STRING, 0}, {GGUF_ABSENT, 0},
    {GGUF_UNSIGNED, 8}, {GGUF_SIGNED, 8}, {GGUF_FLOAT, 8},
};

/* It has offsets, as the bytes move while they grow. */
struct key {
    size_t name_at, name_size, data_at;
    struct gguf_value value;
};

/* The first error sticks, and later reads give zeros. */
struct reader {
    struct gguf_header *header;
    struct source *source;
    const struct source_file *file;
    struct path path;
    size_t at;
    bool failed;
    struct error *err;
};

static void require(struct reader *reader, bool holds, const char *otherwise)
{
    if (holds || reader->failed)
        return;
    reader->failed = true;
    error_format(reader->err, ERROR_INVALID, "%s is %s; download it again", reader->path.text,
                 otherwise);
}

static bool fetch(struct reader *reader, size_t end)
{
    struct buffer *bytes = &reader->header->bytes;
    size_t start = bytes->size, step = min_size(max_size(start, MIN_STEP_BYTES), MAX_STEP_BYTES);
    size_t size = min_size(max_size(end, start + step), reader->file->size) - start;
    void *fresh = buffer_extend(bytes, size);
    if (!fresh)
        return error_no_memory(reader->err, reader->path.text);
    return reader->source->read(reader->source, reader->file, start, fresh, size, reader->err);
}

/* Returns the offset of the bytes that it steps over. */
static size_t skip(struct reader *reader, uint64_t size)
{
    size_t start = reader->at;
    require(reader, size <= GGUF_MAX_HEADER_BYTES - start,
            "damaged: its header is longer than the limit of 128 MiB");
    require(reader, size <= reader->file->size - start, "truncated: it ends inside its header");
    if (!reader->failed && start + size > reader->header->bytes.size)
        reader->failed = !fetch(reader, start + size);
    if (!reader->failed)
        reader->at += size;
    return start;
}

static uint64_t take(struct reader *reader, size_t width)
{
    uint64_t value = 0;
    size_t at = skip(reader, width);
    if (!reader->failed)
        memcpy(&value, reader->header->bytes.data + at, width);
    return value;
}

static void read_key(struct reader *reader)
{
    struct key key = {.name_size = take(reader, 8), .value.count = 1};
    key.name_at = skip(reader, key.name_size);
    uint64_t type = take(reader, 4);
    if (type == TYPE_ARRAY) {
        type = take(reader, 4);
        key.value.is_array = true;
        key.value.count = take(reader, 8);
    }
    require(reader, type < COUNT_OF(value_types) && type != TYPE_ARRAY,
            "damaged: a key has an unknown type, or nested arrays");
    require(reader, key.value.count <= GGUF_MAX_HEADER_BYTES, "damaged: an array is too long");
    if (reader->failed)
        return;
    key.value.kind = value_types[type].kind;
    key.value.width = value_types[type].width;
    key.data_at = skip(reader, key.value.count * key.value.width);
    for (size_t i = 0; key.value.kind == GGUF_STRING && i < key.value.count && !reader->failed; i++)
        skip(reader, take(reader, 8));
    buffer_append(&reader->header->keys, &key, sizeof key);
}

static void read_tensor(struct reader *reader)
{
    struct gguf_tensor tensor = {0};
    size_t name_size = take(reader, 8);
    require(reader, name_size < sizeof tensor.name, "damaged: a tensor's name is too long");
    size_t name_at = skip(reader, name_size);
    tensor.n_dims = (uint32_t)take(reader, 4);
    require(reader, tensor.n_dims <= GGUF_MAX_DIMS, "damaged: a tensor has over 4 dimensions");
    if (reader->failed)
        return;
    memcpy(tensor.name, reader->header->bytes.data + name_at, name_size);
    for (size_t i = tensor.n_dims; i-- > 0;) {
        uint64_t dim = take(reader, 8);
        require(reader, dim <= UINT32_MAX, "damaged: a tensor is too large");
        tensor.dims[i] = (uint32_t)dim;
    }
    tensor.type = (uint32_t)take(reader, 4);
    tensor.offset = take(reader, 8);
    require(reader, tensor.offset < (uint64_t)1 << 56, "damaged: a tensor's offset is too large");
    buffer_append(&reader->header->tensor_table, &tensor, sizeof tensor);
}

static bool read_signature(struct reader *reader)
{
    const struct buffer *bytes = &reader->header->bytes;
    require(reader, reader->file->size > 0, "empty");
    uint32_t magic = (uint32_t)take(reader, 4);
    if (reader->failed ||
        !file_refuse_lfs_pointer(bytes->data, bytes->size, reader->path.text, reader->err))
        return false;
    require(reader, memcmp(&magic, "GGUF", sizeof magic) == 0, "not a GGUF file");
    uint32_t version = (uint32_t)take(reader, 4);
    if (reader->failed || version == 2 || version == 3)
        return !reader->failed;
    return error_set(reader->err, ERROR_UNSUPPORTED,
                     "%s has the GGUF version %u; Shimmer reads 2 and 3, little-endian",
                     reader->path.text, version);
}

bool gguf_header_read(struct gguf_header *header, struct source *source,
                      const struct source_file *file, struct error *err)
{
    struct reader reader = {.header = header, .source = source, .file = file, .err = err};
    if (!source_path(source, file->name, &reader.path, err) || !read_signature(&reader))
        return false;
    uint64_t n_tensors = take(&reader, 8), n_keys = take(&reader, 8);
    require(&reader, n_tensors <= GGUF_MAX_TENSORS && n_keys <= GGUF_MAX_KEYS,
            "damaged: it lists over 262144 tensors or 16384 keys");
    for (size_t i = 0; i < n_keys && !reader.failed; i++)
        read_key(&reader);
    for (size_t i = 0; i < n_tensors && !reader.failed; i++)
        read_tensor(&reader);
    if (reader.failed || !buffer_check(&header->keys, reader.path.text, err) ||
        !buffer_check(&header->tensor_table, reader.path.text, err))
        return false;

    int64_t alignment = gguf_int(gguf_get(header, "general.alignment"), 0, DEFAULT_ALIGNMENT);
    require(&reader, alignment > 0 && alignment <= UINT32_MAX, "damaged: its alignment is wrong");
    if (reader.failed)
        return false;
    struct gguf_tensor *tensors = (struct gguf_tensor *)header->tensor_table.data;
    for (size_t i = 0; i < n_tensors; i++)
        tensors[i].offset += round_up(reader.at, (size_t)alignment);
    header->tensors = tensors;
    header->n_tensors = n_tensors;
    return true;
}

void gguf_header_free(struct gguf_header *header)
{
    buffer_free(&header->bytes);
    buffer_free(&header->keys);
    buffer_free(&header->tensor_table);
    *header = (struct gguf_header){0};
}

bool gguf_text_is(struct gguf_text text, const char *wanted)
{
    return text.size == strlen(wanted) && memcmp(text.bytes, wanted, text.size) == 0;
}

struct gguf_value gguf_get(const struct gguf_header *header, const char *key)
{
    const struct key *keys = (const struct key *)header->keys.data;
    const char *bytes = header->bytes.data;
    for (size_t i = 0; i < header->keys.size / sizeof *keys; i++) {
        if (gguf_text_is((struct gguf_text){bytes + keys[i].name_at, keys[i].name_size}, key)) {
            struct gguf_value value = keys[i].value;
            value.data = bytes + keys[i].data_at;
            return value;
        }
    }
    return (struct gguf_value){GGUF_ABSENT};
}

int64_t gguf_int(struct gguf_value value, size_t index, int64_t otherwise)
{
    if (index >= value.count || value.kind == GGUF_FLOAT || value.kind == GGUF_STRING)
        return otherwise;
    uint64_t bits = 0, sign = (uint64_t)1 << (8 * value.width - 1);
    memcpy(&bits, value.data + index * value.width, value.width);
    if (value.kind == GGUF_SIGNED)
        return (int64_t)((bits ^ sign) - sign);
    return bits <= INT64_MAX ? (int64_t)bits : otherwise;
}

struct gguf_text gguf_next_text(struct gguf_value *value)
{
    if (value->kind != GGUF_STRING || value->count == 0)
        return (struct gguf_text){"", 0};
    uint64_t size;
    memcpy(&size, value->data, sizeof size);
    struct gguf_text text = {value->data + sizeof size, size};
    value->data = text.bytes + size;
    value->count--;
    return text;
}

struct gguf_text gguf_get_text(const struct gguf_header *header, const char *key)
{
    struct gguf_value value = gguf_get(header, key);
    return gguf_next_text(&value);
}

/* The shortest decimal that rounds to a stored f32 is the number that the model's config had. */
static void append_float(struct buffer *out, const char *data, size_t width)
{
    union {
        float narrow;
        double wide;
    } stored;
    memcpy(&stored, data, width);
    bool is_narrow = width == sizeof stored.narrow;
    double number = is_narrow ? stored.narrow : stored.wide;
    char text[32] = "NaN";
    for (int digits = is_narrow ? 6 : 17; isfinite(number) && digits <= 17; digits++) {
        snprintf(text, sizeof text, "%.*g", digits, number);
        if (!is_narrow || strtof(text, NULL) == stored.narrow)
            break;
    }
    buffer_append_text(out, text);
}

void gguf_append_json(struct buffer *out, struct gguf_value value)
{
    buffer_append_text(out, value.kind == GGUF_ABSENT ? "null" : value.is_array ? "[" : "");
    for (size_t i = 0, count = value.count; i < count; i++) {
        buffer_append_text(out, i ? ", " : "");
        if (value.kind == GGUF_STRING) {
            struct gguf_text text = gguf_next_text(&value);
            json_append_string(out, text.bytes, text.size);
        } else if (value.kind == GGUF_FLOAT) {
            append_float(out, value.data + i * value.width, value.width);
        } else if (value.kind == GGUF_BOOL) {
            buffer_append_text(out, gguf_int(value, i, 0) ? "true" : "false");
        } else {
            buffer_printf(out, "%" PRId64, gguf_int(value, i, INT64_MAX));
        }
    }
    buffer_append_text(out, value.is_array ? "]" : "");
}
