/* A growable run of bytes, which also serves as a string or an array. Start from {0}.
 *
 * Running out of memory sets `failed` and makes later appends do nothing, so a writer appends
 * freely and checks once, with buffer_check. */
#pragma once

#include "engine/base/error.h"

#include <stddef.h>

struct buffer {
    char *data; /* NULL until the first append; then always followed by a NUL */
    size_t size;
    size_t capacity;
    bool failed;
};

/* Grows the buffer by `size` unset bytes and returns them, or NULL if there is no memory. */
void *buffer_extend(struct buffer *buffer, size_t size);
void buffer_append(struct buffer *buffer, const void *bytes, size_t size);
void buffer_append_text(struct buffer *buffer, const char *text);
void buffer_printf(struct buffer *buffer, const char *format, ...) PRINTF_LIKE(2, 3);
/* Keeps the first `size` bytes, and the allocation. */
void buffer_truncate(struct buffer *buffer, size_t size);
/* The content as a C string; never NULL. */
const char *buffer_text(const struct buffer *buffer);
/* Fails if an append ran out of memory. `what` names the content in the error. */
bool buffer_check(const struct buffer *buffer, const char *what, struct error *err);
void buffer_free(struct buffer *buffer);
