#include "engine/formats/source.h"

#include "engine/base/arena.h"
#include "engine/base/file.h"
#include "engine/base/units.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

struct folder_source {
    struct source source;
    struct buffer files;
    struct arena arena;
    const struct source_file *open_file; /* the last one read, which `fd` is open on */
    struct path path;
    int fd;
};

static void folder_close(struct source *source)
{
    struct folder_source *folder = (struct folder_source *)source;
    if (folder->open_file)
        close(folder->fd);
    buffer_free(&folder->files);
    arena_free(&folder->arena);
    free(folder);
}

static bool switch_file(struct folder_source *folder, const struct source_file *file,
                        struct error *err)
{
    if (folder->open_file == file)
        return true;
    if (folder->open_file)
        close(folder->fd);
    folder->open_file = NULL;
    uint64_t size;
    if (!path_format(&folder->path, err, "%s/%s", folder->source.location, file->name))
        return false;
    folder->fd = file_open(folder->path.text, &size, err);
    if (folder->fd < 0)
        return false;
    folder->open_file = file;
    /* Callers ask for all that they want at once; reading ahead would fetch other tensors. */
    posix_fadvise(folder->fd, 0, 0, POSIX_FADV_RANDOM);
    return true;
}

static bool folder_read(struct source *source, const struct source_file *file, uint64_t offset,
                        void *bytes, size_t size, struct error *err)
{
    struct folder_source *folder = (struct folder_source *)source;
    return switch_file(folder, file, err) &&
           file_read_at(folder->fd, folder->path.text, offset, bytes, size, err);
}

static bool folder_is_hole(struct source *source, const struct source_file *file, uint64_t offset,
                           uint64_t size)
{
    struct folder_source *folder = (struct folder_source *)source;
    struct error ignored;
    return switch_file(folder, file, &ignored) && file_is_hole(folder->fd, offset, size);
}

bool source_is_hole(struct source *source, size_t file, uint64_t offset, uint64_t size)
{
    return source->is_hole && source->is_hole(source, &source->files[file], offset, size);
}

int source_compare_files(const void *a, const void *b)
{
    return strcmp(((const struct source_file *)a)->name, ((const struct source_file *)b)->name);
}

/* `prefix` leads from the source's folder to the one that is listed. */
static bool list_files(struct folder_source *folder, const char *location, const char *prefix,
                       bool (*is_wanted)(const char *name), struct error *err)
{
    struct path path, name;
    if (!path_format(&path, err, "%s%s%s", location, *prefix ? "/" : "", prefix))
        return false;
    struct dirent **entries;
    int count = scandir(path.text, &entries, NULL, NULL);
    if (count < 0)
        return error_errno(err, errno, "cannot list the folder %s", path.text);
    for (int i = 0; i < count; i++) {
        struct stat status;
        if ((!is_wanted || is_wanted(entries[i]->d_name)) &&
            path_format(&name, err, "%s%s", prefix, entries[i]->d_name) &&
            path_format(&path, err, "%s/%s", location, name.text) &&
            stat(path.text, &status) == 0 && S_ISREG(status.st_mode)) {
            const struct source_file file = {arena_copy_text(&folder->arena, name.text),
                                             (uint64_t)status.st_size};
            buffer_append(&folder->files, &file, sizeof file);
        }
        free(entries[i]);
    }
    free(entries);
    return true;
}

static bool list_folders(struct folder_source *folder, const char *location,
                         bool (*is_wanted_above)(const char *name), struct error *err)
{
    if (!list_files(folder, location, "", NULL, err))
        return false;
    struct error ignored;
    if (is_wanted_above)
        list_files(folder, location, "../", is_wanted_above, &ignored);
    struct source *source = &folder->source;
    source->location = arena_copy_text(&folder->arena, location);
    if (folder->arena.failed || folder->files.failed)
        return error_no_memory(err, "a folder's listing");
    source->files = (const struct source_file *)folder->files.data;
    source->n_files = folder->files.size / sizeof *source->files;
    if (source->n_files > 0)
        qsort(folder->files.data, source->n_files, sizeof *source->files, source_compare_files);
    return true;
}

struct source *source_open_folder_and_above(const char *location,
                                            bool (*is_wanted)(const char *name), struct error *err)
{
    struct folder_source *folder = calloc(1, sizeof *folder);
    if (!folder) {
        error_no_memory(err, "a folder's listing");
        return NULL;
    }
    folder->source = (struct source){
        .is_folder = true, .read = folder_read, .is_hole = folder_is_hole, .close = folder_close};
    if (!list_folders(folder, location, is_wanted, err)) {
        folder_close(&folder->source);
        return NULL;
    }
    return &folder->source;
}

struct source *source_open_folder(const char *location, struct error *err)
{
    return source_open_folder_and_above(location, NULL, err);
}

void source_close(struct source *source)
{
    if (source)
        source->close(source);
}

bool source_path(const struct source *source, const char *name, struct path *path,
                 struct error *err)
{
    return path_format(path, err, "%s/%s", source->parent ? source->parent : source->location,
                       name);
}

static int compare_name(const void *name, const void *file)
{
    return strcmp(name, ((const struct source_file *)file)->name);
}

const struct source_file *source_find(const struct source *source, const char *name)
{
    if (source->n_files == 0)
        return NULL;
    return bsearch(name, source->files, source->n_files, sizeof *source->files, compare_name);
}

bool source_load(struct source *source, const char *name, size_t limit, struct buffer *out,
                 struct error *err)
{
    const struct source_file *file = source_find(source, name);
    if (!file)
        return error_set(err, ERROR_NOT_FOUND, "%s/%s is missing", source->location, name);
    if (file->is_made)
        return source->make(source, file, out, err);
    if (file->size > limit)
        return error_set(err, ERROR_INVALID, "%s/%s is larger than the limit of %s",
                         source->location, name, size_text(limit).text);
    void *bytes = buffer_extend(out, file->size);
    if (!bytes)
        return error_no_memory(err, name);
    return file->size == 0 || source->read(source, file, 0, bytes, file->size, err);
}

bool source_save(struct source *source, const char *name, size_t limit, const char *folder,
                 struct error *err)
{
    struct buffer content = {0};
    struct path path;
    bool ok = path_format(&path, err, "%s/%s", folder, name) &&
              source_load(source, name, limit, &content, err) &&
              file_replace(path.text, content.data, content.size, err);
    buffer_free(&content);
    return ok;
}
