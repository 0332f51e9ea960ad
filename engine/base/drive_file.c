#include "engine/base/drive_file.h"

#include "engine/base/file.h"

#include <fcntl.h>
#include <stdalign.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Some filesystems accept the flag and then refuse the reads, so only a read proves anything. */
static int open_direct(const char *path)
{
    alignas(DRIVE_ALIGNMENT) char block[DRIVE_ALIGNMENT];
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_DIRECT);
    if (fd >= 0 && pread(fd, block, sizeof block, 0) < 0) {
        close(fd);
        return -1;
    }
    return fd;
}

bool drive_file_open(struct drive_file *file, const char *path, struct error *err)
{
    uint64_t size;
    int fd = file_open(path, &size, err);
    if (fd < 0)
        return false;
    int direct_fd = open_direct(path);
    if (direct_fd >= 0) {
        close(fd);
        fd = direct_fd;
    } else {
        posix_fadvise(fd, 0, 0, POSIX_FADV_RANDOM);
    }
    *file = (struct drive_file){.path = strdup(path), .fd = fd, .direct = direct_fd >= 0};
    if (!file->path)
        close(fd);
    return file->path || error_no_memory(err, path);
}

void drive_file_close(struct drive_file *file)
{
    if (file->path)
        close(file->fd);
    free(file->path);
    *file = (struct drive_file){0};
}
