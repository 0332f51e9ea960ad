#include "coordinator/images/formats.h"

#include <stdlib.h>

enum {
    TIFF_HEADER_BYTES = 8,
    ENTRY_BYTES = 12,
    TAG_ORIENTATION = 0x112,
    TYPE_LONG = 4
};

static size_t tiff_number(struct span tiff, size_t offset, size_t size)
{
    if (tiff.bytes[0] == 'M')
        return big_endian(tiff.bytes + offset, size);
    size_t value = 0;
    while (size--)
        value = value << 8 | tiff.bytes[offset + size];
    return value;
}

/* EXIF is a TIFF file, whose first directory describes the picture; the second, its thumbnail. */
unsigned exif_orientation(struct span exif)
{
    span_skip(&exif, LITERAL("Exif\0\0"));
    if (exif.size < TIFF_HEADER_BYTES ||
        (memcmp(exif.bytes, "II", 2) != 0 && memcmp(exif.bytes, "MM", 2) != 0))
        return 0;
    size_t at = tiff_number(exif, 4, 4);
    if (at > exif.size - 2)
        return 0;
    size_t n_entries = min_size(tiff_number(exif, at, 2), (exif.size - at - 2) / ENTRY_BYTES);
    for (at += 2; n_entries > 0; n_entries--, at += ENTRY_BYTES)
        if (tiff_number(exif, at, 2) == TAG_ORIENTATION) {
            /* It should be a short, but some writers make it a long. */
            size_t size = tiff_number(exif, at + 2, 2) == TYPE_LONG ? 4 : 2;
            /* Some cameras write 0, which still overrules XMP. */
            return (unsigned)max_size(tiff_number(exif, at + 8, size), 1);
        }
    return 0;
}

unsigned xmp_orientation(struct span xmp)
{
    const uint8_t *key = memmem(xmp.bytes, xmp.size, LITERAL("tiff:Orientation"));
    if (!key)
        return 0;
    struct span rest = {key, xmp.size - (size_t)(key - xmp.bytes)};
    bool has_value = span_skip(&rest, LITERAL("tiff:Orientation=\"")) ||
                     span_skip(&rest, LITERAL("tiff:Orientation>"));
    return has_value && rest.size > 0 ? rest.bytes[0] - (unsigned)'0' : 0;
}

/* How the stored pixels are read for each orientation: from the right, from the bottom, and a
 * column for each upright row. */
static const struct turn {
    bool from_right, from_bottom, by_columns;
} turns[] = {
    [2] = {true, false, false}, [3] = {true, true, false}, [4] = {false, true, false},
    [5] = {false, false, true}, [6] = {false, true, true}, [7] = {true, true, true},
    [8] = {true, false, true},
};

static unsigned orientation_of(struct orientations found)
{
    return found.exif ? found.exif : found.xmp;
}

bool picture_needs_turning(struct orientations found)
{
    return orientation_of(found) >= 2 && orientation_of(found) < COUNT_OF(turns);
}

bool picture_turn_upright(struct picture *picture, struct orientations found, struct error *err)
{
    if (!picture_needs_turning(found))
        return true;
    struct turn turn = turns[orientation_of(found)];
    size_t width = picture->width, height = picture->height;
    const uint8_t *corner = picture->rgb + 3 * (turn.from_right ? width - 1 : 0) +
                            3 * width * (turn.from_bottom ? height - 1 : 0);
    ptrdiff_t across = turn.from_right ? -3 : 3;
    ptrdiff_t down = (turn.from_bottom ? -3 : 3) * (ptrdiff_t)width;
    ptrdiff_t x_step = turn.by_columns ? down : across, y_step = turn.by_columns ? across : down;

    struct picture upright = {turn.by_columns ? height : width, turn.by_columns ? width : height,
                              malloc(3 * width * height)};
    if (!upright.rgb)
        return error_no_memory(err, "its pixels");
    /* In strips, so that the stored rows that a column crosses stay in the cache. */
    const size_t strip = turn.by_columns ? 64 : width;
    for (size_t left = 0; left < upright.width; left += strip)
        for (size_t y = 0; y < upright.height; y++) {
            const uint8_t *from = corner + (ptrdiff_t)y * y_step;
            uint8_t *to = upright.rgb + 3 * y * upright.width;
            for (size_t x = left; x < min_size(left + strip, upright.width); x++)
                memcpy(to + 3 * x, from + (ptrdiff_t)x * x_step, 3);
        }
    free(picture->rgb);
    *picture = upright;
    return true;
}
