#include "worker/loader.h"

#include "worker/ground.h"
#include "worker/reader.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>

#define MAX_LOADS 64
#define DEMAND_READ_BYTES (4 * MIB)
#define DEMAND_READS_PER_DRIVE 8
/* A read cannot be recalled, so this much of a wrong guess may delay the reads that matter. */
#define BACKGROUND_READ_BYTES (256 * KIB)
#define BACKGROUND_READS_PER_DRIVE 2

/* A slot of the staging area. It keeps its memory between loads. */
struct load {
    uint8_t *data;
    size_t capacity;
    bool active;
    struct piece *piece; /* NULL once cancelled, while its last reads end */
    enum load_purpose purpose;
    size_t drive, n_in_flight;
    struct span spans[PIECE_MAX_SPANS];
    size_t n_spans, next_span, next_at; /* what is still to be issued */
    int error;
    const char *error_path;
};

struct load_read {
    struct read read;
    struct load *load;
    const char *path;
};

struct loader {
    struct reader *reader;
    struct load loads[MAX_LOADS];
    size_t staging_bytes, active_bytes; /* of all slots, and of those in use */
    size_t n_active;
    struct load *order[MAX_LOADS]; /* the active ones, oldest first */
    struct load_read reads[READER_MAX_IN_FLIGHT];
    size_t n_in_flight, drive_in_flight[MAX_DRIVES];
    struct loader_counters counters;
    double busy_since;
    struct cache cache;
    struct ground ground;
};

struct loader *loader_new(size_t cache_bytes, struct error *err)
{
    struct loader *loader = calloc(1, sizeof *loader);
    if (!loader) {
        error_no_memory(err, "the cache");
        return NULL;
    }
    cache_init(&loader->cache, cache_bytes);
    loader->reader = reader_new(err);
    if (!loader->reader) {
        free(loader);
        return NULL;
    }
    return loader;
}

struct cache *loader_cache(struct loader *loader)
{
    return &loader->cache;
}

const char *loader_method(const struct loader *loader)
{
    return loader->reader->name;
}

int loader_ready_fd(const struct loader *loader)
{
    return loader->reader->ready_fd;
}

struct loader_counters loader_counters(const struct loader *loader)
{
    struct loader_counters counters = loader->counters;
    if (loader->n_in_flight > 0)
        counters.busy_s += clock_now_s() - loader->busy_since;
    return counters;
}

static void set_memory(struct loader *loader, struct load *load, uint8_t *data, size_t capacity)
{
    loader->staging_bytes -= load->capacity;
    load->data = data;
    load->capacity = data ? capacity : 0;
    loader->staging_bytes += load->capacity;
}

/* Fresh pages cost a fault each, so the slot whose memory is nearest in size is best. */
static struct load *take_slot(struct loader *loader, size_t bytes)
{
    struct load *best = NULL;
    size_t best_gap = SIZE_MAX;
    for (struct load *load = loader->loads; load < loader->loads + MAX_LOADS; load++) {
        size_t gap = max_size(load->capacity, bytes) - min_size(load->capacity, bytes);
        if (!load->active && gap < best_gap) {
            best = load;
            best_gap = gap;
        }
    }
    if (!best || best_gap == 0)
        return best;
    /* While there is room, a new slot is better than resizing one back and forth. */
    for (struct load *load = loader->loads; load < loader->loads + MAX_LOADS; load++)
        if (!load->active && !load->data && loader->staging_bytes + bytes <= LOADER_STAGING_BYTES)
            best = load;
    ground_give_back(&loader->ground, best->data, best->capacity);
    set_memory(loader, best, ground_take(&loader->ground, bytes), bytes);
    for (struct load *load = loader->loads; load < loader->loads + MAX_LOADS; load++) {
        if (load != best && !load->active && loader->staging_bytes > LOADER_STAGING_BYTES) {
            ground_give_back(&loader->ground, load->data, load->capacity);
            set_memory(loader, load, NULL, 0);
        }
    }
    return best;
}

bool loader_start(struct loader *loader, struct piece *piece, enum load_purpose purpose)
{
    if (piece->load) {
        piece->load->purpose = purpose;
        return true;
    }
    size_t bytes = piece->entry.bytes;
    if (loader->n_active >= 2 && loader->active_bytes + bytes > LOADER_STAGING_BYTES)
        return false;
    struct load *load = take_slot(loader, bytes);
    if (!load)
        return false;
    *load = (struct load){load->data, load->capacity, true, piece, purpose, piece->drive};
    load->n_spans = piece->shelf->kind->locate(piece, load->spans);
    if (!load->data) {
        load->error = ENOMEM;
        load->error_path = load->spans[0].file->path;
    }
    loader->active_bytes += load->capacity;
    loader->order[loader->n_active++] = load;
    piece->load = load;
    return true;
}

static void retire(struct loader *loader, struct load *load)
{
    size_t kept = 0;
    for (size_t i = 0; i < loader->n_active; i++)
        if (loader->order[i] != load)
            loader->order[kept++] = loader->order[i];
    loader->n_active = kept;
    loader->active_bytes -= load->capacity;
    load->active = false;
}

static bool has_more_to_issue(const struct load *load)
{
    return load->piece && !load->error && load->next_span < load->n_spans;
}

