#include "coordinator/hub/cache.h"

#include "coordinator/hub/selection.h"
#include "coordinator/hub/settings.h"
#include "engine/base/common.h"

#include <dirent.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

/* A repository's folder has refs/REVISION, which holds a commit id; blobs/HASH; and
 * snapshots/COMMIT/NAME, which are links to blobs, or plain files where links cannot be made. */
static bool cache_path(const struct hub_name *name, const char *area, const char *entry,
                       struct path *path)
{
    struct path cache;
    struct error too_long;
    return hub_settings_cache(&cache) &&
           path_format(path, &too_long, "%s/models--%s--%s/%s/%s", cache.text, name->org,
                       name->repo, area, entry);
}

bool hub_cache_snapshot(const struct hub_name *name, const char *commit, struct path *folder)
{
    return cache_path(name, "snapshots", commit, folder) && path_is_folder(folder->text);
}

static bool find_commit(const struct hub_name *name, struct hub_listing *listing, struct error *err)
{
    if (hub_listing_set_commit(listing, name->revision, err))
        return true;
    struct path path;
    struct buffer ref = {0};
    bool ok =
        cache_path(name, "refs", name->revision, &path) && file_read(path.text, KIB, &ref, err);
    buffer_truncate(&ref, strcspn(buffer_text(&ref), "\r\n"));
    ok = ok && hub_listing_set_commit(listing, buffer_text(&ref), err);
    buffer_free(&ref);
    return ok;
}

/* `prefix` is empty at the top, and else a folder's name and a slash. Only one level is entered. */
static bool list_folder(const char *top, const char *prefix, struct hub_listing *listing,
                        struct error *err)
{
    struct path path;
    DIR *entries = path_format(&path, err, "%s/%s", top, prefix) ? opendir(path.text) : NULL;
    if (!entries)
        return false;
    bool ok = true;
    for (const struct dirent *entry; ok && (entry = readdir(entries));) {
        struct stat status;
        if (entry->d_name[0] == '.' || fstatat(dirfd(entries), entry->d_name, &status, 0) != 0)
            continue;
        if (S_ISREG(status.st_mode))
            ok = path_format(&path, err, "%s%s", prefix, entry->d_name) &&
                 hub_listing_add(listing, path.text, status.st_size, NULL, err);
        else if (S_ISDIR(status.st_mode) && !*prefix)
            ok = path_format(&path, err, "%s/", entry->d_name) &&
                 list_folder(top, path.text, listing, err);
    }
    closedir(entries);
    return ok;
}

bool hub_cache_list(const struct hub_name *name, struct hub_listing *listing, struct path *folder)
{
    struct error why_not;
    return find_commit(name, listing, &why_not) &&
           hub_cache_snapshot(name, listing->commit, folder) &&
           list_folder(folder->text, "", listing, &why_not) &&
           hub_listing_finish(listing, &why_not);
}

bool hub_cache_find(const struct hub_name *name, const char *commit, const struct hub_file *file,
                    struct path *path)
{
    struct path found, snapshot;
    struct error too_long;
    bool is_blob =
        cache_path(name, "blobs", file->hash, &found) && hub_file_is_at(file, found.text);
    if (!is_blob && !(hub_cache_snapshot(name, commit, &snapshot) &&
                      path_format(&found, &too_long, "%s/%s", snapshot.text, file->name) &&
                      hub_file_is_at(file, found.text)))
        return false;
    return realpath(found.text, path->text) != NULL;
}
