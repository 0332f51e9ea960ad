#include "engine/base/hash.h"

#include <sys/random.h>
#include <time.h>
#include <unistd.h>
#include <xxhash.h>
/* Where the library has it, this header swaps in versions that use the CPU's widest vectors. */
#if defined(__x86_64__) && __has_include(<xxh_x86dispatch.h>)
#include <xxh_x86dispatch.h>
#endif

uint64_t hash_bytes(uint64_t seed, const void *bytes, size_t size)
{
    return XXH3_64bits_withSeed(bytes, size, seed);
}

uint64_t random_id(void)
{
    /* The clock and the process id serve alone if the kernel has no randomness to give. */
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    uint64_t parts[] = {0, (uint64_t)now.tv_sec, (uint64_t)now.tv_nsec, (uint64_t)getpid()};
    ssize_t got = getrandom(parts, sizeof parts[0], GRND_NONBLOCK);
    return hash_bytes((uint64_t)got, parts, sizeof parts);
}
