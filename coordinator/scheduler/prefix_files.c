#include "coordinator/scheduler/prefix_files.h"

#include "coordinator/scheduler/state_file.h"
#include "engine/base/file.h"
#include "engine/base/hash.h"
#include "engine/base/log.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define SUFFIX ".state"
#define ID_DIGITS 16
#define MAX_FILES 1024
#define MOST_DEFAULT_BYTES (16 * GIB)
#define DEFAULT_SHARE 10 /* of the room on the drive */

struct saved {
    struct prefix prefix; /* owns its ids */
    uint64_t id, checksum, bytes;
    double used_s; /* since the epoch */
    bool is_present;
};

struct prefix_files {
    const struct model *model;
    uint64_t key, limit_bytes, bytes;
    struct path folder;
    bool has_warned, has_listed;
    size_t count;
    struct saved items[MAX_FILES + 1];
};

struct prefix prefix_of(const struct sequence *sequence)
{
    struct prefix prefix = {sequence->tokens.ids, sequence->tokens.count, sequence->first_wanted};
    for (size_t i = 0; i < sequence->n_snapshots; i++)
        prefix.snapshots[i] = sequence->snapshots[i].count;
    return prefix;
}

static struct path path_of(const struct prefix_files *files, uint64_t id)
{
    struct path path = {0};
    struct error ignored;
    path_format(&path, &ignored, "%s/%016" PRIx64 SUFFIX, files->folder.text, id);
    return path;
}

/* Fails at once if another server is using the file. */
static int open_locked(const struct path *path, int flags, struct error *err)
{
    int fd = open(path->text, O_RDWR | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK | flags, 0600);
    if (fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) == 0)
        return fd;
    error_errno(err, errno, "cannot open %s", path->text);
    if (fd >= 0)
        close(fd);
    return -1;
}

static void unlist(struct prefix_files *files, struct saved *item)
{
    files->bytes -= item->bytes;
    free((void *)item->prefix.ids);
    *item = files->items[--files->count];
}

static struct saved *find(struct prefix_files *files, uint64_t id)
{
    for (size_t i = 0; i < files->count; i++)
        if (files->items[i].id == id)
            return &files->items[i];
    return NULL;
}

static void make_room(struct prefix_files *files, uint64_t bytes)
{
    while (files->count > 0 &&
           (files->count >= MAX_FILES || files->bytes + bytes > files->limit_bytes)) {
        struct saved *oldest = files->items;
        for (struct saved *item = oldest; item < files->items + files->count; item++)
            oldest = item->used_s < oldest->used_s ? item : oldest;
        unlink(path_of(files, oldest->id).text);
        unlist(files, oldest);
    }
}

static double modified_s(const struct stat *status)
{
    return (double)status->st_mtim.tv_sec + (double)status->st_mtim.tv_nsec * 1e-9;
}

/* A file of another model or of a later release is listed only for its size. */
static bool list(struct prefix_files *files, uint64_t id, int fd, struct error *err)
{
    const struct path path = path_of(files, id);
    struct stat status;
    struct state_header header;
    if (fstat(fd, &status) != 0)
        return error_errno(err, errno, "cannot read %s", path.text);
    struct saved item = {
        .id = id,
        .bytes = (uint64_t)status.st_blocks * 512,
        .used_s = modified_s(&status),
        .is_present = true,
    };
    bool readable = state_file_read_header(fd, path.text, &header, err);
    if (!readable && err->kind != ERROR_UNSUPPORTED)
        return false;
    if (readable && header.key == files->key) {
        int32_t *ids = malloc(header.count * sizeof *ids);
        if (!ids || !state_file_read_ids(fd, path.text, &header, ids, err)) {
            free(ids);
            return ids ? false : error_no_memory(err, "the prefix cache");
        }
        item.checksum = header.checksum;
        item.prefix = (struct prefix){
            ids, header.count, header.first_wanted, {header.snapshots[0], header.snapshots[1]}};
    }
    files->items[files->count++] = item;
    files->bytes += item.bytes;
    return true;
}

static void discard(const struct path *path, const struct error *why)
{
    log_warning("%s; dropping it from the prefix cache", why->message);
    unlink(path->text);
}

static void review_file(struct prefix_files *files, uint64_t id)
{
    const struct path path = path_of(files, id);
    struct saved *item = find(files, id);
    struct stat status;
    /* An empty one may be another server's, which is about to lock it. */
    if (lstat(path.text, &status) != 0 || (status.st_size == 0 && files->has_listed))
        return;
    if (item)
        item->is_present = true;
    if (item && item->used_s == modified_s(&status))
        return;
    struct error why;
    int fd = open_locked(&path, 0, &why);
    if (fd < 0)
        return;
    if (item)
        unlist(files, item);
    make_room(files, 0);
    if (!list(files, id, fd, &why))
        discard(&path, &why);
    close(fd);
}

/* Brings the list up to date with what other servers, or the user, did to the folder. */
static bool list_all(struct prefix_files *files, struct error *err)
{
    DIR *folder = opendir(files->folder.text);
    if (!folder)
        return error_errno(err, errno, "cannot read %s", files->folder.text);
    for (size_t i = 0; i < files->count; i++)
        files->items[i].is_present = false;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        char *end;
        uint64_t id = strtoull(entry->d_name, &end, 16);
        if (end == entry->d_name + ID_DIGITS && strcmp(end, SUFFIX) == 0)
            review_file(files, id);
    }
    closedir(folder);
    for (size_t i = files->count; i-- > 0;)
        if (!files->items[i].is_present)
            unlist(files, &files->items[i]);
    files->has_listed = true;
    return true;
}

