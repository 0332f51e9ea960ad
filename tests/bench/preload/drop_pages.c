/* Preloaded into a llama-bench that links libllama dynamically: before each call of llama_process
 * it drops some ranges of the model from memory, and afterwards prints the seconds that the call
 * took.
 *
 * DROP_FILE is the model's real path, and DROP_RANGES a list of OFFSET SIZE in whole pages. */
#include <dlfcn.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

static double now_s(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

/* Where offset 0 of the file is, or would be, in its mapping. */
static uintptr_t find_mapping(const char *path)
{
    FILE *maps = fopen("/proc/self/maps", "re");
    uintptr_t base = 0;
    for (char line[8192]; maps && !base && fgets(line, sizeof line, maps);)
        if (strstr(line, path))
            base =
                strtoull(line, NULL, 16) - strtoull(strchr(strchr(line, ' ') + 1, ' '), NULL, 16);
    if (maps)
        fclose(maps);
    return base;
}

static void drop(const char *path, char *ranges)
{
    uintptr_t base = path && ranges ? find_mapping(path) : 0;
    int file = base ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    if (file < 0) {
        fprintf(stderr, "DROP_FILE is not mapped\n");
        _exit(1);
    }
    while (*ranges) {
        size_t offset = strtoull(ranges, &ranges, 10), size = strtoull(ranges, &ranges, 10);
        madvise((void *)(base + offset), size, MADV_DONTNEED); // NOLINT(performance-no-int-to-ptr)
        posix_fadvise(file, (off_t)offset, (off_t)size, POSIX_FADV_DONTNEED);
    }
    close(file);
}

int32_t llama_process(void *context, int kind, void *batch);

int32_t llama_process(void *context, int kind, void *batch)
{
    int32_t (*process)(void *, int, void *) = dlsym(RTLD_NEXT, "llama_process");
    drop(getenv("DROP_FILE"), getenv("DROP_RANGES"));
    double started = now_s();
    int32_t result = process(context, kind, batch);
    printf("decoded in %f\n", now_s() - started);
    return result;
}
