#include "coordinator/images/formats.h"

#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>

/* These need stdio.h, and jerror.h needs the configuration that jpeglib.h brings. */
// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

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

/* libjpeg's own API, because TurboJPEG's tells only the first warning, and most damage is no more
 * than a warning. */
struct decoder {
    struct jpeg_decompress_struct library; /* first, as its callbacks are given only this */
    struct jpeg_error_mgr errors;
    jmp_buf escape;
    struct error *err;
};

static void on_error(j_common_ptr library)
{
    struct decoder *decoder = (struct decoder *)library;
    char message[JMSG_LENGTH_MAX];
    decoder->errors.format_message(library, message);
    if (decoder->errors.msg_code == JERR_OUT_OF_MEMORY)
        error_no_memory(decoder->err, "its pixels");
    else
        refuse_damaged("JPEG", message, decoder->err);
    longjmp(decoder->escape, 1);
}

/* Oddities of real cameras and editors that leave the pixels whole. */
static bool is_harmless(int warning)
{
    return warning == JWRN_EXTRANEOUS_DATA || warning == JWRN_NOT_SEQUENTIAL ||
           warning == JWRN_JFIF_MAJOR || warning == JWRN_ADOBE_XFORM;
}

/* A warning has a negative level. The rest is tracing. */
static void on_message(j_common_ptr library, int level)
{
    if (level < 0 && !is_harmless(library->err->msg_code))
        on_error(library);
}

/* libjpeg's errors jump back here, so this owns nothing. */
static bool read_rows(struct decoder *decoder, struct span file, const struct survey *survey)
{
    const struct picture *picture = &survey->picture;
    j_decompress_ptr library = &decoder->library;
    if (setjmp(decoder->escape))
        return false;
    jpeg_create_decompress(library);
    jpeg_mem_src(library, file.bytes, file.size);
    jpeg_read_header(library, TRUE);
    if (library->image_width != picture->width || library->image_height != picture->height)
        return refuse_damaged("JPEG", "a bad frame header", decoder->err);
    library->out_color_space = survey->n_channels == 4 ? JCS_CMYK : JCS_RGB;
    jpeg_start_decompress(library);
    /* A component gets its table at its first scan. Without one it is flat, with no warning. */
    for (int i = 0; i < library->num_components; i++)
        if (!library->comp_info[i].quant_table)
            return refuse_damaged("JPEG", "a colour is missing", decoder->err);
    while (library->output_scanline < picture->height) {
        JSAMPROW row =
            picture->rgb + survey->n_channels * picture->width * library->output_scanline;
        jpeg_read_scanlines(library, &row, 1);
    }
    jpeg_finish_decompress(library);
    return true;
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
    picture->rgb = calloc(max_size(n_pixels, 1), survey->n_channels);
    if (!picture->rgb)
        return error_no_memory(err, "its pixels");
    struct decoder decoder = {.err = err};
    decoder.library.err = jpeg_std_error(&decoder.errors);
    decoder.errors.error_exit = on_error;
    decoder.errors.emit_message = on_message;
    bool ok = read_rows(&decoder, file, survey);
    jpeg_destroy_decompress(&decoder.library);
    if (ok && survey->n_channels == 4)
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
