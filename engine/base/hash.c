#include "engine/base/hash.h"

#include <xxhash.h>
/* Where the library has it, this header swaps in versions that use the CPU's widest vectors. */
#if defined(__x86_64__) && __has_include(<xxh_x86dispatch.h>)
#include <xxh_x86dispatch.h>
#endif

uint64_t hash_bytes(uint64_t seed, const void *bytes, size_t size)
{
    return XXH3_64bits_withSeed(bytes, size, seed);
}
