#include "engine/base/memory.h"

#include "engine/base/cgroup.h"
#include "engine/base/common.h"

#include <sys/mman.h>
#include <unistd.h>

static const struct {
    const char *limit, *usage, *active_file, *inactive_file;
} cgroup_files[] = {
    {"memory.max", "memory.current", "active_file", "inactive_file"},
    {"memory.high", "memory.current", "active_file", "inactive_file"},
    {"memory.limit_in_bytes", "memory.usage_in_bytes", "total_active_file", "total_inactive_file"},
};

static uint64_t read_or_zero(const char *folder, const char *file, const char *key)
{
    uint64_t values[2];
    return cgroup_read(folder, file, key, values) ? values[0] : 0;
}

static void lower_to_headroom(const char *folder, void *context)
{
    uint64_t *available = context;
    for (size_t i = 0; i < COUNT_OF(cgroup_files); i++) {
        uint64_t limit[2];
        if (!cgroup_read(folder, cgroup_files[i].limit, NULL, limit))
            continue;
        /* The page cache counts as used, but gives way when memory is wanted. */
        uint64_t used = read_or_zero(folder, cgroup_files[i].usage, NULL);
        used -= min_size(used, read_or_zero(folder, "memory.stat", cgroup_files[i].active_file));
        used -= min_size(used, read_or_zero(folder, "memory.stat", cgroup_files[i].inactive_file));
        *available = min_size(*available, limit[0] - min_size(limit[0], used));
    }
}

uint64_t memory_available(void)
{
    uint64_t available = read_or_zero("/proc", "meminfo", "MemAvailable:") * KIB;
    if (available == 0)
        available = (uint64_t)sysconf(_SC_AVPHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    cgroup_visit("memory", lower_to_headroom, &available);
    return available;
}

uint64_t memory_usable(uint64_t available)
{
    return available - min_size(available / 8, 4 * GIB);
}

void *pages_new(size_t size)
{
    size = max_size(size, 1);
    void *pages = mmap(NULL, size, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (pages == MAP_FAILED)
        return NULL;
    madvise(pages, size, MADV_DONTFORK);
    return pages;
}

void pages_prefer_huge(void *pages, size_t size)
{
    madvise(pages, size, MADV_HUGEPAGE);
}

void pages_discard(void *pages, size_t size)
{
    madvise(pages, size, MADV_DONTNEED);
}

void pages_free(void *pages, size_t size)
{
    if (pages)
        munmap(pages, max_size(size, 1));
}
