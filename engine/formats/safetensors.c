#include "engine/formats/safetensors.h"

#include "engine/base/common.h"
#include "engine/base/file.h"
#include "engine/base/json.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SINGLE_FILE "model.safetensors"
#define INDEX_FILE "model.safetensors.index.json"
#define SUFFIX ".safetensors"
#define MAX_HEADER_BYTES 100000000 /* the format's own limit */

static const struct {
    const char *name;
    unsigned bits;
} dtypes[] = {
    {"BF16", 16},   {"F16", 16}, {"F32", 32}, {"F64", 64}, {"F8_E4M3", 8}, {"F8_E5M2", 8},
    {"F8_E8M0", 8}, {"F4", 4},   {"BOOL", 8}, {"U8", 8},   {"I8", 8},      {"U16", 16},
    {"I16", 16},    {"U32", 32}, {"I32", 32}, {"U64", 64}, {"I64", 64},
};

/* Fills all but the name and the file; the offset counts from the end of the header. */
static bool parse_tensor(const struct json *entry, struct tensor *tensor, struct arena *names)
{
    const struct json *shape = json_get(entry, "shape"), *range = json_get(entry, "data_offsets");
    const char *dtype = json_string(json_get(entry, "dtype"), NULL);
    int64_t begin = json_int(json_at(range, 0), -1), end = json_int(json_at(range, 1), -1);
    if (!dtype || json_kind(shape) != JSON_ARRAY || begin < 0 || end < begin)
        return false;
    tensor->offset = (uint64_t)begin;
    tensor->size = (uint64_t)(end - begin);
    tensor->n_dims = (uint32_t)json_count(shape);
    uint64_t count = 1;
    for (uint32_t i = 0; i < tensor->n_dims; i++) {
        int64_t dim = json_int(json_at(shape, i), -1);
        if (dim < 0 || dim > UINT32_MAX || __builtin_mul_overflow(count, (uint64_t)dim, &count))
            return false;
        if (i < TENSOR_MAX_DIMS)
            tensor->dims[i] = (uint32_t)dim;
    }
    for (size_t i = 0; i < COUNT_OF(dtypes); i++) {
        if (strcmp(dtype, dtypes[i].name) == 0) {
            tensor->dtype = dtypes[i].name;
            return count < UINT64_MAX / 64 && divide_up(count * dtypes[i].bits, 8) == tensor->size;
        }
    }
    /* An unknown type matters only if the model needs this tensor. */
    tensor->dtype = arena_copy_text(names, dtype);
    return true;
}

static bool refuse_short(const char *path, uint64_t size, uint64_t needed, struct error *err)
{
    return error_set(err, ERROR_INVALID,
                     "%s is truncated: it is %" PRIu64 " bytes short of the %" PRIu64
                     " that its header describes; download it again",
                     path, needed - size, needed);
}

static struct json *read_header(struct source *source, const struct source_file *file,
                                const char *path, uint64_t *data_start, struct error *err)
{
    char start[32] = {0};
    size_t start_size = min_size(file->size, sizeof start);
    if ((start_size > 0 && !source->read(source, file, 0, start, start_size, err)) ||
        !file_refuse_lfs_pointer(start, start_size, path, err))
        return NULL;
    uint64_t size;
    memcpy(&size, start, sizeof size);
    if (start[8] != '{' || size == 0 || size > MAX_HEADER_BYTES) {
        error_set(err, ERROR_INVALID, "%s is %s; download it again", path,
                  file->size ? "not a safetensors file" : "empty");
        return NULL;
    }
    *data_start = 8 + size;
    if (*data_start > file->size) {
        refuse_short(path, file->size, *data_start, err);
        return NULL;
    }
    char *text = malloc(size);
    struct json *header = NULL;
    if (!text)
        error_no_memory(err, path);
    else if (source->read(source, file, 8, text, size, err) &&
             !(header = json_parse(text, size, "its header", err)))
        error_context(err, "%s is damaged", path);
    free(text);
    return header;
}

