/* Pixels in memory. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct picture {
    size_t width, height;
    uint8_t *rgb; /* [height][width][3], from malloc */
};
