#include "engine/base/file.h"

#include "engine/base/common.h"
#include "engine/base/units.h"
#include "engine/base/utf8.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <iconv.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

bool path_format(struct path *path, struct error *err, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    int size = vsnprintf(path->text, sizeof path->text, format, args);
    va_end(args);
    if (size < 0 || (size_t)size >= sizeof path->text)
        return error_set(err, ERROR_INVALID, "the path %.80s... is longer than %d bytes",
                         path->text, PATH_MAX - 1);
    return true;
}

bool path_home(struct path *path, struct error *err)
{
    static const struct {
        const char *variable, *suffix;
    } choices[] = {
        {"SHIMMER_HOME", ""}, {"XDG_DATA_HOME", "/shimmer"}, {"HOME", "/.local/share/shimmer"}};
    for (size_t i = 0; i < COUNT_OF(choices); i++) {
        const char *value = getenv(choices[i].variable);
        if (value && *value)
            return path_format(path, err, "%s%s", value, choices[i].suffix);
    }
    return error_set(err, ERROR_INVALID, "HOME is not set; set SHIMMER_HOME to a folder to use");
}

bool path_exists(const char *path)
{
    return access(path, F_OK) == 0;
}

bool path_is_folder(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

bool folder_create(const char *path, struct error *err)
{
    struct path partial;
    if (!path_format(&partial, err, "%s/", path))
        return false;
    for (char *slash = strchr(partial.text + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        int code = mkdir(partial.text, 0777) == 0 ? 0 : errno;
        if (code != 0 && !path_is_folder(partial.text))
            return error_errno(err, code, "cannot create the folder %s", partial.text);
        *slash = '/';
    }
    return true;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

bool folder_remove(const char *path, struct error *err)
{
    if (nftw(path, remove_entry, 16, FTW_DEPTH | FTW_PHYS) != 0 && errno != ENOENT)
        return error_errno(err, errno, "cannot remove %s", path);
    return true;
}

bool folder_sync(const char *path, struct error *err)
{
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    /* Some network filesystems cannot sync a folder, and say so with EINVAL. */
    bool ok = (fd >= 0 && (fsync(fd) == 0 || errno == EINVAL)) ||
              error_errno(err, errno, "cannot sync %s", path);
    if (fd >= 0)
        close(fd);
    return ok;
}

bool folder_free_bytes(const char *path, uint64_t *free_bytes, struct error *err)
{
    struct statvfs status;
    if (statvfs(path, &status) != 0)
        return error_errno(err, errno, "cannot find the free space in %s", path);
    *free_bytes = (uint64_t)status.f_bavail * status.f_frsize;
    return true;
}

int file_open(const char *path, uint64_t *size, struct error *err)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0) {
        error_errno(err, errno, "cannot open %s", path);
        return -1;
    }
    struct stat status;
    if (fstat(fd, &status) != 0 || !S_ISREG(status.st_mode) || fcntl(fd, F_SETFL, 0) != 0) {
        error_set(err, ERROR_INVALID, "%s is not a regular file", path);
        close(fd);
        return -1;
    }
    *size = (uint64_t)status.st_size;
    return fd;
}

bool file_read_at(int fd, const char *path, uint64_t offset, void *bytes, size_t size,
                  struct error *err)
{
    for (size_t done = 0; done < size;) {
        ssize_t got = pread(fd, (char *)bytes + done, size - done, (off_t)(offset + done));
        if (got == 0)
            return error_set(err, ERROR_INVALID, "%s ends early: it was cut short or changed",
                             path);
        if (got < 0 && errno != EINTR)
            return error_errno(err, errno, "cannot read %s", path);
        done += got > 0 ? (size_t)got : 0;
    }
    return true;
}

bool file_write_at(int fd, const char *path, uint64_t offset, const void *bytes, size_t size,
                   struct error *err)
{
    for (size_t done = 0; done < size;) {
        ssize_t put = pwrite(fd, (const char *)bytes + done, size - done, (off_t)(offset + done));
        if (put < 0 && errno != EINTR)
            return error_errno(err, errno, "cannot write %s", path);
        done += put > 0 ? (size_t)put : 0;
    }
    return true;
}

bool file_is_hole(int fd, uint64_t offset, uint64_t size)
{
    off_t data = lseek(fd, (off_t)offset, SEEK_DATA);
    /* ENXIO means that no data follows, which is also so past the end of a file that was cut. */
    if (data < 0 && errno == ENXIO)
        data = lseek(fd, 0, SEEK_END);
    return data >= 0 && (uint64_t)data >= offset + size;
}

static bool refuse_size(const char *name, size_t limit, struct error *err)
{
    return error_set(err, ERROR_INVALID, "%s is larger than the limit of %s", name,
                     size_text(limit).text);
}

bool file_read_stream(int fd, const char *name, size_t limit, struct buffer *out, struct error *err)
{
    char block[64 * KIB];
    for (size_t total = 0; total <= limit;) {
        ssize_t got = read(fd, block, sizeof block);
        if (got < 0 && errno == EINTR)
            continue;
        if (got < 0)
            return error_errno(err, errno, "cannot read %s", name);
        buffer_append(out, block, (size_t)got);
        if (got == 0)
            return buffer_check(out, name, err);
        total += (size_t)got;
    }
    return refuse_size(name, limit, err);
}

bool file_read(const char *path, size_t limit, struct buffer *out, struct error *err)
{
    uint64_t size;
    int fd = file_open(path, &size, err);
    if (fd < 0)
        return false;
    bool ok =
        size > limit ? refuse_size(path, limit, err) : file_read_stream(fd, path, limit, out, err);
    close(fd);
    return ok;
}

bool file_replace(const char *path, const void *bytes, size_t size, struct error *err)
{
    struct path draft;
    if (!path_format(&draft, err, "%s.%d.tmp", path, (int)gettid()))
        return false;
    int fd = open(draft.text, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    if (fd < 0)
        return error_errno(err, errno, "cannot write %s", path);
    bool ok = file_write_at(fd, path, 0, bytes, size, err);
    if (ok && (fsync(fd) != 0 || rename(draft.text, path) != 0))
        ok = error_errno(err, errno, "cannot write %s", path);
    close(fd);
    if (!ok)
        unlink(draft.text);
    return ok;
}

bool file_refuse_lfs_pointer(const void *bytes, size_t size, const char *name, struct error *err)
{
    static const char mark[] = "version https://git-lfs";
    if (size < sizeof mark - 1 || memcmp(bytes, mark, sizeof mark - 1) != 0)
        return true;
    return error_set(err, ERROR_INVALID,
                     "%s is a Git LFS pointer, not the file itself; run `git lfs pull` there",
                     name);
}

static bool convert_utf16(struct buffer *content, const char *name, struct error *err)
{
    struct buffer converted = {0};
    size_t in_left = content->size, out_left = content->size * 2;
    char *in = content->data, *out = buffer_extend(&converted, out_left);
    if (!out)
        return error_no_memory(err, name);
    iconv_t converter = iconv_open("UTF-8", "UTF-16");
    bool opened = (intptr_t)converter != -1;
    bool ok = opened && iconv(converter, &in, &in_left, &out, &out_left) != (size_t)-1;
    if (opened)
        iconv_close(converter);
    buffer_truncate(&converted, converted.size - out_left);
    buffer_free(content);
    *content = converted;
    return ok || error_set(err, ERROR_INVALID, "cannot read %s as UTF-16; save it as UTF-8", name);
}

bool file_decode_text(struct buffer *content, const char *name, struct error *err)
{
    const char *text = buffer_text(content);
    if (strncmp(text, "\xFF\xFE", 2) == 0 || strncmp(text, "\xFE\xFF", 2) == 0)
        return convert_utf16(content, name, err);
    if (strncmp(text, "\xEF\xBB\xBF", 3) == 0) {
        memmove(content->data, content->data + 3, content->size - 3);
        buffer_truncate(content, content->size - 3);
    }
    size_t valid = utf8_valid_prefix(text, content->size);
    if (valid < content->size)
        return error_set(err, ERROR_INVALID, "%s is not UTF-8 at byte %zu; save it as UTF-8", name,
                         valid);
    return file_refuse_lfs_pointer(text, content->size, name, err);
}
