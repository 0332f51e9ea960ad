/* Shows a folder as a drive of a given speed, so that one machine can stand in for several, each
 * with an SSD of its own. Reads queue behind each other and idle time earns no credit; the kernel's
 * cgroup throttle banks it, which hides an unbalanced cluster. Writes pass at full speed.
 *
 * Signals switch faults on and off: with SIGUSR1 every read fails, with SIGUSR2 every read hangs.
 * SIGTERM unmounts the drive and prints the bytes that were read. */
#define FUSE_USE_VERSION 31

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fuse.h>
#include <fuse_lowlevel.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/statvfs.h>
#include <time.h>
#include <unistd.h>

#define NS_PER_S 1000000000LL

typedef struct fuse_file_info open_file;

static int root;
static double ns_per_byte;
static long long busy_until_ns, bytes_read;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_int failing, hanging;

static const char *relative(const char *path)
{
    return path[1] ? path + 1 : ".";
}

static int result(long code)
{
    return code < 0 ? -errno : (int)code;
}

static void toggle_fault(int number)
{
    atomic_fetch_xor(number == SIGUSR1 ? &failing : &hanging, 1);
}

/* Books the drive for a read, and returns when that will end. */
static struct timespec book(size_t size)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    long long now_ns = now.tv_sec * NS_PER_S + now.tv_nsec;
    pthread_mutex_lock(&lock);
    long long end_ns = busy_until_ns > now_ns ? busy_until_ns : now_ns;
    end_ns += (long long)((double)size * ns_per_byte);
    busy_until_ns = end_ns;
    bytes_read += (long long)size;
    pthread_mutex_unlock(&lock);
    return (struct timespec){end_ns / NS_PER_S, end_ns % NS_PER_S};
}

static int on_read(const char *path, char *data, size_t size, off_t at, open_file *file)
{
    (void)path;
    while (hanging && !fuse_session_exited(fuse_get_session(fuse_get_context()->fuse)))
        usleep(10000);
    if (failing)
        return -EIO;
    struct timespec end = book(size);
    int count = result(pread((int)file->fh, data, size, at));
    while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &end, NULL) == EINTR)
        continue;
    return count;
}

static int on_create(const char *path, mode_t mode, open_file *file)
{
    int fd = openat(root, relative(path), file->flags & ~O_DIRECT, mode);
    file->fh = (uint64_t)fd;
    return fd < 0 ? -errno : 0;
}

static int on_open(const char *path, open_file *file)
{
    return on_create(path, 0, file);
}

static int on_readdir(const char *path, void *entries, fuse_fill_dir_t fill, off_t at,
                      open_file *file, enum fuse_readdir_flags flags)
{
    (void)at, (void)file, (void)flags;
    int fd = openat(root, relative(path), O_RDONLY | O_DIRECTORY);
    DIR *folder = fd < 0 ? NULL : fdopendir(fd);
    if (!folder)
        return -errno;
    for (struct dirent *entry; (entry = readdir(folder));)
        fill(entries, entry->d_name, NULL, 0, 0);
    return result(closedir(folder));
}

static void *on_init(struct fuse_conn_info *connection, struct fuse_config *config)
{
    connection->max_background = connection->congestion_threshold = 256;
    /* Otherwise a file that is replaced while open lingers under a hidden name. */
    config->hard_remove = 1;
    return NULL;
}

static int on_release(const char *path, open_file *file)
{
    (void)path;
    return result(close((int)file->fh));
}

static int on_fsync(const char *path, int data_only, open_file *file)
{
    (void)path, (void)data_only;
    return result(fsync((int)file->fh));
}

static int on_getattr(const char *path, struct stat *status, open_file *file)
{
    return result(file ? fstat((int)file->fh, status) : fstatat(root, relative(path), status, 0));
}

static int on_write(const char *path, const char *data, size_t size, off_t at, open_file *file)
{
    (void)path;
    return result(pwrite((int)file->fh, data, size, at));
}

static int on_truncate(const char *path, off_t size, open_file *file)
{
    (void)path;
    return file ? result(ftruncate((int)file->fh, size)) : -ENOSYS;
}

static int on_fallocate(const char *path, int mode, off_t at, off_t size, open_file *file)
{
    (void)path;
    return result(fallocate((int)file->fh, mode, at, size));
}

static int on_mkdir(const char *path, mode_t mode)
{
    return result(mkdirat(root, relative(path), mode));
}

static int on_rmdir(const char *path)
{
    return result(unlinkat(root, relative(path), AT_REMOVEDIR));
}

static int on_unlink(const char *path)
{
    return result(unlinkat(root, relative(path), 0));
}

static int on_rename(const char *from, const char *to, unsigned flags)
{
    return result(renameat2(root, relative(from), root, relative(to), flags));
}

static int on_chmod(const char *path, mode_t mode, open_file *file)
{
    return result(file ? fchmod((int)file->fh, mode) : fchmodat(root, relative(path), mode, 0));
}

static int on_statfs(const char *path, struct statvfs *status)
{
    (void)path;
    return result(fstatvfs(root, status));
}

static const struct fuse_operations operations = {
    .init = on_init,
    .getattr = on_getattr,
    .readdir = on_readdir,
    .open = on_open,
    .create = on_create,
    .read = on_read,
    .write = on_write,
    .release = on_release,
    .fsync = on_fsync,
    .truncate = on_truncate,
    .fallocate = on_fallocate,
    .mkdir = on_mkdir,
    .rmdir = on_rmdir,
    .unlink = on_unlink,
    .rename = on_rename,
    .chmod = on_chmod,
    .statfs = on_statfs,
};

int main(int argc, char **argv)
{
    double mb_per_s = argc == 4 ? strtod(argv[3], NULL) : 0;
    if (!(mb_per_s > 0)) {
        fputs("usage: slowdisk FOLDER MOUNTPOINT MB_PER_S\n", stderr);
        return 2;
    }
    root = open(argv[1], O_RDONLY | O_DIRECTORY);
    if (root < 0) {
        perror(argv[1]);
        return 1;
    }
    ns_per_byte = 1000 / mb_per_s;
    signal(SIGUSR1, toggle_fault);
    signal(SIGUSR2, toggle_fault);
    /* A waiting read holds a thread. libfuse has limited their number since 3.12. */
    char *arguments[] = {argv[0], "-f", argv[2], "-omax_threads=64,max_idle_threads=64"};
    int code = fuse_main(fuse_version() >= 312 ? 4 : 3, arguments, &operations, NULL);
    printf("%lld bytes read\n", bytes_read);
    return code;
}
