#include "worker/store/bank_file.h"

#include "engine/base/hash.h"
#include "engine/formats/slice.h"

#include <fcntl.h>
#include <unistd.h>

#define MAGIC "SHMRBNK1"
/* Bounds the dirty pages, so that the last sync is short and the page cache is left alone. */
#define SYNC_BYTES (128 * MIB)

struct bank_header {
    char magic[8];
    uint64_t spread_id;
    uint32_t bank_id, n_experts;
    uint64_t index_checksum; /* 0 while the file is partial */
};

static bool name_file(struct path *path, const struct stored_model *model, size_t bank_id,
                      bool partial, struct error *err)
{
    return path_format(path, err, "%s/bank-%04zu%s", model->folder.text, bank_id,
                       partial ? ".partial" : "");
}

static size_t slices_bytes(const struct bank_file *file)
{
    return file->bank->n_experts * sizeof(uint64_t);
}

static size_t checksums_bytes(const struct bank_file *file)
{
    return file->first_records[file->bank->n_experts] * sizeof(uint64_t);
}

static uint64_t checksums_offset(const struct bank_file *file)
{
    return sizeof(struct bank_header) + slices_bytes(file);
}

static struct bank_header header_of(const struct bank_file *file, bool partial)
{
    struct bank_header header = {.spread_id = file->spread_id,
                                 .bank_id = (uint32_t)file->bank_id,
                                 .n_experts = file->bank->n_experts};
    memcpy(header.magic, MAGIC, sizeof header.magic);
    if (!partial)
        header.index_checksum = hash_bytes(hash_bytes(0, file->slices, slices_bytes(file)),
                                           file->checksums, checksums_bytes(file));
    return header;
}

static bool begin(struct bank_file *file, const struct stored_model *model, size_t bank_id,
                  bool partial, struct arena *arena, struct error *err)
{
    *file = (struct bank_file){.fd = -1, .spread_id = model->spread_id, .bank_id = bank_id};
    file->bank = &model->banks[bank_id];
    size_t n_experts = file->bank->n_experts;
    file->slices = arena_alloc(arena, n_experts, sizeof *file->slices);
    file->offsets = arena_alloc(arena, n_experts + 1, sizeof *file->offsets);
    file->first_records = arena_alloc(arena, n_experts + 1, sizeof *file->first_records);
    if (!file->slices || !file->offsets || !file->first_records)
        return error_no_memory(err, "a bank's index");
    return name_file(&file->path, model, bank_id, partial, err);
}

static bool refuse(const struct bank_file *file, struct error *err)
{
    return error_set(err, ERROR_INVALID, "%s is damaged or cut short", file->path.text);
}

/* Everything else in the file follows from which slices it holds. */
static bool lay_out(struct bank_file *file, struct arena *arena, struct error *err)
{
    const struct bank *bank = file->bank;
    for (size_t expert = 0; expert < bank->n_experts; expert++) {
        if (file->slices[expert] & ~bank_all_slices(bank))
            return refuse(file, err);
        file->first_records[expert + 1] =
            file->first_records[expert] + slices_count(file->slices[expert]);
    }
    file->offsets[0] =
        round_up(checksums_offset(file) + checksums_bytes(file), SLICE_RECORD_ALIGNMENT);
    for (size_t expert = 0; expert < bank->n_experts; expert++)
        file->offsets[expert + 1] =
            file->offsets[expert] + slice_records_bytes(bank, file->slices[expert]);
    file->checksums = arena_alloc(arena, checksums_bytes(file), 1);
    return file->checksums || error_no_memory(err, "a bank's index");
}

static bool read_index(struct bank_file *file, bool partial, struct arena *arena, struct error *err)
{
    const char *path = file->path.text;
    struct bank_header header;
    posix_fadvise(file->fd, 0, 0, POSIX_FADV_RANDOM);
    if (!file_read_at(file->fd, path, 0, &header, sizeof header, err) ||
        !file_read_at(file->fd, path, sizeof header, file->slices, slices_bytes(file), err) ||
        !lay_out(file, arena, err) ||
        !file_read_at(file->fd, path, checksums_offset(file), file->checksums,
                      checksums_bytes(file), err))
        return false;
    struct bank_header expected = header_of(file, partial);
    /* A partial file has its checksum already if a kill came just before the rename. */
    if (partial)
        header.index_checksum = 0;
    return (memcmp(&header, &expected, sizeof header) == 0 &&
            lseek(file->fd, 0, SEEK_END) == (off_t)file->offsets[file->bank->n_experts]) ||
           refuse(file, err);
}

bool bank_file_open(struct bank_file *file, const struct stored_model *model, size_t bank_id,
                    bool partial, struct arena *arena, struct error *err)
{
    if (!begin(file, model, bank_id, partial, arena, err))
        return false;
    file->fd = open(file->path.text, (partial ? O_RDWR : O_RDONLY) | O_CLOEXEC);
    if (file->fd < 0)
        return error_errno(err, errno, "cannot open %s", file->path.text);
    bool ok = read_index(file, partial, arena, err);
    if (!ok)
        bank_file_close(file);
    return ok;
}

