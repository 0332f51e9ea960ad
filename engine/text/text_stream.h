/* Turns tokens' bytes into pieces of valid UTF-8, holding back a character until it is whole.
 * Start from {0}. */
#pragma once

#include "engine/base/buffer.h"

struct text_stream {
    char pending[4];
    size_t n_pending;
};

/* Appends what is complete to `out`. Bytes that can be part of no character become U+FFFD. */
void text_stream_push(struct text_stream *stream, const char *bytes, size_t size,
                      struct buffer *out);
/* Ends the text: a character that was cut becomes U+FFFD. */
void text_stream_finish(struct text_stream *stream, struct buffer *out);
