#include "coordinator/hub/download.h"

#include "coordinator/hub/cache.h"
#include "coordinator/hub/checksum.h"
#include "coordinator/hub/selection.h"
#include "engine/base/common.h"
#include "engine/base/lock.h"
#include "engine/base/log.h"
#include "engine/base/progress.h"
#include "engine/base/units.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

struct download {
    struct http *http;
    const struct hub_name *name;
    const struct hub_listing *listing;
    const char *folder;
    struct progress progress;
};

/* One file on its way. */
struct part {
    const struct hub_file *file;
    struct path path, final_path;
    int fd;
    uint64_t size;    /* so far */
    uint64_t counted; /* how much of it the progress includes */
    struct hub_checksum *checksum;
    struct progress *progress;
};

static bool part_init(struct part *part, struct download *download, const struct hub_file *file,
                      struct error *err)
{
    *part = (struct part){.file = file, .fd = -1, .progress = &download->progress};
    return path_format(&part->final_path, err, "%s/%s", download->folder, file->name) &&
           path_format(&part->path, err, "%s.part", part->final_path.text);
}

static bool part_is_done(const struct part *part)
{
    return hub_file_is_at(part->file, part->final_path.text);
}

/* The bytes that an earlier run left. */
static uint64_t part_resumable_bytes(const struct part *part)
{
    struct stat status;
    bool fits = stat(part->path.text, &status) == 0 && (uint64_t)status.st_size <= part->file->size;
    return fits ? (uint64_t)status.st_size : 0;
}

static void part_count(struct part *part)
{
    if (part->size > part->counted) {
        progress_advance(part->progress, part->size - part->counted);
        part->counted = part->size;
    }
}

static bool part_append(void *context, const void *bytes, size_t size, struct error *err)
{
    struct part *part = context;
    if (!file_write_at(part->fd, part->path.text, part->size, bytes, size, err))
        return false;
    hub_checksum_add(part->checksum, bytes, size);
    part->size += size;
    part_count(part);
    return true;
}

/* Cuts the part to `size` bytes, and starts its checksum from those. */
static bool part_keep(struct part *part, uint64_t size, struct error *err)
{
    if (ftruncate(part->fd, (off_t)size) != 0)
        return error_errno(err, errno, "cannot write %s", part->path.text);
    hub_checksum_free(part->checksum);
    if (!(part->checksum = hub_checksum_new(part->file, err)))
        return false;
    char block[64 * KIB];
    for (part->size = 0; part->size < size;) {
        size_t step = min_size(sizeof block, size - part->size);
        if (!file_read_at(part->fd, part->path.text, part->size, block, step, err))
            return false;
        hub_checksum_add(part->checksum, block, step);
        part->size += step;
    }
    return true;
}

static bool fetch_rest(const struct download *download, struct part *part, struct error *err)
{
    struct buffer url = {0}, redirect = {0};
    hub_append_file_url(&url, download->http, download->name, download->listing, part->file);
    const struct http_range range = {
        .url = buffer_text(&url),
        .redirect = &redirect,
        .file_size = part->file->size,
        .offset = part->size,
        .size = part->file->size - part->size,
        .max_skip_bytes = UINT64_MAX,
        .sink = part_append,
        .context = part,
    };
    bool ok = buffer_check(&url, "a URL", err) && http_get_range(download->http, &range, err);
    buffer_free(&url);
    buffer_free(&redirect);
    return ok;
}

static bool fill_part(const struct download *download, struct part *part, struct error *err)
{
    uint64_t resumed = part_resumable_bytes(part);
    if (!part_keep(part, resumed, err) || !fetch_rest(download, part, err))
        return false;
    if (hub_checksum_verify(part->checksum, err))
        return true;
    if (resumed > 0) {
        /* A power cut can leave a file longer than what reached the drive. */
        log_warning("%s was damaged; downloading it from its start", part->path.text);
        if (!part_keep(part, 0, err) || !fetch_rest(download, part, err))
            return false;
        if (hub_checksum_verify(part->checksum, err))
            return true;
    }
    /* Emptied, not removed: another process may be waiting for this very file. */
    struct error secondary;
    part_keep(part, 0, &secondary);
    return false;
}

/* A GGUF file may lie in a folder of its own. */
static struct path parent_of(struct path path)
{
    *strrchr(path.text, '/') = '\0';
    return path;
}

