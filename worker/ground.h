/* The memory of the cache and the staging area. Pieces lie side by side in large mappings, so that
 * huge pages back them whatever their size: with a mapping each, experts of a megabyte or two get
 * none, and address translation slows their products. One thread owns it. Start from {0}. */
#pragma once

#include "engine/base/buffer.h"

#include <stdint.h>

struct ground {
    struct buffer mappings, vacant; /* of struct plot; the vacant ones by address, never touching */
};

/* Page-aligned, and safe as the target of a direct read. NULL if there is no memory. */
uint8_t *ground_take(struct ground *ground, size_t size);
/* Returns the memory to the system. Accepts NULL. */
void ground_give_back(struct ground *ground, uint8_t *start, size_t size);
void ground_free(struct ground *ground);