static void issue(struct loader *loader, struct load *load, size_t most_bytes)
{
    const struct span *span = &load->spans[load->next_span];
    size_t at = load->next_at, size = min_size(span->size - at, most_bytes);
    struct load_read *slot = loader->reads;
    while (slot->load)
        slot++;
    *slot = (struct load_read){
        .read = {span->file->fd, span->offset + at, load->data + span->at + at, size,
                 min_size(size, span->needed - at)},
        .load = load,
        .path = span->file->path,
    };
    load->next_at = (at + size) % span->size;
    load->next_span += load->next_at == 0;
    load->n_in_flight++;
    loader->drive_in_flight[load->drive]++;
    if (loader->n_in_flight++ == 0)
        loader->busy_since = clock_now_s();
    loader->reader->submit(loader->reader, &slot->read);
}

static void issue_all(struct loader *loader)
{
    _Static_assert(MAX_DRIVES * DEMAND_READS_PER_DRIVE <= READER_MAX_IN_FLIGHT, "reads have slots");
    for (enum load_purpose purpose = 0; purpose < LOAD_PURPOSE_COUNT; purpose++) {
        size_t depth = purpose == LOAD_DEMAND ? DEMAND_READS_PER_DRIVE : BACKGROUND_READS_PER_DRIVE;
        for (size_t i = 0; i < loader->n_active; i++) {
            struct load *load = loader->order[i];
            while (load->purpose == purpose && has_more_to_issue(load) &&
                   loader->drive_in_flight[load->drive] < depth)
                issue(loader, load,
                      purpose == LOAD_DEMAND ? DEMAND_READ_BYTES : BACKGROUND_READ_BYTES);
        }
    }
}

static void complete(struct loader *loader, struct load_read *slot)
{
    struct load *load = slot->load;
    slot->load = NULL;
    if (slot->read.error) {
        load->error = slot->read.error;
        load->error_path = slot->path;
    } else {
        loader->counters.bytes_read += slot->read.size;
    }
    loader->drive_in_flight[load->drive]--;
    if (--loader->n_in_flight == 0)
        loader->counters.busy_s += clock_now_s() - loader->busy_since;
    if (--load->n_in_flight == 0 && !load->piece)
        retire(loader, load);
}

void loader_pump(struct loader *loader)
{
    for (;;) {
        issue_all(loader);
        struct read *read = loader->reader->reap(loader->reader);
        if (!read)
            return;
        complete(loader, (struct load_read *)read);
    }
}

bool loader_landed(const struct piece *piece)
{
    return piece->load && piece->load->n_in_flight == 0 && !has_more_to_issue(piece->load);
}

bool loader_accept(struct piece *piece, struct pool *pool, struct error *err)
{
    const struct load *load = piece->load;
    if (!read_check(load->error, load->error_path, err))
        return false;
    piece->data = load->data;
    return !piece->shelf->kind->check || piece->shelf->kind->check(piece, pool, err);
}

static void detach(struct load *load)
{
    load->piece->load = NULL;
    load->piece->data = NULL;
    load->piece = NULL;
}

void loader_release(struct loader *loader, struct piece *piece)
{
    struct load *load = piece->load;
    uint8_t *data = load->data, *spare = NULL;
    size_t spare_bytes = 0;
    detach(load);
    retire(loader, load);
    for (struct cache_entry *entry; (entry = cache_victim(&loader->cache, &piece->entry));) {
        struct piece *victim = (struct piece *)entry;
        cache_remove(&loader->cache, entry);
        ground_give_back(&loader->ground, spare, spare_bytes);
        spare = victim->data;
        spare_bytes = entry->bytes;
        victim->data = NULL;
    }
    if (!cache_has_room(&loader->cache, piece->entry.bytes)) {
        ground_give_back(&loader->ground, spare, spare_bytes);
        return;
    }
    /* The piece keeps the slot's memory, and the slot gets the victim's. */
    cache_insert(&loader->cache, &piece->entry);
    piece->data = data;
    set_memory(loader, load, spare, spare_bytes);
}

static void cancel(struct loader *loader, struct load *load)
{
    detach(load);
    if (load->n_in_flight == 0)
        retire(loader, load);
}

void loader_cancel(struct loader *loader, enum load_purpose purpose)
{
    for (struct load *load = loader->loads; load < loader->loads + MAX_LOADS; load++)
        if (load->piece && load->purpose == purpose)
            cancel(loader, load);
}

static void await_cancelled(struct loader *loader)
{
    for (struct load *load = loader->loads; load < loader->loads + MAX_LOADS; load++) {
        while (load->active && !load->piece) {
            poll(&(struct pollfd){loader->reader->ready_fd, POLLIN}, 1, 10);
            loader_pump(loader);
        }
    }
}

void loader_forget(struct loader *loader, struct shelf *shelf)
{
    for (struct piece *piece = shelf->pieces; piece < shelf->pieces + shelf->n_pieces; piece++) {
        if (piece->load)
            cancel(loader, piece->load);
        if (piece->entry.slot) {
            cache_remove(&loader->cache, &piece->entry);
            ground_give_back(&loader->ground, piece->data, piece->entry.bytes);
            piece->data = NULL;
        }
    }
    await_cancelled(loader);
}

void loader_free(struct loader *loader)
{
    if (!loader)
        return;
    reader_free(loader->reader);
    ground_free(&loader->ground);
    free(loader);
}
