#include "worker/cache.h"

#include <math.h>

/* Within two points of the best hit rate on recorded routing, for caches of 3% to 50% of the
 * experts; tests/bench/cache_traces.py repeats the measurement. */
#define HALF_LIFE_TOKENS 16.0

/* Heat is log2(faded uses) + clock, with the clock in half-lives. Time then passes without any
 * entry being visited, and their order stays as it is. The clock starts high, so that a heat of 0
 * is as good as no use. */
#define CLOCK_START 1024.0

void cache_init(struct cache *cache, size_t budget_bytes)
{
    cache->budget_bytes = budget_bytes;
    cache->used_bytes = cache->count = 0;
    cache->clock = CLOCK_START;
}

void cache_advance(struct cache *cache, double n_tokens)
{
    cache->clock += n_tokens / HALF_LIFE_TOKENS;
}

double cache_uses(const struct cache *cache, const struct cache_entry *entry)
{
    return exp2(entry->heat - cache->clock);
}

static void put(struct cache *cache, struct cache_entry *entry, size_t slot)
{
    cache->heap[slot] = entry;
    entry->slot = slot;
}

/* Moves an entry from `slot` to where its heat belongs. */
static void settle(struct cache *cache, struct cache_entry *entry, size_t slot)
{
    for (; slot > 1 && entry->heat < cache->heap[slot / 2]->heat; slot /= 2)
        put(cache, cache->heap[slot / 2], slot);
    for (size_t child = 2 * slot; child <= cache->count; slot = child, child *= 2) {
        child += child < cache->count && cache->heap[child + 1]->heat < cache->heap[child]->heat;
        if (cache->heap[child]->heat >= entry->heat)
            break;
        put(cache, cache->heap[child], slot);
    }
    put(cache, entry, slot);
}

void cache_touch(struct cache *cache, struct cache_entry *entry, double n_uses)
{
    entry->heat = log2(cache_uses(cache, entry) + n_uses) + cache->clock;
    if (entry->slot)
        settle(cache, entry, entry->slot);
}

bool cache_has_room(const struct cache *cache, size_t bytes)
{
    return cache->count < CACHE_MAX_ENTRIES && bytes <= cache->budget_bytes - cache->used_bytes;
}

struct cache_entry *cache_victim(const struct cache *cache, const struct cache_entry *entry)
{
    if (cache_has_room(cache, entry->bytes) || entry->bytes > cache->budget_bytes)
        return NULL;
    return cache->heap[1]->heat < entry->heat ? cache->heap[1] : NULL;
}

void cache_insert(struct cache *cache, struct cache_entry *entry)
{
    cache->used_bytes += entry->bytes;
    settle(cache, entry, ++cache->count);
}

void cache_remove(struct cache *cache, struct cache_entry *entry)
{
    struct cache_entry *last = cache->heap[cache->count--];
    if (last != entry)
        settle(cache, last, entry->slot);
    cache->used_bytes -= entry->bytes;
    entry->slot = 0;
}
