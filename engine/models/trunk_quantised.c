#include "engine/models/trunk_quantised.h"

#include "engine/base/hash.h"
#include "engine/base/lock.h"
#include "engine/base/log.h"
#include "engine/base/units.h"
#include "engine/models/family.h"
#include "engine/models/trunk_blocks.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

#define MAGIC "SHMTRUNK"
/* Raise it when the layout, the blocks or an encoder's output change. */
#define VERSION 1
#define SPARE_DISK_BYTES (16 * MIB)

/* Little-endian. */
struct header {
    char magic[8];
    uint64_t version;
    uint64_t recipe; /* the fingerprint, and which matrices took which type */
    uint64_t stamp;  /* a fingerprint only samples the weights, and may miss an edit */
    uint64_t size, checksum;
    uint64_t header_checksum;
};

uint64_t quantised_block_hash(uint64_t file_offset, const void *bytes, size_t size)
{
    return hash_bytes(file_offset, bytes, size);
}

static uint64_t hash_header(const struct header *header)
{
    return hash_bytes(0, header, offsetof(struct header, header_checksum));
}

/* Gives each matrix its place, and returns the header but for its checksums. */
static struct header lay_out(struct quantised_file *file)
{
    struct header header = {.version = VERSION,
                            .recipe = file->fingerprint,
                            .stamp = trunk_files_stamp(file->files),
                            .size = DRIVE_ALIGNMENT};
    memcpy(header.magic, MAGIC, sizeof header.magic);
    for (size_t i = 0; i < file->model->n_entries; i++) {
        struct trunk_place *place = &file->places[i];
        if (!place->quantised)
            continue;
        const uint64_t facts[] = {i, place->shape.type, place->shape.rows, place->shape.cols};
        const char *name = file->model->entries[i].tensors[PLANE_CODES]->name;
        header.recipe =
            hash_bytes(hash_bytes(header.recipe, facts, sizeof facts), name, strlen(name));
        uint64_t offset = round_up(header.size, DRIVE_ALIGNMENT);
        place->planes[PLANE_CODES] =
            (struct extent){offset, (uint32_t)file->model->source->n_files};
        header.size = offset + trunk_plane_bytes(&place->shape, PLANE_CODES);
    }
    file->size = header.size;
    return header;
}

/* NULL if the file is the one wanted. */
static const char *find_fault(struct quantised_file *file, const struct header *wanted)
{
    struct error ignored;
    struct header found;
    uint64_t size;
    int fd = file_open(file->path.text, &size, &ignored);
    if (fd < 0)
        return "cannot be read";
    bool whole = file_read_at(fd, file->path.text, 0, &found, sizeof found, &ignored);
    close(fd);
    if (!whole || memcmp(found.magic, MAGIC, sizeof found.magic) != 0)
        return "is damaged";
    if (found.version != VERSION)
        return "was made by another version of Shimmer";
    if (found.header_checksum != hash_header(&found) || found.size != size)
        return "is damaged";
    if (found.stamp != wanted->stamp)
        return "was made before the checkpoint's files last changed";
    if (found.recipe != wanted->recipe || found.size != wanted->size)
        return "was made by another version of Shimmer";
    file->checksum = found.checksum;
    return NULL;
}

struct making {
    const struct quantised_file *file;
    struct path draft;
    int fd;
    /* A thread's scratch: each plane as stored, a row of values, and the block. */
    size_t plane_room[PLANE_COUNT], values_room;
    atomic_uint_fast64_t checksum;
};

/* The rows of the stored matrix that a block is made from. */
static struct matrix stored_rows(const struct trunk_entry *entry, size_t n_rows)
{
    return matrix_view(entry->shape.type, n_rows, entry->shape.cols, NULL, NULL);
}

static bool make_block(void *context, const struct trunk_block *block, uint8_t *scratch,
                       struct error *err)
{
    struct making *making = context;
    const struct quantised_file *file = making->file;
    const struct trunk_entry *entry = &file->model->entries[block->entry];
    const struct trunk_place *place = &file->places[block->entry];
    struct matrix stored = stored_rows(entry, block->n_rows);
    for (int plane = 0; plane < PLANE_COUNT; scratch += making->plane_room[plane++]) {
        const struct tensor *tensor = entry->tensors[plane];
        if (!tensor)
            continue;
        size_t span = weight_format(stored.type)->planes[plane].block_rows;
        size_t start = span ? block->row / span * stored.strides[plane] : 0;
        stored.planes[plane] =
            trunk_files_read(file->files, (struct extent){tensor->offset + start, tensor->file},
                             trunk_plane_bytes(&stored, plane), scratch, err);
        if (!stored.planes[plane])
            return false;
    }
    float *values = (float *)scratch;
    uint8_t *out = scratch + making->values_room;
    for (size_t row = 0; row < block->n_rows; row++) {
        compute_decode_row(file->compute, &stored, row, values);
        weight_encode_row(place->shape.type, values, stored.cols,
                          out + row * place->shape.strides[PLANE_CODES]);
    }
    uint64_t offset = place->planes[PLANE_CODES].offset + block->start;
    making->checksum += quantised_block_hash(offset, out, block->size);
    if (!file_write_at(making->fd, making->draft.text, offset, out, block->size, err))
        return false;
    /* Dirty pages cannot be taken back, and under a tight limit they get the process killed. */
    if (sync_file_range(making->fd, (off_t)offset, (off_t)block->size,
                        SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER) != 0 &&
        (errno == EIO || errno == ENOSPC))
        return error_errno(err, errno, "cannot write %s", making->draft.text);
    posix_fadvise(making->fd, (off_t)offset, (off_t)block->size, POSIX_FADV_DONTNEED);
    return true;
}

