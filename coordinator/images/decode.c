#include "coordinator/images/formats.h"

#include <stdlib.h>

/* Files that people take for images, by the bytes at an offset. The first match counts. */
static const struct {
    const char *what;
    size_t offset;
    const char *mark;
    size_t size;
} other_formats[] = {
    {"a GIF image", 0, LITERAL("GIF8")},
    {"a WebP image", 8, LITERAL("WEBP")},
    {"an AVIF image", 4, LITERAL("ftypavi")},
    {"a HEIC image", 4, LITERAL("ftyphe")},
    {"a HEIC or AVIF image", 4, LITERAL("ftypmif1")},
    {"a camera's raw file", 4, LITERAL("ftypcrx")},
    {"a video", 4, LITERAL("ftyp")},
    {"a TIFF image or a camera's raw file", 0, LITERAL("II*\0")},
    {"a TIFF image or a camera's raw file", 0, LITERAL("MM\0*")},
    {"a JPEG XL image", 0, LITERAL("\xff\x0a")},
    {"a JPEG XL image", 4, LITERAL("JXL ")},
    {"a JPEG 2000 image", 4, LITERAL("jP  ")},
    {"a BMP image", 0, LITERAL("BM")},
    {"an icon file", 0, LITERAL("\0\0\1\0")},
    {"a Photoshop document", 0, LITERAL("8BPS")},
    {"a PDF document", 0, LITERAL("%PDF-")},
};

static const char *other_format(struct span file)
{
    for (size_t i = 0; i < COUNT_OF(other_formats); i++) {
        size_t offset = other_formats[i].offset, size = other_formats[i].size;
        if (file.size >= offset + size && !memcmp(file.bytes + offset, other_formats[i].mark, size))
            return other_formats[i].what;
    }
    size_t head = min_size(file.size, KIB);
    if (memmem(file.bytes, head, LITERAL("<html")))
        return "a web page";
    return memmem(file.bytes, head, LITERAL("<svg")) ? "an SVG drawing" : NULL;
}

bool refuse_large_file(struct error *err)
{
    return error_set(err, ERROR_UNSUPPORTED,
                     "the file is over the limit of %zu MiB; scale the image down",
                     IMAGE_MAX_FILE_BYTES / MIB);
}

bool refuse_cut_short(const char *format, struct error *err)
{
    return error_set(err, ERROR_INVALID, "this %s file is cut short; copy or save it again",
                     format);
}

bool refuse_damaged(const char *format, const char *detail, struct error *err)
{
    return error_set(err, ERROR_INVALID, "this %s file is damaged (%s); copy or save it again",
                     format, detail);
}

bool picture_check_size(const struct picture *picture, const char *format, size_t max_pixels,
                        struct error *err)
{
    size_t width = picture->width, height = picture->height;
    if (max_size(width, height) <= IMAGE_MAX_SIDE && width * height <= max_pixels)
        return true;
    return error_set(err, ERROR_UNSUPPORTED,
                     "%zu x %zu pixels is over the limit of %zu megapixels for %s, or %zu on a "
                     "side; scale the image down",
                     width, height, max_pixels / 1000000, format, IMAGE_MAX_SIDE);
}

static bool read_file(struct span file, struct picture *picture, struct orientations *found,
                      struct error *err)
{
    if (file.size == 0)
        return error_set(err, ERROR_INVALID, "the file is empty; give a PNG or JPEG image");
    if (file.size > IMAGE_MAX_FILE_BYTES)
        return refuse_large_file(err);
    struct span rest = file;
    if (span_skip(&rest, LITERAL("\x89PNG")))
        return png_read(file, picture, found, err);
    if (span_skip(&rest, LITERAL("\xff\xd8")))
        return jpeg_read(file, picture, found, err);
    const char *what = other_format(file);
    if (what)
        return error_set(err, ERROR_UNSUPPORTED, "this is %s; convert it to PNG or JPEG", what);
    return error_set(err, ERROR_INVALID, "this is not a PNG or JPEG image; give one of those");
}

bool picture_decode(const uint8_t *bytes, size_t size, const char *name, struct picture *picture,
                    struct error *err)
{
    struct orientations found = {0};
    *picture = (struct picture){0};
    if (read_file((struct span){bytes, size}, picture, &found, err) &&
        picture_turn_upright(picture, found, err))
        return true;
    free(picture->rgb);
    *picture = (struct picture){0};
    return error_context(err, "%s", name);
}
