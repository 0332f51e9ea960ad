/* The codebooks of the IQ types, expanded to a byte for each coordinate. They are filled before
 * main starts, and only read from then on. */
#pragma once

#include <stdint.h>

struct codebooks {
    uint64_t iq1[2048]; /* 0, 8 and 16 stand for -1, 0 and 1 */
    uint64_t iq2_xxs[256], iq2_xs[512], iq2_s[1024];
    uint32_t iq3_xxs[256], iq3_s[512];
    /* A byte of ones for each bit that is set. In `even_signs` an eighth bit is implied, which
     * makes the number of them even. */
    uint64_t signs[256], even_signs[128];
};

extern struct codebooks codebooks;
