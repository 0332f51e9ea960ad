#include "worker/prefetch.h"

#include "engine/base/log.h"
#include "worker/hot_set.h"

void prefetch_drop_hints(struct prefetch *prefetch)
{
    prefetch->n_hints = prefetch->next_hint = 0;
    loader_cancel(prefetch->loader, LOAD_HINT);
}

void prefetch_hint(struct prefetch *prefetch, const struct shelf *shelf, size_t bank,
                   const uint32_t *experts, size_t n_experts)
{
    prefetch_drop_hints(prefetch);
    for (size_t i = 0; i < n_experts; i++) {
        if (experts[i] >= shelf->banks[bank].n_experts)
            continue;
        struct piece *pieces = shelf_pieces(shelf, bank, experts[i]);
        for (size_t drive = 0; drive < shelf->n_drives; drive++)
            if (pieces[drive].slices && prefetch->n_hints < PREFETCH_MAX_HINTS)
                prefetch->hints[prefetch->n_hints++] = &pieces[drive];
    }
}

void prefetch_start_hints(struct prefetch *prefetch)
{
    for (; prefetch->next_hint < prefetch->n_hints; prefetch->next_hint++) {
        struct piece *piece = prefetch->hints[prefetch->next_hint];
        if (!piece->data && !piece->load && !loader_start(prefetch->loader, piece, LOAD_HINT))
            return;
    }
}

void prefetch_remember(struct prefetch *prefetch, struct shelf *shelf)
{
    hot_set_load(shelf, loader_cache(prefetch->loader), &prefetch->warm);
}

static void stop_warming(struct prefetch *prefetch)
{
    loader_cancel(prefetch->loader, LOAD_WARM);
    buffer_free(&prefetch->warm);
    prefetch->next_warm = 0;
}

bool prefetch_warm(struct prefetch *prefetch)
{
    struct loader *loader = prefetch->loader;
    if (prefetch->warm.size == 0)
        return false;
    size_t count = prefetch->warm.size / sizeof(struct piece *);
    struct piece **pieces = (struct piece **)prefetch->warm.data;
    while (prefetch->next_warm < count && pieces[prefetch->next_warm]->data)
        prefetch->next_warm++;
    struct piece *piece = prefetch->next_warm < count ? pieces[prefetch->next_warm] : NULL;
    if (!piece || !cache_has_room(loader_cache(loader), piece->entry.bytes)) {
        log_debug("the cache is warm");
        stop_warming(prefetch);
        return false;
    }
    loader_start(loader, piece, LOAD_WARM);
    loader_pump(loader);
    if (!loader_landed(piece))
        return false;
    struct error err;
    if (loader_accept(piece, prefetch->pool, &err)) {
        loader_release(loader, piece);
    } else {
        log_warning("%s", err.message);
        stop_warming(prefetch);
    }
    return true;
}

void prefetch_clear(struct prefetch *prefetch)
{
    prefetch_drop_hints(prefetch);
    stop_warming(prefetch);
}
