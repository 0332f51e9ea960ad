/* Ends a text at the first of some strings, holding back whatever may be the start of one. The
 * result is the same wherever the text is cut. Set `stops` and `count`, and zero the rest. */
#pragma once

#include "engine/base/buffer.h"

#define MAX_STOP_TEXTS 64
#define MAX_STOP_TEXT_BYTES 1024

/* Valid UTF-8, and not empty. */
struct stop_text {
    const char *text;
    size_t size;
};

struct stop_filter {
    const struct stop_text *stops;
    size_t count;
    char held[MAX_STOP_TEXT_BYTES];
    size_t n_held;
};

/* Appends to `out` what can be no part of a stop. Returns the stop that is complete first (the
 * longest, if several are), and then drops the rest of the text; or NULL. */
const struct stop_text *stop_filter_push(struct stop_filter *filter, const char *text, size_t size,
                                         struct buffer *out);
/* Appends what is held back. */
void stop_filter_flush(struct stop_filter *filter, struct buffer *out);
