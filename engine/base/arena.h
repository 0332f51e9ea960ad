/* Allocations that are freed together. Start from {0}. A failure sets `failed` and stays set, so
 * that a run of allocations needs one check. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct arena {
    struct arena_block *blocks;
    size_t total_bytes;
    bool failed;
};

/* Zeroed and 64-byte aligned, or NULL. A large one takes no room until it is touched. */
void *arena_alloc(struct arena *arena, size_t count, size_t size);
char *arena_copy_text(struct arena *arena, const char *text);
void arena_free(struct arena *arena);