bool bank_file_create(struct bank_file *file, const struct stored_model *model, size_t bank_id,
                      const uint64_t *slices, struct arena *arena, struct error *err)
{
    if (!begin(file, model, bank_id, true, arena, err))
        return false;
    memcpy(file->slices, slices, slices_bytes(file));
    if (!lay_out(file, arena, err))
        return false;
    const char *path = file->path.text;
    const struct bank_header header = header_of(file, true);
    unlink(path);
    file->fd = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    bool ok = (file->fd >= 0 && ftruncate(file->fd, (off_t)file->offsets[header.n_experts]) == 0) ||
              error_errno(err, errno, "cannot write %s", path);
    ok = ok && file_write_at(file->fd, path, 0, &header, sizeof header, err) &&
         file_write_at(file->fd, path, sizeof header, slices, slices_bytes(file), err);
    if (!ok)
        bank_file_close(file);
    return ok;
}

void bank_file_close(struct bank_file *file)
{
    if (file->fd >= 0)
        close(file->fd);
    file->fd = -1;
}

bool bank_file_discard(const struct stored_model *model, size_t bank_id, struct error *err)
{
    struct path path;
    return name_file(&path, model, bank_id, true, err) &&
           (unlink(path.text) == 0 || errno == ENOENT ||
            error_errno(err, errno, "cannot remove %s", path.text));
}

/* The slices of the expert that come before this one in the file. */
static uint64_t slices_before(const struct bank_file *file, size_t expert, size_t slice)
{
    return file->slices[expert] & (((uint64_t)1 << slice) - 1);
}

static size_t record_index(const struct bank_file *file, size_t expert, size_t slice)
{
    return file->first_records[expert] + slices_count(slices_before(file, expert, slice));
}

static uint64_t record_offset(const struct bank_file *file, size_t expert, size_t slice)
{
    return file->offsets[expert] +
           slice_records_bytes(file->bank, slices_before(file, expert, slice));
}

uint64_t bank_file_checksum(const struct bank_file *file, size_t expert, size_t slice)
{
    return file->checksums[record_index(file, expert, slice)];
}

bool bank_file_check(const struct bank_file *file, size_t expert, size_t slice,
                     const uint8_t *record, struct error *err)
{
    uint64_t hash = slice_record_hash(record, slice_record_bytes(file->bank, slice));
    if (slice_checksum(hash, file->bank_id, expert, slice) ==
        bank_file_checksum(file, expert, slice))
        return true;
    return error_set(err, ERROR_IO,
                     "%s is damaged: slice %zu of expert %zu fails its checksum; `shimmer verify "
                     "--repair` writes it again",
                     file->path.text, slice, expert);
}

bool bank_file_read(const struct bank_file *file, size_t expert, size_t slice, uint8_t *record,
                    struct error *err)
{
    uint64_t offset = record_offset(file, expert, slice);
    size_t size = slice_record_bytes(file->bank, slice);
    bool ok = file_read_at(file->fd, file->path.text, offset, record, size, err);
    /* Read once, and a later check must see the drive rather than the page cache. */
    posix_fadvise(file->fd, (off_t)offset, (off_t)size, POSIX_FADV_DONTNEED);
    return ok && bank_file_check(file, expert, slice, record, err);
}

static bool sync_file(struct bank_file *file, struct error *err)
{
    if (fdatasync(file->fd) != 0)
        return error_errno(err, errno, "cannot write %s", file->path.text);
    posix_fadvise(file->fd, 0, 0, POSIX_FADV_DONTNEED);
    file->unsynced_bytes = 0;
    return true;
}

bool bank_file_write(struct bank_file *file, size_t expert, size_t slice, const uint8_t *record,
                     uint64_t checksum, struct error *err)
{
    const char *path = file->path.text;
    size_t index = record_index(file, expert, slice), size = slice_record_bytes(file->bank, slice);
    uint64_t offset = record_offset(file, expert, slice);
    if (record) {
        if (!file_write_at(file->fd, path, offset, record, size, err))
            return false;
        sync_file_range(file->fd, (off_t)offset, (off_t)size, SYNC_FILE_RANGE_WRITE);
        file->unsynced_bytes += size;
    }
    if (!file_write_at(file->fd, path, checksums_offset(file) + index * sizeof checksum, &checksum,
                       sizeof checksum, err))
        return false;
    file->checksums[index] = checksum;
    return file->unsynced_bytes < SYNC_BYTES || sync_file(file, err);
}

bool bank_file_commit(struct bank_file *file, const struct stored_model *model, struct error *err)
{
    for (size_t i = 0; i < file->first_records[file->bank->n_experts]; i++)
        if (file->checksums[i] == 0)
            return error_set(err, ERROR_INVALID, "%s lacks slices; run `shimmer spread` again",
                             file->path.text);
    const struct bank_header header = header_of(file, false);
    struct path path;
    if (!name_file(&path, model, file->bank_id, false, err) ||
        !file_write_at(file->fd, file->path.text, 0, &header, sizeof header, err) ||
        !sync_file(file, err))
        return false;
    if (rename(file->path.text, path.text) != 0)
        return error_errno(err, errno, "cannot write %s", path.text);
    return folder_sync(model->folder.text, err);
}
