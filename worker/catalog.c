#include "worker/catalog.h"

#include "engine/base/log.h"
#include "worker/hot_set.h"
#include "worker/store/shelf_stored.h"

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

static struct shelf *refuse(const char *held, const Wire__Open *request, struct error *err)
{
    error_set(err, ERROR_NOT_FOUND, "it holds %.500s, not %.300s (fingerprint %016" PRIx64 "); %s",
              *held ? held : "no model", request->name, request->fingerprint,
              request->has_spread_id ? "run `shimmer spread` again, or list other workers"
                                     : "give it the same model and revision");
    return NULL;
}

static void name_model(struct buffer *names, const char *name, uint64_t fingerprint)
{
    buffer_printf(names, "%s%s (fingerprint %016" PRIx64 ")", names->size ? ", " : "", name,
                  fingerprint);
}

/* The id of the stored copy that the request means, or 0 and the names of what there is. */
static uint64_t search_stores(const struct store *store, const Wire__Open *request,
                              struct buffer *names)
{
    struct arena arena = {0};
    struct error err;
    uint64_t found = 0;
    for (size_t i = 0; i < store->n_drives; i++) {
        const Wire__Drive *drive = store_describe_drive(store, i, &arena, &err);
        if (!drive)
            log_warning("%s", err.message);
        for (size_t j = 0; drive && j < drive->n_holdings; j++) {
            const Wire__Holding *holding = drive->holdings[j];
            /* Of several copies, every worker must choose the same one. */
            if (holding->fingerprint == request->fingerprint &&
                (!request->has_spread_id || holding->spread_id == request->spread_id))
                found = max_size(found, holding->spread_id);
            if (i > 0)
                continue;
            name_model(names, holding->name, holding->fingerprint);
            if (holding->fingerprint == request->fingerprint)
                buffer_append_text(names, " from another `shimmer spread`");
        }
    }
    arena_free(&arena);
    return found;
}

struct shelf *catalog_open(struct catalog *catalog, const Wire__Open *request, struct error *err)
{
    struct buffer names = {0};
    struct shelf *shelf = catalog->shelves;
    if (catalog->store->n_drives > 0) {
        /* An open shelf needs no drive, which may be the reason that the coordinator asks. */
        while (shelf && !(request->has_spread_id && shelf->handle == request->spread_id &&
                          shelf->fingerprint == request->fingerprint))
            shelf = shelf->next;
        uint64_t spread_id = shelf ? shelf->handle : search_stores(catalog->store, request, &names);
        shelf = spread_id ? catalog_find(catalog, spread_id, err)
                          : refuse(buffer_text(&names), request, err);
    } else if (shelf->fingerprint == request->fingerprint) {
        recall_hot_set(catalog, shelf, request);
    } else {
        name_model(&names, shelf->name, shelf->fingerprint);
        shelf = refuse(buffer_text(&names), request, err);
    }
    buffer_free(&names);
    return shelf;
}

struct shelf *catalog_find(struct catalog *catalog, uint64_t handle, struct error *err)
{
    for (struct shelf *shelf = catalog->shelves; shelf; shelf = shelf->next)
        if (shelf->handle == handle)
            return shelf;
    struct shelf *shelf = shelf_open_stored(catalog->store, handle, err);
    if (!shelf)
        return NULL;
    log_info("serving %s, with %s reads through %s", shelf->name,
             shelf_is_direct(shelf) ? "direct" : "buffered",
             loader_method(catalog->prefetch->loader));
    shelf->next = catalog->shelves;
    catalog->shelves = shelf;
    prefetch_remember(catalog->prefetch, shelf);
    return shelf;
}

void catalog_close(struct catalog *catalog, uint64_t handle)
{
    struct shelf **link = &catalog->shelves;
    while (*link && (*link)->handle != handle)
        link = &(*link)->next;
    struct shelf *shelf = *link;
    if (!shelf)
        return;
    *link = shelf->next;
    prefetch_clear(catalog->prefetch);
    loader_forget(catalog->prefetch->loader, shelf);
    shelf_close(shelf);
}

void catalog_save_hot_sets(const struct catalog *catalog)
{
    for (const struct shelf *shelf = catalog->shelves; shelf; shelf = shelf->next)
        hot_set_save(shelf, loader_cache(catalog->prefetch->loader));
}

void catalog_clear(struct catalog *catalog)
{
    while (catalog->shelves)
        catalog_close(catalog, catalog->shelves->handle);
}
