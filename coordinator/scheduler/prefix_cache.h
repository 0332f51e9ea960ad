/* Every conversation's state that a server holds: in use, idle in memory, or on disk. A request is
 * lent the state that covers the most of its prompt. One thread owns the cache. */
#pragma once

#include "coordinator/scheduler/prefix_files.h"
#include "coordinator/scheduler/runner.h"

struct prefix_cache;

/* The memory of slots that are not in use also holds idle states, unless `memory_bytes` is 0. */
struct prefix_cache *prefix_cache_open(const struct runner *runner, size_t n_slots,
                                       int64_t memory_bytes, int64_t disk_bytes, struct error *err);
/* Saves what is unsaved. Nothing may be on loan. */
void prefix_cache_close(struct prefix_cache *cache);
bool prefix_cache_is_on(const struct prefix_cache *cache);

/* The positions that two lists of ids begin with in common. */
size_t shared_positions(const int32_t *a, size_t a_count, const int32_t *b, size_t b_count);
/* Where a prompt's snapshot belongs. */
size_t settled_positions(const struct tokens *prompt);

/* The positions of the prompt that a loan would now hold. `*n_shared` is how many some state has in
 * common with it, which with fixed regions may be more. */
size_t prefix_cache_peek(const struct prefix_cache *cache, const struct tokens *prompt,
                         size_t *n_shared);
/* A sequence that holds the start of the prompt, and never its last token. */
struct sequence *prefix_cache_borrow(struct prefix_cache *cache, const struct tokens *prompt,
                                     struct error *err);
void prefix_cache_give_back(struct prefix_cache *cache, struct sequence *sequence);
/* Keeps a copy of a sequence that is on loan, as it now is, for the prompts that part there. */
void prefix_cache_keep_copy(struct prefix_cache *cache, const struct sequence *sequence);

/* Saves an idle state that is not on disk yet, if there is one. */
void prefix_cache_save_one(struct prefix_cache *cache);
uint64_t prefix_cache_memory_bytes(const struct prefix_cache *cache);
uint64_t prefix_cache_disk_bytes(const struct prefix_cache *cache);
