/* Sizes and durations as people type and read them. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct short_text {
    char text[32];
};

/* Reads "0", "512M", "1.5G", "8GiB" (powers of 1024) or "8GB" (powers of 1000), in any case. */
bool size_parse(const char *text, uint64_t *bytes);
/* "2.67 GB", in powers of 1000 as drives and model cards count. Use as size_text(n).text. */
struct short_text size_text(uint64_t bytes);
/* "12 ms", "4.2 s", "3 min 20 s", "2 h 05 min". */
struct short_text duration_text(double seconds);
