#include "proto/sums.h"

#include "engine/base/common.h"

#include <string.h>

#define GROUP 32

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

bool sums_add_packed(const uint8_t **packed, const uint8_t *end, int64_t *sums, size_t count)
{
    uint64_t words[GROUP + 1] = {0};
    for (size_t first = 0; first < count; first += GROUP) {
        if (*packed == end)
            return false;
        size_t width = *(*packed)++, size = GROUP * width / 8;
        if (width > 64 || size > (size_t)(end - *packed))
            return false;
        memcpy(words, *packed, size);
        *packed += size;
        uint64_t mask = width == 64 ? UINT64_MAX : ((uint64_t)1 << width) - 1;
        for (size_t i = 0, bit = 0; i < min_size(GROUP, count - first); i++, bit += width) {
            uint64_t code =
                (words[bit / 64] >> bit % 64 | words[bit / 64 + 1] << 1 << (63 - bit % 64)) & mask;
            /* Unsigned, so that nonsense from a peer wraps instead of being undefined. */
            sums[first + i] = (int64_t)((uint64_t)sums[first + i] + (code >> 1 ^ -(code & 1)));
        }
    }
    return true;
}
