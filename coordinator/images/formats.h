/* What the readers of PNG and JPEG share. Only this folder includes it.
 *
 * Each format has a survey, which walks the file's structure and takes no memory for pixels. That
 * finds the metadata, and refuses a file that is cut short or too large before a library starts on
 * it. */
#pragma once

#include "coordinator/images/decode.h"

struct span {
    const uint8_t *bytes;
    size_t size;
};

/* What a file says of the way up, as EXIF numbers it; 0 where it says nothing. */
struct orientations {
    unsigned exif, xmp;
};

struct survey {
    struct picture picture; /* as it is stored; the survey gives its size, and `read` its pixels */
    struct orientations orientations;
    size_t n_channels;    /* that the library writes: 3, or 4 for inks */
    size_t library_bytes; /* that it holds meanwhile, if that is more than some rows */
    /* The caller frees picture.rgb, even after a failure. */
    bool (*read)(struct span file, struct survey *survey, struct error *err);
};

/* Start from {0}. */
bool png_survey(struct span file, struct survey *survey, struct error *err);
bool jpeg_survey(struct span file, struct survey *survey, struct error *err);

/* Metadata that is broken says nothing: it is no reason to refuse a picture. */
unsigned exif_orientation(struct span exif);
unsigned xmp_orientation(struct span xmp);
bool picture_needs_turning(struct orientations found);
bool picture_turn_upright(struct picture *picture, struct orientations found, struct error *err);

bool picture_check_size(const struct picture *picture, const char *format, size_t max_pixels,
                        struct error *err);
bool refuse_large_file(struct error *err);
bool refuse_cut_short(const char *format, struct error *err);
bool refuse_damaged(const char *format, const char *detail, struct error *err);

static inline size_t big_endian(const uint8_t *bytes, size_t size)
{
    size_t value = 0;
    for (size_t i = 0; i < size; i++)
        value = value << 8 | bytes[i];
    return value;
}

/* Passes over `prefix` if the span begins with it. */
static inline bool span_skip(struct span *span, const char *prefix, size_t size)
{
    if (span->size < size || memcmp(span->bytes, prefix, size) != 0)
        return false;
    *span = (struct span){span->bytes + size, span->size - size};
    return true;
}

/* A string constant and its size, which counts any NULs written in it. */
#define LITERAL(text) text, sizeof(text) - 1