static bool list_file(struct checkpoint *checkpoint, const struct source_file *file,
                      struct error *err)
{
    struct source *source = checkpoint->source;
    struct path path;
    uint64_t data_start, end = 0;
    if (!path_format(&path, err, "%s/%s", source->location, file->name))
        return false;
    struct json *header = read_header(source, file, path.text, &data_start, err);
    bool ok = header != NULL;
    for (struct json_member member = {0}; ok && json_next(header, &member);) {
        if (strcmp(member.key, "__metadata__") == 0)
            continue;
        struct tensor tensor = {.name = arena_copy_text(&checkpoint->names, member.key),
                                .file = (uint32_t)(file - source->files)};
        if (!parse_tensor(member.value, &tensor, &checkpoint->names))
            ok = error_set(err, ERROR_INVALID,
                           "%s is damaged: the type, shape and offsets of the tensor %s do not "
                           "agree; download it again",
                           path.text, member.key);
        tensor.offset += data_start;
        end = max_size(end, tensor.offset + tensor.size);
        buffer_append(&checkpoint->table, &tensor, sizeof tensor);
    }
    json_free(header);
    return ok && (end <= file->size || refuse_short(path.text, file->size, end, err));
}

static bool mark_shard(const struct source *source, const char *name, bool *wanted,
                       struct error *err)
{
    const struct source_file *file = source_find(source, name);
    if (!file)
        return error_set(err, ERROR_INVALID,
                         "the shard %s/%s is missing; finish the download or the copy",
                         source->location, name);
    wanted[file - source->files] = true;
    return true;
}

static bool mark_single_file(const struct source *source, bool *wanted, struct error *err)
{
    static const char *const added[] = {SAFETENSORS_ADDED_DRAFTER, SAFETENSORS_ADDED_TOWER};
    for (size_t i = 0; i < COUNT_OF(added); i++) {
        const struct source_file *file = source_find(source, added[i]);
        if (file)
            wanted[file - source->files] = true;
    }
    return mark_shard(source, SINGLE_FILE, wanted, err);
}

/* Only the shards' names are wanted from the index. The largest indexes list half a million
 * tensors, and as a JSON tree would take more memory than a worker may use in all, so the names
 * are picked out of the text: they are the strings that end in the suffix. */
static bool mark_indexed_shards(struct source *source, bool *wanted, struct error *err)
{
    struct buffer index = {0};
    struct path path;
    bool ok = path_format(&path, err, "%s/" INDEX_FILE, source->location) &&
              source_load(source, INDEX_FILE, JSON_MAX_FILE_BYTES, &index, err) &&
              file_decode_text(&index, path.text, err);
    char *rest = ok ? strstr(index.data, "\"weight_map\"") : NULL;
    size_t n_names = 0;
    while (ok && rest && *(rest += strcspn(rest, "\"}")) == '"') {
        rest++;
        const char *text = strsep(&rest, "\"");
        size_t size = strlen(text);
        if (size > strlen(SUFFIX) && strcmp(text + size - strlen(SUFFIX), SUFFIX) == 0) {
            ok = mark_shard(source, text, wanted, err);
            n_names++;
        }
    }
    if (ok && (!rest || *rest != '}' || n_names == 0))
        ok = error_set(err, ERROR_INVALID, "%s has no complete weight_map; download it again",
                       path.text);
    buffer_free(&index);
    return ok;
}

/* Without an index, a name such as model-00002-of-00005.safetensors tells what the others are. */
static bool mark_numbered_shards(const struct source *source, bool *wanted, struct error *err)
{
    for (size_t i = 0; i < source->n_files; i++) {
        char number[8], total[8], name[64];
        int end = 0;
        sscanf(source->files[i].name, "model-%7[0-9]-of-%7[0-9]" SUFFIX "%n", number, total, &end);
        if (end == 0 || source->files[i].name[end])
            continue;
        for (long shard = 1; shard <= strtol(total, NULL, 10); shard++) {
            snprintf(name, sizeof name, "model-%0*ld-of-%s" SUFFIX, (int)strlen(number) & 7, shard,
                     total);
            if (!mark_shard(source, name, wanted, err))
                return false;
        }
        return true;
    }
    return error_set(err, ERROR_NOT_FOUND,
                     "%s has no weights: neither " SINGLE_FILE " nor " INDEX_FILE " is there",
                     source->location);
}

bool safetensors_list(struct checkpoint *checkpoint, struct error *err)
{
    struct source *source = checkpoint->source;
    bool *wanted = calloc(source->n_files + 1, sizeof *wanted);
    if (!wanted)
        return error_no_memory(err, "the list of shards");
    bool ok = source_find(source, SINGLE_FILE)  ? mark_single_file(source, wanted, err)
              : source_find(source, INDEX_FILE) ? mark_indexed_shards(source, wanted, err)
                                                : mark_numbered_shards(source, wanted, err);
    for (size_t i = 0; ok && i < source->n_files; i++)
        if (wanted[i])
            ok = list_file(checkpoint, &source->files[i], err);
    free(wanted);
    return ok;
}
