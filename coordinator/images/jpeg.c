#include "coordinator/images/formats.h"

#include <stdlib.h>
#include <turbojpeg.h>

enum marker {
    TEM = 0x01,
    SOF_BASELINE = 0xc0,
    SOF_PROGRESSIVE = 0xc2,
    DHT = 0xc4,
    SOF_LAST = 0xcf,
    RST_FIRST = 0xd0,
    RST_LAST = 0xd7,
    SOI = 0xd8,
    EOI = 0xd9,
    SOS = 0xda,
    APP1 = 0xe1,
};

struct layout {
    size_t n_components, n_scans;
    size_t n_samples;   /* of all the components */
    size_t scan_bytes;  /* from the first scan to the end of the picture */
    bool is_held_whole; /* it comes in passes, so the library keeps all its coefficients */
};

/* Passes over coded data, or the padding that some writers leave, and over the marker after it.
 * Gives 0 at the end of the file. */
static unsigned next_marker(struct span *rest)
{
    const uint8_t *end = rest->bytes + rest->size;
    for (const uint8_t *at = rest->bytes;
         (at = memchr(at, 0xff, (size_t)(end - at))) && ++at < end;)
        if (*at > TEM && *at != 0xff && (*at < RST_FIRST || *at > RST_LAST)) {
            *rest = (struct span){at + 1, (size_t)(end - at - 1)};
            return *at;
        }
    return 0;
}

/* Each component takes three bytes. The second has its rates of sampling, across and down. */
static size_t count_samples(const uint8_t *components, size_t count, size_t n_pixels)
{
    size_t sum = 0, most_across = 1, most_down = 1;
    for (size_t i = 0; i < count; i++) {
        size_t across = components[3 * i + 1] >> 4, down = components[3 * i + 1] & 0xf;
        sum += across * down;
        most_across = max_size(most_across, across);
        most_down = max_size(most_down, down);
    }
    return n_pixels * sum / (most_across * most_down);
}

static bool read_frame(unsigned marker, struct span frame, struct picture *picture,
                       struct layout *layout, struct error *err)
{
    if (frame.size < 6 || frame.bytes[5] == 0 || frame.size < 6 + 3 * (size_t)frame.bytes[5] ||
        layout->n_components)
        return refuse_damaged("JPEG", "a bad frame header", err);
    picture->height = big_endian(frame.bytes + 1, 2);
    picture->width = big_endian(frame.bytes + 3, 2);
    layout->n_components = frame.bytes[5];
    layout->n_samples =
        count_samples(frame.bytes + 6, layout->n_components, picture->width * picture->height);
    layout->is_held_whole = marker == SOF_PROGRESSIVE;
    if (marker > SOF_PROGRESSIVE || frame.bytes[0] != 8)
        return error_set(err, ERROR_UNSUPPORTED,
                         "this JPEG file is lossless, arithmetic-coded or deeper than 8 bits; "
                         "convert it to PNG or an ordinary JPEG");
    return picture_check_size(picture, "JPEG", IMAGE_MAX_PIXELS, err);
}

/* Stops at the first picture's end: phones put depth maps and videos after it. */
static bool walk(struct span rest, struct picture *picture, struct layout *layout,
                 struct orientations *found, struct error *err)
{
    next_marker(&rest);
    for (unsigned marker; (marker = next_marker(&rest)) != EOI;) {
        if (!marker || rest.size < 2 || big_endian(rest.bytes, 2) > rest.size)
            return refuse_cut_short("JPEG", err);
        size_t length = big_endian(rest.bytes, 2);
        if (length < 2 || marker == SOI)
            return refuse_damaged("JPEG", "a bad segment", err);
        struct span segment = {rest.bytes + 2, length - 2};
        rest = (struct span){rest.bytes + length, rest.size - length};
        if (marker >= SOF_BASELINE && marker <= SOF_LAST && marker != DHT) {
            if (!read_frame(marker, segment, picture, layout, err))
                return false;
        } else if (marker == SOS && layout->n_scans++ == 0) {
            layout->scan_bytes = rest.size;
            layout->is_held_whole |= segment.size > 0 && segment.bytes[0] < layout->n_components;
        } else if (marker == APP1 && layout->n_scans == 0) {
            if (!found->exif && span_skip(&segment, LITERAL("Exif\0\0")))
                found->exif = exif_orientation(segment);
            else if (span_skip(&segment, LITERAL("http://ns.adobe.com/xap/1.0/\0")))
                found->xmp = xmp_orientation(segment);
        }
    }
    if (!layout->n_scans || !picture->width || !picture->height)
        return refuse_damaged("JPEG", "it holds no picture", err);
    layout->scan_bytes -= rest.size;
    return true;
}

