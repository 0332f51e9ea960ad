#include "engine/base/lock.h"

#include "engine/base/log.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

int file_open_locked(const char *path, struct error *err)
{
    int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666);
    if (fd < 0) {
        error_errno(err, errno, "cannot write %s", path);
        return -1;
    }
    if (flock(fd, LOCK_EX | LOCK_NB) == 0)
        return fd;
    if (errno == EWOULDBLOCK)
        log_info("waiting for another process that is writing %s", path);
    while (flock(fd, LOCK_EX) != 0)
        if (errno != EINTR) {
            error_errno(err, errno, "cannot lock %s", path);
            close(fd);
            return -1;
        }
    return fd;
}