static bool write_matrices(struct making *making, struct error *err)
{
    const struct quantised_file *file = making->file;
    struct trunk_work work = {.task = make_block, .context = making, .label = "trunk"};
    for (size_t i = 0; i < file->model->n_entries; i++)
        if (file->places[i].quantised)
            trunk_blocks_add(&work.blocks, i, &file->places[i].shape, PLANE_CODES);
    size_t block_room = 0;
    const struct trunk_block *blocks = (const struct trunk_block *)work.blocks.data;
    for (size_t i = 0; i < work.blocks.size / sizeof *blocks; i++) {
        struct matrix stored =
            stored_rows(&file->model->entries[blocks[i].entry], blocks[i].n_rows);
        for (int plane = 0; plane < PLANE_COUNT; plane++)
            making->plane_room[plane] =
                max_size(making->plane_room[plane], drive_room(trunk_plane_bytes(&stored, plane)));
        making->values_room = max_size(making->values_room, stored.cols * sizeof(float));
        block_room = max_size(block_room, blocks[i].size);
    }
    work.scratch_bytes = making->plane_room[PLANE_CODES] + making->plane_room[PLANE_SCALES] +
                         making->values_room + block_room;
    work.max_threads = max_size(file->budget_bytes / max_size(work.scratch_bytes, 1), 1);
    return trunk_work_run(&work, compute_pool(file->compute), err);
}

static bool check_room(const struct quantised_file *file, const char *draft, struct error *err)
{
    uint64_t free_bytes;
    return folder_free_bytes(draft, &free_bytes, err) &&
           (free_bytes >= file->size + SPARE_DISK_BYTES ||
            error_set(err, ERROR_NO_SPACE,
                      "--trunk %s needs %s of disk for %s, but %s is free there; make room, or set "
                      "SHIMMER_HOME to a folder on another drive",
                      trunk_precision_name(file->precision),
                      size_text(file->size + SPARE_DISK_BYTES).text, file->path.text,
                      size_text(free_bytes).text));
}

/* The lock makes the draft's name ours, and so a draft that a crash left is written over. */
static bool make(struct quantised_file *file, struct error *err)
{
    struct header header = lay_out(file);
    struct making making = {.file = file};
    const char *path = file->path.text, *draft = making.draft.text;
    if (!path_format(&making.draft, err, "%s.partial", path))
        return false;
    unlink(path);
    making.fd = open(draft, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NOFOLLOW, 0666);
    if (making.fd < 0)
        return error_errno(err, errno, "cannot write %s", draft);
    bool ok = check_room(file, draft, err);
    if (ok)
        log_info("quantising the trunk to %s, once: %s in %s",
                 trunk_precision_name(file->precision), size_text(file->size).text, path);
    ok = ok && write_matrices(&making, err);
    file->checksum = header.checksum = making.checksum;
    header.header_checksum = hash_header(&header);
    ok = ok && file_write_at(making.fd, draft, 0, &header, sizeof header, err) &&
         ((fsync(making.fd) == 0 && rename(draft, path) == 0) ||
          error_errno(err, errno, "cannot write %s", path));
    close(making.fd);
    if (!ok)
        unlink(draft);
    return ok && trunk_files_open_extra(file->files, path, err);
}

static bool choose_path(struct quantised_file *file, struct error *err)
{
    const char *name = trunk_precision_name(file->precision);
    if (file->folder)
        return path_format(&file->path, err, "%s/trunk.%s", file->folder, name);
    struct path home, folder;
    return path_home(&home, err) && path_format(&folder, err, "%s/trunks", home.text) &&
           folder_create(folder.text, err) &&
           path_format(&file->path, err, "%s/%s-%016" PRIx64 ".%s", folder.text,
                       file->model->family->model_type, file->fingerprint, name);
}

static bool use_or_make(struct quantised_file *file, struct error *err)
{
    if (!path_exists(file->path.text))
        return make(file, err);
    struct header wanted = lay_out(file);
    const char *fault = find_fault(file, &wanted);
    if (!fault)
        return trunk_files_open_extra(file->files, file->path.text, err);
    log_warning("%s %s; making it again", file->path.text, fault);
    return make(file, err);
}

bool quantised_open(struct quantised_file *file, struct error *err)
{
    struct path lock;
    if (!choose_path(file, err) || !path_format(&lock, err, "%s.lock", file->path.text))
        return false;
    file->lock = file_open_locked(lock.text, err);
    if (file->lock < 0)
        return false;
    bool ok = use_or_make(file, err);
    if (!ok)
        quantised_close(file);
    return ok;
}

bool quantised_repair(struct quantised_file *file, struct error *err)
{
    log_warning("%s is damaged; making it again", file->path.text);
    trunk_files_close_extra(file->files);
    return make(file, err);
}

void quantised_close(struct quantised_file *file)
{
    close(file->lock);
}
