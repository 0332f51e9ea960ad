#include "engine/base/arena.h"

#include "engine/base/common.h"

#include <stdlib.h>
#include <string.h>

#define ALIGNMENT 64
#define TEXT_BLOCK_BYTES (64 * KIB)

/* An array has a block of its own, so that sanitizers see its end. Strings, which come by the
 * hundred thousand, share blocks. */
struct arena_block {
    struct arena_block *next;
    char *spare;
    size_t spare_bytes;
};

void *arena_alloc(struct arena *arena, size_t count, size_t size)
{
    size_t bytes;
    bool too_large = __builtin_mul_overflow(count, size, &bytes) || bytes > (size_t)1 << 39;
    struct arena_block *block = too_large ? NULL : calloc(1, sizeof *block + ALIGNMENT + bytes);
    if (!block) {
        arena->failed = true;
        return NULL;
    }
    block->next = arena->blocks;
    arena->blocks = block;
    arena->total_bytes += bytes;
    char *start = (char *)(block + 1);
    return start + (ALIGNMENT - (uintptr_t)start % ALIGNMENT);
}

char *arena_copy_text(struct arena *arena, const char *text)
{
    size_t size = strlen(text) + 1;
    if (!arena->blocks || arena->blocks->spare_bytes < size) {
        size_t block_bytes = max_size(size, TEXT_BLOCK_BYTES);
        char *spare = arena_alloc(arena, block_bytes, 1);
        if (!spare)
            return NULL;
        arena->blocks->spare = spare;
        arena->blocks->spare_bytes = block_bytes;
    }
    char *copy = memcpy(arena->blocks->spare, text, size);
    arena->blocks->spare += size;
    arena->blocks->spare_bytes -= size;
    return copy;
}

void arena_free(struct arena *arena)
{
    while (arena->blocks) {
        struct arena_block *next = arena->blocks->next;
        free(arena->blocks);
        arena->blocks = next;
    }
    *arena = (struct arena){0};
}
