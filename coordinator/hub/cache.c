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

bool hub_cache_list(const struct hub_name *name, struct hub_listing *listing, struct path *folder)
{
    struct error why_not;
    if (!find_commit(name, listing, &why_not) || !hub_cache_snapshot(name, listing->commit, folder))
        return false;
    DIR *entries = opendir(folder->text);
    if (!entries)
        return false;
    bool ok = true;
    for (const struct dirent *entry; ok && (entry = readdir(entries));) {
        struct stat status;
        if (fstatat(dirfd(entries), entry->d_name, &status, 0) == 0 && S_ISREG(status.st_mode))
            ok = hub_listing_add(listing, entry->d_name, status.st_size, NULL, &why_not);
    }
    closedir(entries);
    return ok && hub_listing_finish(listing, &why_not);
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
