#include "coordinator/spread/trunk_copy.h"

#include "engine/base/hash.h"
#include "engine/base/progress.h"
#include "engine/formats/safetensors.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define PARTIAL_FILE "model.partial"
#define BLOCK_BYTES (16 * MIB)
#define HOLE_BYTES (64 * KIB)
/* The file is synced each time it reaches a multiple of this, before it grows further. So after
 * any crash, all that lies below the last multiple it has passed is on the drive. */
#define SYNC_BYTES (256 * MIB)

static const char *const side_suffixes[] = {".json", ".jinja", ".model", ".txt", ".md", "LICENSE"};

static const char *const part_files[] = {[EXTRA_DRAFTER] = SAFETENSORS_ADDED_DRAFTER,
                                         [EXTRA_VISION] = SAFETENSORS_ADDED_TOWER,
                                         [WHOLE_TRUNK] = "model.safetensors"};

struct copy {
    const struct model *model;
    const struct manifest *manifest;
    enum extra_kind part;
    struct buffer header, tensors;
    uint64_t size;
    struct path path;
    int fd;
    uint8_t *block;
    struct progress progress;
};

static int compare_tensors(const void *a, const void *b)
{
    const struct tensor *x = *(const struct tensor *const *)a,
                        *y = *(const struct tensor *const *)b;
    return extent_compare(&(struct extent){x->offset, x->file},
                          &(struct extent){y->offset, y->file});
}

static void list_tensors(const struct trunk_entry *entries, size_t count, struct buffer *tensors)
{
    for (size_t i = 0; i < count; i++)
        for (int plane = 0; plane < PLANE_COUNT && entries[i].tensors[plane]; plane++)
            buffer_append(tensors, &entries[i].tensors[plane], sizeof(void *));
}

static void list_whole_trunk(struct copy *copy)
{
    const struct model *model = copy->model;
    list_tensors(model->entries, model->n_entries, &copy->tensors);
    for (enum extra_kind kind = 0; kind < EXTRA_COUNT; kind++)
        if (kind != EXTRA_DRAFTER || model->n_draft_banks == copy->manifest->n_draft_banks)
            list_tensors(model->entries + model->extras[kind].first, model->extras[kind].n_entries,
                         &copy->tensors);
}

/* Leaves out those that another file has, since none may stand twice. */
static bool list_extra(struct copy *copy, struct error *err)
{
    struct source *source = source_open_folder(copy->manifest->folder.text, err);
    struct checkpoint *kept = source ? checkpoint_open(source, err) : NULL;
    const struct extra *extra = &copy->model->extras[copy->part];
    list_tensors(copy->model->entries + extra->first, extra->n_entries, &copy->tensors);
    const struct tensor **tensors = (const struct tensor **)copy->tensors.data;
    size_t count = 0;
    for (size_t i = 0; kept && i < copy->tensors.size / sizeof(void *); i++) {
        const struct tensor *held = checkpoint_find(kept, tensors[i]->name);
        if (!held || strcmp(source->files[held->file].name, part_files[copy->part]) == 0)
            tensors[count++] = tensors[i];
    }
    buffer_truncate(&copy->tensors, count * sizeof(void *));
    bool ok = kept != NULL;
    checkpoint_close(kept);
    source_close(source);
    return ok;
}

/* Lists the tensors in the source's order, and writes the header that describes them. */
static bool lay_out(struct copy *copy, struct error *err)
{
    if (copy->part == WHOLE_TRUNK)
        list_whole_trunk(copy);
    else if (!list_extra(copy, err))
        return false;
    if (!buffer_check(&copy->tensors, "the trunk's header", err))
        return false;
    const struct tensor **tensors = (const struct tensor **)copy->tensors.data;
    size_t count = copy->tensors.size / sizeof(void *), kept = 0;
    if (count > 0)
        qsort(tensors, count, sizeof(void *), compare_tensors);

    struct buffer *header = &copy->header;
    uint64_t offset = 0;
    buffer_append(header, &offset, sizeof offset);
    for (size_t i = 0; i < count; i++) {
        const struct tensor *tensor = tensors[i];
        if (kept > 0 && tensor == tensors[kept - 1])
            continue;
        buffer_append_text(header, kept ? "," : "{");
        tensors[kept++] = tensor;
        json_append_string(header, tensor->name, strlen(tensor->name));
        buffer_printf(header, ":{\"dtype\":\"%s\",\"shape\":[", tensor->dtype);
        for (size_t dim = 0; dim < min_size(tensor->n_dims, TENSOR_MAX_DIMS); dim++)
            buffer_printf(header, "%s%u", dim ? "," : "", tensor->dims[dim]);
        buffer_printf(header, "],\"data_offsets\":[%" PRIu64 ",%" PRIu64 "]}", offset,
                      offset + tensor->size);
        offset += tensor->size;
    }
    buffer_truncate(&copy->tensors, kept * sizeof(void *));
    buffer_printf(header, "}%*s", (int)(63 - header->size % 64), "");
    if (!buffer_check(header, "the trunk's header", err))
        return false;
    memcpy(header->data, &(uint64_t){header->size - sizeof offset}, sizeof offset);
    copy->size = header->size + offset;
    return true;
}

