#include "proto/sums.h"

#include "engine/base/common.h"

#include <string.h>

#define GROUP 32
#define MAX_PARTS 32
#define LEAST_PART_ROWS 8

size_t sums_packed_bound(size_t count)
{
    return divide_up(count, GROUP) * (1 + GROUP * sizeof(uint64_t));
}

size_t sums_pack(const int64_t *sums, size_t count, uint8_t *out)
{
    uint8_t *start = out;
    for (size_t first = 0; first < count; first += GROUP) {
        uint64_t codes[GROUP] = {0}, all_bits = 0;
        for (size_t i = 0; i < min_size(GROUP, count - first); i++) {
            codes[i] = (uint64_t)sums[first + i] << 1 ^ (uint64_t)(sums[first + i] >> 63);
            all_bits |= codes[i];
        }
        size_t width = all_bits ? 64 - (size_t)__builtin_clzll(all_bits) : 0;
        uint64_t words[GROUP + 1], word = 0;
        for (size_t i = 0, bit = 0; i < GROUP; i++, bit += width) {
            word |= codes[i] << bit % 64;
            words[bit / 64] = word;
            if (bit % 64 + width >= 64)
                word = codes[i] >> 1 >> (63 - bit % 64);
        }
        words[GROUP * width / 64] = word;
        *out++ = (uint8_t)width;
        out = mempcpy(out, words, GROUP * width / 8);
    }
    return (size_t)(out - start);
}

/* Adds `count` values that sums_add_rows has checked, and returns where they end. */
static const uint8_t *add_packed(const uint8_t *packed, int64_t *sums, size_t count)
{
    uint64_t words[GROUP + 1] = {0};
    for (size_t first = 0; first < count; first += GROUP) {
        size_t width = *packed++, size = GROUP * width / 8;
        memcpy(words, packed, size);
        packed += size;
        uint64_t mask = width == 64 ? UINT64_MAX : ((uint64_t)1 << width) - 1;
        for (size_t i = 0, bit = 0; i < min_size(GROUP, count - first); i++, bit += width) {
            uint64_t code =
                (words[bit / 64] >> bit % 64 | words[bit / 64 + 1] << 1 << (63 - bit % 64)) & mask;
            /* Unsigned, so that nonsense from a peer wraps instead of being undefined. */
            sums[first + i] = (int64_t)((uint64_t)sums[first + i] + (code >> 1 ^ -(code & 1)));
        }
    }
    return packed;
}

static size_t rows_per_part(size_t n_rows)
{
    return max_size(divide_up(n_rows, MAX_PARTS), LEAST_PART_ROWS);
}

struct packing {
    const int64_t *sums;
    size_t n_rows, width, part_rows;
    uint8_t *out;
    size_t part_room, sizes[MAX_PARTS];
};

static void pack_part(void *context, size_t part, size_t thread)
{
    (void)thread;
    struct packing *job = context;
    size_t end = min_size((part + 1) * job->part_rows, job->n_rows), size = 0;
    for (size_t row = part * job->part_rows; row < end; row++)
        size += sums_pack(job->sums + row * job->width, job->width,
                          job->out + part * job->part_room + size);
    job->sizes[part] = size;
}

size_t sums_pack_rows(struct pool *pool, const int64_t *sums, size_t n_rows, size_t width,
                      uint8_t *out)
{
    struct packing job = {sums, n_rows, width, rows_per_part(n_rows), out};
    job.part_room = job.part_rows * sums_packed_bound(width);
    size_t n_parts = divide_up(n_rows, job.part_rows), size = 0;
    pool_run(pool, n_parts, pack_part, &job);
    for (size_t part = 0; part < n_parts; size += job.sizes[part++])
        memmove(out + size, out + part * job.part_room, job.sizes[part]);
    return size;
}

struct adding {
    const uint32_t *rows;
    size_t n_rows, width, part_rows;
    int64_t *sums;
    const uint8_t *starts[MAX_PARTS];
};

static void add_part(void *context, size_t part, size_t thread)
{
    (void)thread;
    const struct adding *job = context;
    const uint8_t *packed = job->starts[part];
    for (size_t i = part * job->part_rows; i < min_size((part + 1) * job->part_rows, job->n_rows);
         i++)
        packed = add_packed(packed, job->sums + job->rows[i] * job->width, job->width);
}

bool sums_add_rows(struct pool *pool, const uint8_t *packed, size_t size, const uint32_t *rows,
                   size_t n_rows, size_t width, int64_t *sums)
{
    struct adding job = {rows, n_rows, width, rows_per_part(n_rows)};
    job.sums = sums;
    size_t at = 0;
    for (size_t row = 0; row < n_rows; row++) {
        if (row % job.part_rows == 0)
            job.starts[row / job.part_rows] = packed + at;
        for (size_t first = 0; first < width; first += GROUP) {
            if (at == size || packed[at] > 64 || (size_t)GROUP * packed[at] / 8 >= size - at)
                return false;
            at += 1 + (size_t)GROUP * packed[at] / 8;
        }
    }
    if (at == size)
        pool_run(pool, divide_up(n_rows, job.part_rows), add_part, &job);
    return at == size;
}
