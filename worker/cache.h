/* Which pieces of experts stay in RAM: those used most, with old uses fading. It counts the uses
 * of absent pieces too, so one pass over cold experts cannot flush the hot ones, as it does an
 * LRU cache. This is only the policy: the caller owns the entries and their memory. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Each entry is a mapping of its own, and Linux allows a process 65,530 by default. */
#define CACHE_MAX_ENTRIES 60000

/* Start from {.bytes = ...}. */
struct cache_entry {
    size_t bytes;
    double heat; /* 0 if never used; otherwise meaningful only to the cache */
    size_t slot; /* 0 unless resident */
};

struct cache {
    size_t budget_bytes, used_bytes;
    double clock;
    size_t count;
    struct cache_entry *heap[1 + CACHE_MAX_ENTRIES]; /* from 1, coldest first */
};

void cache_init(struct cache *cache, size_t budget_bytes);
/* Lets the time of this many tokens pass. */
void cache_advance(struct cache *cache, double n_tokens);
void cache_touch(struct cache *cache, struct cache_entry *entry, double n_uses);
/* The entry's uses, as faded by now. */
double cache_uses(const struct cache *cache, const struct cache_entry *entry);

bool cache_has_room(const struct cache *cache, size_t bytes);
/* The entry to remove to make room for `entry`; NULL if there is room, or if none is colder. */
struct cache_entry *cache_victim(const struct cache *cache, const struct cache_entry *entry);
/* There must be room. */
void cache_insert(struct cache *cache, struct cache_entry *entry);
void cache_remove(struct cache *cache, struct cache_entry *entry);