static void copy_free(struct copy *copy)
{
    free(copy->block);
    buffer_free(&copy->header);
    buffer_free(&copy->tensors);
}

/* A copy that was begun with other tensors, as by a release that kept fewer, starts again. */
static uint64_t resume_offset(const struct copy *copy, const char *path)
{
    struct error ignored;
    struct buffer header = {0};
    uint64_t size;
    int fd = file_open(path, &size, &ignored);
    if (fd < 0)
        return 0;
    bool is_ours = buffer_extend(&header, copy->header.size) &&
                   file_read_at(fd, path, 0, header.data, header.size, &ignored) &&
                   memcmp(header.data, copy->header.data, header.size) == 0;
    close(fd);
    buffer_free(&header);
    uint64_t done = is_ours ? (size - 1) / SYNC_BYTES * SYNC_BYTES : 0;
    return done < copy->size ? done : 0;
}

uint64_t trunk_copy_bytes_left(const struct model *model, const struct manifest *manifest,
                               enum extra_kind part)
{
    struct copy copy = {model, manifest, part};
    const char *folder = manifest->folder.text;
    struct path path;
    struct error ignored;
    uint64_t bytes = 0;
    if (lay_out(&copy, &ignored) && path_format(&path, &ignored, "%s/" PARTIAL_FILE, folder)) {
        const struct tensor **tensors = (const struct tensor **)copy.tensors.data;
        for (size_t i = 0; i < copy.tensors.size / sizeof(void *); i++) {
            for (uint64_t at = 0; at < tensors[i]->size; at += BLOCK_BYTES) {
                size_t size = min_size(BLOCK_BYTES, tensors[i]->size - at);
                if (!source_is_hole(model->source, tensors[i]->file, tensors[i]->offset + at, size))
                    bytes += size;
            }
        }
        bytes -= min_size(bytes, resume_offset(&copy, path.text));
    }
    copy_free(&copy);
    return bytes;
}

bool trunk_copy_lacks(const struct model *model, const struct manifest *manifest,
                      enum extra_kind kind)
{
    struct copy copy = {model, manifest, kind};
    struct error ignored;
    bool lacks = !manifest->added_checksums[kind] && model->extras[kind].weights &&
                 list_extra(&copy, &ignored) && copy.tensors.size > 0;
    copy_free(&copy);
    return lacks;
}

/* Runs of zeros are left as holes. */
static bool write_block(struct copy *copy, uint64_t offset, size_t size, bool is_hole,
                        struct error *err)
{
    const char *path = copy->path.text;
    for (size_t at = 0; !is_hole && at < size; at += HOLE_BYTES) {
        size_t step = min_size(HOLE_BYTES, size - at);
        if (!bytes_are_zero(copy->block + at, step) &&
            !file_write_at(copy->fd, path, offset + at, copy->block + at, step, err))
            return false;
    }
    uint64_t end = offset + size;
    if (ftruncate(copy->fd, (off_t)end) != 0 ||
        ((end % SYNC_BYTES == 0 || end == copy->size) && fsync(copy->fd) != 0))
        return error_errno(err, errno, "cannot write %s", path);
    progress_advance(&copy->progress, size);
    return true;
}

static bool copy_tensors(struct copy *copy, uint64_t done, struct error *err)
{
    const struct tensor **tensors = (const struct tensor **)copy->tensors.data;
    uint64_t start = copy->header.size;
    if (ftruncate(copy->fd, (off_t)done) != 0)
        return error_errno(err, errno, "cannot write %s", copy->path.text);
    if (!file_write_at(copy->fd, copy->path.text, 0, copy->header.data, start, err))
        return false;
    done = max_size(done, start);
    for (size_t i = 0; i < copy->tensors.size / sizeof(void *); start += tensors[i++]->size) {
        while (done < start + tensors[i]->size) {
            size_t size =
                min_size(start + tensors[i]->size - done, BLOCK_BYTES - done % BLOCK_BYTES);
            bool is_hole = source_is_hole(copy->model->source, tensors[i]->file,
                                          tensors[i]->offset + done - start, size);
            if ((!is_hole && !checkpoint_read(copy->model->checkpoint, tensors[i], done - start,
                                              copy->block, size, err)) ||
                !write_block(copy, done, size, is_hole, err))
                return false;
            done += size;
        }
    }
    return true;
}

