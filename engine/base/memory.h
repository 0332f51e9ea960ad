/* How much memory there is, and large allocations. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* What this process can still take without paging or being killed: the least of the machine's
 * available memory and the headroom of each cgroup above it. */
uint64_t memory_available(void);
/* The part of `available` to plan on. The rest is left to the kernel and to other programs, since
 * a cache that makes the machine page is far slower than none. */
uint64_t memory_usable(uint64_t available);

/* Zeroed, page-aligned memory that takes no room until it is touched. NULL if there is none.
 * Children do not inherit it, so it is safe as the target of a direct read. */
void *pages_new(size_t size);
/* For memory that will be filled whole: huge pages make it faster to stream through. */
void pages_prefer_huge(void *pages, size_t size);
/* Gives the room back; the pages are zeros again. */
void pages_discard(void *pages, size_t size);
void pages_free(void *pages, size_t size);
