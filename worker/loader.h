/* Brings pieces into memory and keeps the hot ones there. Its memory is the cache's budget and a
 * fixed staging area. The server's thread owns it, and no call but loader_forget and loader_free
 * waits for a drive. */
#pragma once

#include "worker/shelf.h"

/* Enough to keep a drive busy while the pieces that have landed are computed. Two pieces are
 * allowed whatever their size. */
#define LOADER_STAGING_BYTES (48 * MIB)

/* In falling priority. All but the first read in small steps, and only from an idle drive. */
enum load_purpose {
    LOAD_DEMAND,
    LOAD_HINT,
    LOAD_WARM,
    LOAD_PURPOSE_COUNT,
};

struct loader_counters {
    uint64_t bytes_read;
    double busy_s; /* with a read in flight */
};

struct loader;

struct loader *loader_new(size_t cache_bytes, struct error *err);
void loader_free(struct loader *loader);
struct cache *loader_cache(struct loader *loader);
const char *loader_method(const struct loader *loader);
/* Readable when loader_pump has something to do. */
int loader_ready_fd(const struct loader *loader);
struct loader_counters loader_counters(const struct loader *loader);

/* Begins to load a piece that is not cached, or changes the purpose of its load. False if the
 * staging area is full. */
bool loader_start(struct loader *loader, struct piece *piece, enum load_purpose purpose);
/* Collects the reads that have ended, and issues more. */
void loader_pump(struct loader *loader);
/* Whether the piece's load has ended, well or badly. */
bool loader_landed(const struct piece *piece);
/* Sets the data of a piece that has landed, unless its read or its check failed. */
bool loader_accept(struct piece *piece, struct pool *pool, struct error *err);
/* Ends the use of an accepted piece: it enters the cache if it is hot enough. */
void loader_release(struct loader *loader, struct piece *piece);
/* Gives up every load that has this purpose. */
void loader_cancel(struct loader *loader, enum load_purpose purpose);
/* Lets go of a shelf's pieces so that it can be closed. Waits for its reads. */
void loader_forget(struct loader *loader, struct shelf *shelf);
