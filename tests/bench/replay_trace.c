/* Replays recorded routing through the worker's cache policy, for cache_traces.py.
 *
 *   replay_trace ENTRIES TOKENS_PER_LAYER < TRACE
 *
 * TRACE is uint32 values: for each layer of each token, a count and that many distinct experts.
 * The cache holds ENTRIES experts, and each layer lets TOKENS_PER_LAYER pass on its clock, so that
 * any half-life can be tried. Prints the number of hits. */
#include "worker/cache.h"

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#define MAX_EXPERTS (1 << 20)
#define MAX_LAYER_USES 1024

static struct cache cache;
static struct cache_entry entries[MAX_EXPERTS];

/* As a worker does: every use is counted, then the experts that were read are offered. */
static size_t serve_layer(const uint32_t *experts, size_t count)
{
    size_t n_hits = 0;
    struct cache_entry *missed[MAX_LAYER_USES], **end = missed;
    for (size_t i = 0; i < count; i++) {
        struct cache_entry *entry = &entries[experts[i] % MAX_EXPERTS];
        entry->bytes = 1;
        cache_touch(&cache, entry, 1);
        if (entry->slot)
            n_hits++;
        else
            *end++ = entry;
    }
    for (struct cache_entry **entry = missed; entry < end; entry++) {
        struct cache_entry *victim = cache_victim(&cache, *entry);
        if (victim)
            cache_remove(&cache, victim);
        if (cache_has_room(&cache, 1))
            cache_insert(&cache, *entry);
    }
    return n_hits;
}

int main(int argc, char **argv)
{
    if (argc != 3) {
        fputs("usage: replay_trace ENTRIES TOKENS_PER_LAYER < TRACE\n", stderr);
        return 2;
    }
    cache_init(&cache, strtoul(argv[1], NULL, 10));
    double tokens_per_layer = strtod(argv[2], NULL);
    size_t n_hits = 0;
    uint32_t count, experts[MAX_LAYER_USES];
    while (fread(&count, sizeof count, 1, stdin) == 1) {
        if (count > MAX_LAYER_USES || fread(experts, sizeof *experts, count, stdin) != count) {
            fputs("replay_trace: the trace is malformed\n", stderr);
            return 1;
        }
        cache_advance(&cache, tokens_per_layer);
        n_hits += serve_layer(experts, count);
    }
    printf("%zu\n", n_hits);
    return 0;
}