static bool check_layout(const struct picture *picture, const struct layout *layout,
                         struct error *err)
{
    size_t n_pixels = picture->width * picture->height;
    /* Each block of 64 pixels takes at least a bit. The library would make up those it lacks. */
    if (n_pixels / 64 / 8 > layout->scan_bytes)
        return refuse_damaged("JPEG", "too little data for its size", err);
    if (layout->n_scans > JPEG_MAX_SCANS)
        return error_set(err, ERROR_UNSUPPORTED,
                         "this JPEG file is over the limit of %zu scans; save it again",
                         JPEG_MAX_SCANS);
    return !layout->is_held_whole ||
           picture_check_size(picture, "progressive JPEG", IMAGE_MAX_COSTLY_PIXELS, err);
}

/* Oddities of real cameras and editors that leave the pixels whole. The library tells them from
 * damage only by their words. */
static bool is_harmless(const char *warning)
{
    static const char *const harmless[] = {"extraneous bytes", "Invalid SOS parameters",
                                           "unknown JFIF revision",
                                           "Unknown Adobe color transform"};
    for (size_t i = 0; i < COUNT_OF(harmless); i++)
        if (strstr(warning, harmless[i]))
            return true;
    return false;
}

/* In place. JPEG files hold inks inverted, as Photoshop writes them: 255 is none. */
static void inks_to_rgb(uint8_t *pixels, size_t n_pixels)
{
    for (size_t i = 0; i < n_pixels; i++) {
        unsigned white = pixels[4 * i + 3];
        for (size_t c = 0; c < 3; c++)
            pixels[3 * i + c] = (uint8_t)((pixels[4 * i + c] * white + 127) / 255);
    }
}

static bool read_pixels(struct span file, struct survey *survey, struct error *err)
{
    struct picture *picture = &survey->picture;
    size_t n_pixels = picture->width * picture->height;
    enum TJPF format = survey->n_channels == 4 ? TJPF_CMYK : TJPF_RGB;
    picture->rgb = calloc(max_size(n_pixels, 1), survey->n_channels);
    tjhandle decoder = picture->rgb ? tjInitDecompress() : NULL;
    if (!decoder)
        return error_no_memory(err, "its pixels");
    bool ok =
        tjDecompress2(decoder, file.bytes, file.size, picture->rgb, (int)picture->width, 0,
                      (int)picture->height, format, TJFLAG_ACCURATEDCT | TJFLAG_LIMITSCANS) == 0;
    if (!ok) {
        const char *message = tjGetErrorStr2(decoder);
        if (strstr(message, "Insufficient memory"))
            ok = error_no_memory(err, "its pixels");
        else
            ok = is_harmless(message) || refuse_damaged("JPEG", message, err);
    }
    tjDestroy(decoder);
    if (ok && format == TJPF_CMYK)
        inks_to_rgb(picture->rgb, n_pixels);
    return ok;
}

bool jpeg_survey(struct span file, struct survey *survey, struct error *err)
{
    struct layout layout = {0};
    if (!walk(file, &survey->picture, &layout, &survey->orientations, err))
        return false;
    survey->n_channels = layout.n_components == 4 ? 4 : 3;
    survey->library_bytes = layout.is_held_whole ? layout.n_samples * sizeof(int16_t) : 0;
    survey->read = read_pixels;
    return check_layout(&survey->picture, &layout, err);
}