static bool make_private_folder(struct path *folder, struct error *err)
{
    struct path home;
    if (!path_home(&home, err) || !folder_create(home.text, err) ||
        !path_format(folder, err, "%s/prefixes", home.text))
        return false;
    return ((mkdir(folder->text, 0700) == 0 || errno == EEXIST) &&
            chmod(folder->text, 0700) == 0) ||
           error_errno(err, errno, "cannot make the private folder %s", folder->text);
}

struct prefix_files *prefix_files_open(const struct model *model, uint64_t key, int64_t limit_bytes,
                                       struct error *err)
{
    struct prefix_files *files = calloc(1, sizeof *files);
    if (!files) {
        error_no_memory(err, "the prefix cache");
        return NULL;
    }
    files->model = model;
    files->key = key;
    files->limit_bytes = UINT64_MAX;
    uint64_t free_bytes;
    if (!make_private_folder(&files->folder, err) || !list_all(files, err) ||
        !folder_free_bytes(files->folder.text, &free_bytes, err)) {
        prefix_files_close(files);
        return NULL;
    }
    files->limit_bytes = limit_bytes >= 0 ? (uint64_t)limit_bytes
                                          : min_size((free_bytes + files->bytes) / DEFAULT_SHARE,
                                                     MOST_DEFAULT_BYTES);
    make_room(files, 0);
    return files;
}

void prefix_files_close(struct prefix_files *files)
{
    while (files && files->count > 0)
        unlist(files, files->items);
    free(files);
}

uint64_t prefix_files_bytes(const struct prefix_files *files)
{
    return files->bytes;
}

size_t prefix_files_count(const struct prefix_files *files)
{
    return files->count;
}

const struct prefix *prefix_files_at(const struct prefix_files *files, size_t index)
{
    return &files->items[index].prefix;
}

/* Opens a file only if no other server has changed it. */
static int open_unchanged(const struct path *path, uint64_t checksum, struct state_header *header)
{
    struct error ignored;
    int fd = open_locked(path, 0, &ignored);
    if (fd >= 0 && !(state_file_read_header(fd, path->text, header, &ignored) &&
                     header->checksum == checksum)) {
        close(fd);
        return -1;
    }
    return fd;
}

bool prefix_files_load(struct prefix_files *files, size_t index, struct sequence *sequence,
                       struct prefix_origin *origin)
{
    struct saved *item = &files->items[index];
    const struct path path = path_of(files, item->id);
    struct state_header header;
    struct error why;
    int fd = open_unchanged(&path, item->checksum, &header);
    *origin = (struct prefix_origin){item->id, item->checksum, item->prefix.count};
    unlist(files, item);
    if (fd < 0)
        return false;
    futimens(fd, NULL);
    bool ok = header.count <= sequence->capacity &&
              state_file_read(fd, path.text, &header, sequence, &why) &&
              list(files, origin->id, fd, &why);
    if (!ok && header.count <= sequence->capacity)
        discard(&path, &why);
    close(fd);
    return ok;
}

void prefix_files_save(struct prefix_files *files, const struct sequence *sequence,
                       struct prefix_origin *origin)
{
    /* With a block for the header, and the ids. */
    uint64_t bytes = sequence_bytes(files->model, sequence->tokens.count) + 8 * KIB +
                     sequence->tokens.count * sizeof(int32_t);
    if (bytes > files->limit_bytes)
        return;
    struct state_header header;
    struct error why;
    /* The user may have deleted the folder. If it cannot be had, the file will say why. */
    struct path path;
    if (make_private_folder(&path, &why))
        list_all(files, &why);
    path = path_of(files, origin->id);
    int fd = origin->id ? open_unchanged(&path, origin->checksum, &header) : -1;
    struct saved *before = fd >= 0 ? find(files, origin->id) : NULL;
    if (before)
        unlist(files, before);
    if (fd >= 0 && (header.capacity != sequence->capacity || header.count > sequence->tokens.count))
        origin->n_same = 0;
    if (fd < 0) {
        *origin = (struct prefix_origin){.id = random_id() | 1};
        path = path_of(files, origin->id);
        fd = open_locked(&path, O_CREAT | O_EXCL, &why);
    }
    make_room(files, bytes);
    bool ok =
        fd >= 0 &&
        (origin->n_same > 0 || ftruncate(fd, 0) == 0 ||
         error_errno(&why, errno, "cannot write %s", path.text)) &&
        state_file_write(fd, path.text, files->key, sequence, origin->n_same, &header, &why) &&
        list(files, origin->id, fd, &why);
    if (fd >= 0)
        close(fd);
    if (ok) {
        *origin = (struct prefix_origin){origin->id, header.checksum, header.count};
    } else {
        unlink(path.text);
        log_line(files->has_warned ? LOG_DEBUG : LOG_WARNING,
                 "%s; conversations will not outlast a restart until that is mended", why.message);
    }
    files->has_warned = !ok;
}
