#include "engine/models/trunk_files.h"

#include "engine/base/file.h"
#include "engine/base/hash.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

struct trunk_file {
    struct drive_file drive;
    struct stat status; /* when it was opened */
    uint8_t *mapping;
    atomic_bool faulted;
};

struct trunk_files {
    const struct source *source;
    struct trunk_files *next;
    size_t count;
    struct trunk_file files[];
};

static struct trunk_files *guarded;
static struct sigaction earlier_action;

static void on_bus_error(int number, siginfo_t *info, void *context)
{
    (void)context;
    for (struct trunk_files *set = guarded; set; set = set->next) {
        for (struct trunk_file *file = set->files; file < set->files + set->count; file++) {
            size_t size = (size_t)file->status.st_size;
            if (!file->mapping || (uintptr_t)info->si_addr - (uintptr_t)file->mapping >= size)
                continue;
            file->faulted = true;
            if (mmap(file->mapping, size, PROT_READ,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE, -1, 0) != MAP_FAILED)
                return;
        }
    }
    sigaction(number, &earlier_action, NULL);
    raise(number);
}

struct trunk_files *trunk_files_new(const struct source *source, struct error *err)
{
    size_t count = source->n_files + 1;
    struct trunk_files *files = calloc(1, sizeof *files + count * sizeof *files->files);
    if (!files) {
        error_no_memory(err, "the trunk");
        return NULL;
    }
    files->source = source;
    files->count = count;
    files->next = guarded;
    if (!guarded)
        sigaction(SIGBUS, &(struct sigaction){.sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO},
                  &earlier_action);
    guarded = files;
    return files;
}

static void close_file(struct trunk_file *file)
{
    if (file->mapping)
        munmap(file->mapping, (size_t)file->status.st_size);
    file->mapping = NULL;
    drive_file_close(&file->drive);
}

void trunk_files_free(struct trunk_files *files)
{
    if (!files)
        return;
    struct trunk_files **link = &guarded;
    while (*link != files)
        link = &(*link)->next;
    *link = files->next;
    if (!guarded)
        sigaction(SIGBUS, &earlier_action, NULL);
    for (size_t i = 0; i < files->count; i++)
        close_file(&files->files[i]);
    free(files);
}

static bool open_file(struct trunk_file *file, const char *path, struct error *err)
{
    return drive_file_open(&file->drive, path, err) &&
           (fstat(file->drive.fd, &file->status) == 0 ||
            error_errno(err, errno, "cannot read %s", path));
}

bool trunk_files_open(struct trunk_files *files, uint32_t file, struct error *err)
{
    const struct source *source = files->source;
    struct path path;
    return files->files[file].drive.path ||
           (source_path(source, source->files[file].name, &path, err) &&
            open_file(&files->files[file], path.text, err));
}

bool trunk_files_open_extra(struct trunk_files *files, const char *path, struct error *err)
{
    return open_file(&files->files[files->count - 1], path, err);
}

void trunk_files_close_extra(struct trunk_files *files)
{
    close_file(&files->files[files->count - 1]);
}

uint64_t trunk_files_stamp(const struct trunk_files *files)
{
    uint64_t hash = 0;
    for (size_t i = 0; i + 1 < files->count; i++) {
        const struct stat *status = &files->files[i].status;
        const int64_t facts[] = {status->st_size, status->st_mtim.tv_sec, status->st_mtim.tv_nsec};
        if (files->files[i].drive.path)
            hash = hash_bytes(hash, facts, sizeof facts);
    }
    return hash;
}

static bool refuse_short(const struct trunk_file *file, struct error *err)
{
    return error_set(err, ERROR_INVALID,
                     "%s was cut short or became unreadable while in use; restore it and start "
                     "again",
                     file->drive.path);
}

const uint8_t *trunk_files_read(const struct trunk_files *files, struct extent extent, size_t size,
                                uint8_t *room, struct error *err)
{
    const struct trunk_file *file = &files->files[extent.file];
    size_t lead = extent.offset % DRIVE_ALIGNMENT, span = round_up(lead + size, DRIVE_ALIGNMENT);
    off_t start = (off_t)(extent.offset - lead);
    for (size_t done = 0; done < lead + size;) {
        ssize_t got = pread(file->drive.fd, room + done, span - done, start + (off_t)done);
        if (got < 0 && errno == EINTR)
            continue;
        if (got < 0) {
            error_errno(err, errno, "cannot read %s", file->drive.path);
            return NULL;
        }
        done += (size_t)got;
        /* A direct read ends off a boundary only at the end of the file. */
        if (done < lead + size && (got == 0 || (file->drive.direct && done % DRIVE_ALIGNMENT))) {
            refuse_short(file, err);
            return NULL;
        }
    }
    if (!file->drive.direct)
        posix_fadvise(file->drive.fd, start, (off_t)span, POSIX_FADV_DONTNEED);
    return room + lead;
}

const uint8_t *trunk_files_map(struct trunk_files *files, struct extent extent, size_t size,
                               bool by_row, struct error *err)
{
    struct trunk_file *file = &files->files[extent.file];
    if (extent.offset + size > (uint64_t)file->status.st_size) {
        refuse_short(file, err);
        return NULL;
    }
    if (!file->mapping) {
        void *bytes =
            mmap(NULL, (size_t)file->status.st_size, PROT_READ, MAP_SHARED, file->drive.fd, 0);
        if (bytes == MAP_FAILED) {
            error_errno(err, errno, "cannot map %s", file->drive.path);
            return NULL;
        }
        file->mapping = bytes;
    }
    size_t lead = extent.offset % (size_t)sysconf(_SC_PAGESIZE);
    if (by_row)
        madvise(file->mapping + extent.offset - lead, lead + size, MADV_RANDOM);
    return file->mapping + extent.offset;
}

bool trunk_files_check(const struct trunk_files *files, struct error *err)
{
    for (const struct trunk_file *file = files->files; file < files->files + files->count; file++) {
        /* The rest of a file's last page reads as zeros without a fault, hence the size. */
        struct stat now;
        if (file->mapping && (file->faulted || (fstat(file->drive.fd, &now) == 0 &&
                                                now.st_size < file->status.st_size)))
            return refuse_short(file, err);
    }
    return true;
}
