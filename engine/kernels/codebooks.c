#include "engine/kernels/codebooks.h"

#include "engine/base/common.h"
#include "engine/kernels/codebook_points.h"

struct codebooks codebooks;

static void expand(void *table, const uint16_t *points, size_t count, size_t n_dims,
                   const int8_t *levels)
{
    int8_t *out = table;
    size_t bits = 16 / n_dims;
    for (size_t i = 0; i < count * n_dims; i++)
        out[i] = levels[points[i / n_dims] >> (i % n_dims * bits) & ((1 << bits) - 1)];
}

#define EXPAND(name)                                                                               \
    expand(codebooks.name, name##_points, COUNT_OF(codebooks.name), sizeof codebooks.name[0],      \
           name##_levels)

__attribute__((constructor)) static void fill_codebooks(void)
{
    int8_t eighths[COUNT_OF(iq1_s_levels)];
    for (size_t i = 0; i < COUNT_OF(eighths); i++)
        eighths[i] = (int8_t)(8 * (iq1_s_levels[i] + 1));
    expand(codebooks.iq1, iq1_s_points, COUNT_OF(codebooks.iq1), 8, eighths);
    EXPAND(iq2_xxs);
    EXPAND(iq2_xs);
    EXPAND(iq2_s);
    EXPAND(iq3_xxs);
    EXPAND(iq3_s);
    for (unsigned bits = 0; bits < COUNT_OF(codebooks.signs); bits++)
        for (unsigned bit = 0; bit < 8; bit++)
            codebooks.signs[bits] |= (uint64_t)(bits >> bit & 1) * UINT8_MAX << 8 * bit;
    for (unsigned bits = 0; bits < COUNT_OF(codebooks.even_signs); bits++)
        codebooks.even_signs[bits] = codebooks.signs[bits | (unsigned)__builtin_parity(bits) << 7];
}
