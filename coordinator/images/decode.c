#include "coordinator/images/formats.h"

#include "engine/base/memory.h"
#include "engine/base/units.h"

#include <stdlib.h>

/* For what comes next: scaling the largest picture, and keeping the result, takes 61 MB. */
#define SPARE_BYTES (64 * MIB)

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

static bool survey_file(struct span file, struct survey *survey, struct error *err)
{
    if (file.size == 0)
        return error_set(err, ERROR_INVALID, "the file is empty; give a PNG or JPEG image");
    if (file.size > IMAGE_MAX_FILE_BYTES)
        return refuse_large_file(err);
    struct span rest = file;
    if (span_skip(&rest, LITERAL("\x89PNG")))
        return png_survey(file, survey, err);
    if (span_skip(&rest, LITERAL("\xff\xd8")))
        return jpeg_survey(file, survey, err);
    const char *what = other_format(file);
    if (what)
        return error_set(err, ERROR_UNSUPPORTED, "this is %s; convert it to PNG or JPEG", what);
    return error_set(err, ERROR_INVALID, "this is not a PNG or JPEG image; give one of those");
}

/* The kernel grants more than it has, and kills the process that then fills it. Decoding at a
 * smaller scale would fit, but the answer would then depend on the machine. */
static bool check_memory(const struct survey *survey, struct error *err)
{
    size_t width = survey->picture.width, height = survey->picture.height;
    size_t turned_bytes = picture_needs_turning(survey->orientations) ? 3 * width * height : 0;
    uint64_t available = memory_available();
    uint64_t needed = survey->n_channels * width * height +
                      max_size(survey->library_bytes, turned_bytes) + SPARE_BYTES;
    return needed <= available ||
           error_set(err, ERROR_UNSUPPORTED,
                     "its %zu x %zu pixels need %s of memory, and only %s is available; scale the "
                     "image down, or free some memory",
                     width, height, size_text(needed).text, size_text(available).text);
}

bool picture_count_pixels(const uint8_t *bytes, size_t size, const char *name, size_t *n_pixels,
                          struct error *err)
{
    struct survey survey = {0};
    if (!survey_file((struct span){bytes, size}, &survey, err))
        return error_context(err, "%s", name);
    *n_pixels = survey.picture.width * survey.picture.height;
    return true;
}

bool picture_decode(const uint8_t *bytes, size_t size, const char *name, struct picture *picture,
                    struct error *err)
{
    const struct span file = {bytes, size};
    struct survey survey = {0};
    if (survey_file(file, &survey, err) && check_memory(&survey, err) &&
        survey.read(file, &survey, err) &&
        picture_turn_upright(&survey.picture, survey.orientations, err)) {
        *picture = survey.picture;
        return true;
    }
    free(survey.picture.rgb);
    *picture = (struct picture){0};
    return error_context(err, "%s", name);
}