/* The result is never 0. */
static bool file_checksum(const char *folder, const char *name, uint64_t *checksum,
                          struct error *err)
{
    struct path path;
    uint64_t size, hash = 0;
    int fd = path_format(&path, err, "%s/%s", folder, name) ? file_open(path.text, &size, err) : -1;
    if (fd < 0)
        return false;
    uint8_t *block = calloc(1, MIB);
    bool ok = block || error_no_memory(err, "checking the trunk");
    uint64_t zero_hash = ok ? hash_bytes(0, block, MIB) : 0;
    for (uint64_t at = 0; ok && at < size; at += MIB) {
        size_t step = min_size(MIB, size - at);
        uint64_t block_hash = zero_hash;
        if (!file_is_hole(fd, at, MIB)) {
            ok = file_read_at(fd, path.text, at, block, step, err);
            block_hash = hash_bytes(0, block, step);
        }
        hash = hash_bytes(hash, &block_hash, sizeof block_hash);
    }
    free(block);
    close(fd);
    *checksum = hash | 1;
    return ok;
}

static bool write_part(struct copy *copy, uint64_t *checksum, struct error *err)
{
    const char *folder = copy->manifest->folder.text;
    struct path whole;
    if (!path_format(&copy->path, err, "%s/" PARTIAL_FILE, folder) ||
        !path_format(&whole, err, "%s/%s", folder, part_files[copy->part]))
        return false;
    uint64_t done = resume_offset(copy, copy->path.text);
    copy->fd = open(copy->path.text, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    if (copy->fd < 0)
        return error_errno(err, errno, "cannot write %s", copy->path.text);
    progress_start(&copy->progress, "trunk", copy->size, max_size(done, copy->header.size));
    bool ok = copy_tensors(copy, done, err);
    progress_finish(&copy->progress);
    close(copy->fd);
    return ok && file_checksum(folder, PARTIAL_FILE, checksum, err) &&
           (rename(copy->path.text, whole.text) == 0 ||
            error_errno(err, errno, "cannot write %s", whole.text)) &&
           folder_sync(folder, err);
}

static bool is_side_file(const struct source_file *file)
{
    size_t size = strlen(file->name);
    if (strstr(file->name, ".index.json") || strcmp(file->name, MANIFEST_FILE) == 0 ||
        file->size > JSON_MAX_FILE_BYTES)
        return false;
    for (size_t i = 0; i < COUNT_OF(side_suffixes); i++) {
        size_t suffix = strlen(side_suffixes[i]);
        if (size >= suffix && strcmp(file->name + size - suffix, side_suffixes[i]) == 0)
            return true;
    }
    return false;
}

/* An added file that stays needs the small files that describe it. */
static bool copy_side_files(struct source *source, const struct manifest *manifest,
                            struct error *err)
{
    const char *folder = manifest->folder.text;
    bool replaces = bytes_are_zero(manifest->added_checksums, sizeof manifest->added_checksums);
    for (size_t i = 0; i < source->n_files; i++) {
        const char *name = source->files[i].name;
        struct path path;
        if (!is_side_file(&source->files[i]))
            continue;
        if (!path_format(&path, err, "%s/%s", folder, name) ||
            ((replaces || !path_exists(path.text)) &&
             !source_save(source, name, JSON_MAX_FILE_BYTES, folder, err)))
            return false;
    }
    return true;
}

static bool part_is_sound(const struct manifest *manifest, enum extra_kind part)
{
    uint64_t found,
        recorded = part == WHOLE_TRUNK ? manifest->trunk_checksum : manifest->added_checksums[part];
    struct error ignored;
    return recorded && file_checksum(manifest->folder.text, part_files[part], &found, &ignored) &&
           found == recorded;
}

/* A sound one stays if the checkpoint has nothing to put in its place. */
static bool remove_added_files(const struct model *model, struct manifest *manifest,
                               struct error *err)
{
    for (enum extra_kind kind = 0; kind < EXTRA_COUNT; kind++) {
        if (!model->extras[kind].weights && part_is_sound(manifest, kind))
            continue;
        struct path path;
        if (!path_format(&path, err, "%s/%s", manifest->folder.text, part_files[kind]))
            return false;
        if (unlink(path.text) != 0 && errno != ENOENT)
            return error_errno(err, errno, "cannot remove %s", path.text);
        manifest->added_checksums[kind] = 0;
    }
    return true;
}

bool trunk_copy(const struct model *model, struct manifest *manifest, enum extra_kind part,
                struct error *err)
{
    struct copy copy = {model, manifest, part, .block = malloc(BLOCK_BYTES)};
    bool ok = (copy.block || error_no_memory(err, "copying the trunk")) && lay_out(&copy, err);
    if (ok && part == WHOLE_TRUNK)
        ok = remove_added_files(model, manifest, err) &&
             copy_side_files(model->source, manifest, err) &&
             write_part(&copy, &manifest->trunk_checksum, err);
    else if (ok && copy.tensors.size > 0)
        ok = write_part(&copy, &manifest->added_checksums[part], err);
    copy_free(&copy);
    return ok;
}

bool trunk_is_sound(const struct manifest *manifest)
{
    for (enum extra_kind kind = 0; kind < EXTRA_COUNT; kind++)
        if (manifest->added_checksums[kind] && !part_is_sound(manifest, kind))
            return false;
    return part_is_sound(manifest, WHOLE_TRUNK);
}