static bool publish_part(const struct part *part, struct error *err)
{
    if (fsync(part->fd) != 0 || rename(part->path.text, part->final_path.text) != 0)
        return error_errno(err, errno, "cannot write %s", part->final_path.text);
    return folder_sync(parent_of(part->final_path).text, err);
}

static bool download_file(const struct download *download, struct part *part, struct error *err)
{
    part->counted = part_resumable_bytes(part);
    part->fd = file_open_locked(part->path.text, err);
    if (part->fd < 0)
        return false;
    bool ok = true;
    if (part_is_done(part)) /* Another process had its turn first. */
        unlink(part->path.text);
    else
        ok = fill_part(download, part, err) && publish_part(part, err);
    hub_checksum_free(part->checksum);
    close(part->fd);
    return ok || error_context(err, "%s", part->file->name);
}

static bool link_from_cache(const struct download *download, const struct part *part)
{
    struct path cached;
    if (!hub_cache_find(download->name, download->listing->commit, part->file, &cached))
        return false;
    unlink(part->final_path.text); /* A link into a cache that has since moved, say. */
    return symlink(cached.text, part->final_path.text) == 0 || part_is_done(part);
}

struct tally {
    size_t n_files;
    uint64_t total_bytes, resumed_bytes;
};

/* Links what the cache has, and counts the rest. */
static bool survey(struct download *download, struct tally *missing, struct error *err)
{
    for (size_t i = 0; i < download->listing->n_files; i++) {
        const struct hub_file *file = &download->listing->files[i];
        struct part part;
        if (!part_init(&part, download, file, err))
            return false;
        if (!file->is_wanted || part_is_done(&part))
            continue;
        if (!folder_create(parent_of(part.final_path).text, err))
            return false;
        if (link_from_cache(download, &part))
            continue;
        missing->n_files++;
        missing->total_bytes += file->size;
        missing->resumed_bytes += part_resumable_bytes(&part);
    }
    return true;
}

static bool check_room(const char *folder, uint64_t needed_bytes, struct error *err)
{
    uint64_t free_bytes;
    if (!folder_free_bytes(folder, &free_bytes, err))
        return false;
    return needed_bytes <= free_bytes ||
           error_set(err, ERROR_NO_SPACE,
                     "the download needs %s, but %s has %s free; make room, or set SHIMMER_HOME to "
                     "a folder on a larger drive",
                     size_text(needed_bytes).text, folder, size_text(free_bytes).text);
}

bool hub_download(struct http **http, const struct hub_name *name,
                  const struct hub_listing *listing, const char *folder, struct error *err)
{
    struct download download = {.name = name, .listing = listing, .folder = folder};
    struct tally missing = {0};
    if (!folder_create(folder, err) || !survey(&download, &missing, err))
        return false;
    if (missing.n_files == 0)
        return true;
    if ((!*http && !(*http = http_new(err))) ||
        !check_room(folder, missing.total_bytes - missing.resumed_bytes, err))
        return false;
    download.http = *http;

    log_info("%s %zu file%s of %s (%s)", missing.resumed_bytes ? "resuming" : "downloading",
             missing.n_files, missing.n_files == 1 ? "" : "s", name->text,
             size_text(missing.total_bytes).text);
    progress_start(&download.progress, "download", missing.total_bytes, missing.resumed_bytes);
    bool ok = true;
    for (size_t i = 0; ok && i < listing->n_files; i++) {
        struct part part;
        ok = part_init(&part, &download, &listing->files[i], err);
        if (ok && part.file->is_wanted && !part_is_done(&part))
            ok = download_file(&download, &part, err);
    }
    if (ok) /* Other processes may have fetched some of it. */
        download.progress.done_bytes = missing.total_bytes;
    progress_finish(&download.progress);
    return ok;
}

void hub_carry_over(const struct hub_listing *old, const char *old_folder,
                    const struct hub_listing *listing, const char *folder)
{
    struct error ignored;
    if (!folder_create(folder, &ignored))
        return;
    for (size_t i = 0; i < listing->n_files; i++) {
        const struct hub_file *file = &listing->files[i], *was = hub_listing_find(old, file->name);
        struct path from, to;
        if (was && strcmp(was->hash, file->hash) == 0 &&
            path_format(&from, &ignored, "%s/%s", old_folder, file->name) &&
            path_format(&to, &ignored, "%s/%s", folder, file->name) && path_exists(from.text) &&
            folder_create(parent_of(to).text, &ignored) && link(from.text, to.text) == 0)
            log_debug("%s is unchanged", file->name);
    }
}
