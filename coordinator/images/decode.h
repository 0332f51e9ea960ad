/* From the bytes of a PNG or JPEG file to upright pixels. Any thread may call these. */
#pragma once

#include "engine/base/buffer.h"
#include "engine/base/common.h"
#include "engine/base/picture.h"

#define IMAGE_MAX_FILE_BYTES (64 * MIB)
#define IMAGE_MAX_PIXELS ((size_t)200000000) /* the largest photos of phones are 16320 x 12240 */
#define IMAGE_MAX_SIDE ((size_t)65500)       /* the most that libjpeg reads */
/* Each scan is a pass over all of a progressive JPEG's coefficients, which take two bytes each.
 * Encoders write 6 to 18 scans, and cameras one. */
#define JPEG_MAX_PROGRESSIVE_PIXELS ((size_t)70000000)
#define JPEG_MAX_SCANS ((size_t)32)

/* The bytes tell the format. `name` begins a message, as in "photo.png" or "image 2". The caller
 * frees picture->rgb. A file that is at fault is ERROR_INVALID, or ERROR_UNSUPPORTED. */
bool picture_decode(const uint8_t *bytes, size_t size, const char *name, struct picture *picture,
                    struct error *err);
/* Appends the bytes that a `data:` URL holds. Any other URL is refused: nothing is fetched. */
bool data_url_decode(const char *url, size_t size, const char *name, struct buffer *bytes,
                     struct error *err);
