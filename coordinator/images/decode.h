/* From the bytes of a PNG or JPEG file to upright pixels. Any thread may call these. */
#pragma once

#include "engine/base/buffer.h"
#include "engine/base/common.h"
#include "engine/base/picture.h"

#define IMAGE_MAX_FILE_BYTES (64 * MIB)
/* Phones write baseline JPEG files of up to 16320 x 12240. */
#define IMAGE_MAX_PIXELS ((size_t)200000000)
/* For PNG and progressive JPEG, where a pixel can take several times the time or the memory. */
#define IMAGE_MAX_COSTLY_PIXELS ((size_t)70000000)
/* The most that libjpeg reads. */
#define IMAGE_MAX_SIDE ((size_t)65500)
/* Each scan of a progressive JPEG is a pass over the picture. Encoders write 6 to 18. */
#define JPEG_MAX_SCANS ((size_t)32)

/* The bytes tell the format. `name` begins a message, as in "photo.png" or "image 2". The caller
 * frees picture->rgb. A file that is at fault is ERROR_INVALID, or ERROR_UNSUPPORTED, as is one
 * that is too large for the memory available. */
bool picture_decode(const uint8_t *bytes, size_t size, const char *name, struct picture *picture,
                    struct error *err);
/* Decodes nothing. It refuses what picture_decode would, except for damage among the pixels and a
 * want of memory. */
bool picture_count_pixels(const uint8_t *bytes, size_t size, const char *name, size_t *n_pixels,
                          struct error *err);
/* Appends the bytes that a `data:` URL holds. Any other URL is refused: nothing is fetched. */
bool data_url_decode(const char *url, size_t size, const char *name, struct buffer *bytes,
                     struct error *err);
