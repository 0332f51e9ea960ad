#include "worker/catalog.h"

#include "worker/hot_set.h"

#include <inttypes.h>

/* A checkpoint's folder is never written to, so its hot set lives in the home folder. */
static void recall_hot_set(struct catalog *catalog, struct shelf *shelf, const Wire__Open *request)
{
    struct path home, folder;
    struct error ignored;
    if (shelf->hot_path.text[0] || loader_cache(catalog->prefetch->loader)->budget_bytes == 0)
        return;
    if (path_home(&home, &ignored) && path_format(&folder, &ignored, "%s/hot", home.text) &&
        folder_create(folder.text, &ignored) &&
        path_format(&shelf->hot_path, &ignored, "%s/%016" PRIx64 "-%u-of-%u", folder.text,
                    shelf->fingerprint, request->seat + 1, request->seat_count))
        prefetch_remember(catalog->prefetch, shelf);
}

struct shelf *catalog_open(struct catalog *catalog, const Wire__Open *request, struct error *err)
{
    struct shelf *shelf = catalog->shelves;
    if (shelf->fingerprint != request->fingerprint) {
        error_set(err, ERROR_NOT_FOUND,
                  "it holds %s (fingerprint %016" PRIx64 "), not %.300s (fingerprint %016" PRIx64
                  "); give it the same model and revision",
                  shelf->name, shelf->fingerprint, request->name, request->fingerprint);
        return NULL;
    }
    recall_hot_set(catalog, shelf, request);
    return shelf;
}

struct shelf *catalog_find(struct catalog *catalog, uint64_t handle, struct error *err)
{
    for (struct shelf *shelf = catalog->shelves; shelf; shelf = shelf->next)
        if (shelf->handle == handle)
            return shelf;
    error_set(err, ERROR_NOT_FOUND, "it no longer holds this model");
    return NULL;
}

void catalog_save_hot_sets(const struct catalog *catalog)
{
    for (const struct shelf *shelf = catalog->shelves; shelf; shelf = shelf->next)
        hot_set_save(shelf, loader_cache(catalog->prefetch->loader));
}

void catalog_clear(struct catalog *catalog)
{
    prefetch_clear(catalog->prefetch);
    while (catalog->shelves) {
        struct shelf *shelf = catalog->shelves;
        catalog->shelves = shelf->next;
        loader_forget(catalog->prefetch->loader, shelf);
        shelf_close(shelf);
    }
}
