/* From the bytes of a PNG or JPEG file to upright pixels. Any thread may call these. */
#pragma once

#include "engine/base/buffer.h"
#include "engine/base/common.h"
#include "engine/base/picture.h"

#define IMAGE_MAX_FILE_BYTES (64 * MIB)
#define IMAGE_MAX_PIXELS ((size_t)1 << 27)

/* The bytes tell the format. `name` begins a message, as in "photo.png" or "image 2". The caller
 * frees picture->rgb. A file that is at fault is ERROR_INVALID, or ERROR_UNSUPPORTED. */
bool picture_decode(const uint8_t *bytes, size_t size, const char *name, struct picture *picture,
                    struct error *err);
/* Appends the bytes that a `data:` URL holds. Any other URL is refused: nothing is fetched. */
bool data_url_decode(const char *url, size_t size, const char *name, struct buffer *bytes,
                     struct error *err);
