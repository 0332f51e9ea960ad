#include "coordinator/images/formats.h"

#include <assert.h>
#include <png.h>
#include <sodium.h>
#include <stdlib.h>
#include <zlib.h>

enum {
    SIGNATURE_BYTES = 8,
    CHUNK_HEAD_BYTES = 8,
    CHUNK_FRAME_BYTES = 12,
    DEFLATE_MAX_RATIO = 1032,
    MOST_PACKED_PIXEL_BYTES = 15, /* eight bytes, each in the longest code */
    SPARE_BYTES = 64 * 1024,      /* for headers, read-ahead and a small surplus */
};

/* The orientation comes early in metadata, so no more than this is unpacked. */
#define TEXT_BYTES (256 * KIB)

struct chunk {
    struct span whole, data;
};

/* False if no whole chunk is left. */
static bool next_chunk(struct span *rest, struct chunk *chunk)
{
    if (rest->size < CHUNK_FRAME_BYTES ||
        big_endian(rest->bytes, 4) > rest->size - CHUNK_FRAME_BYTES)
        return false;
    chunk->data = (struct span){rest->bytes + CHUNK_HEAD_BYTES, big_endian(rest->bytes, 4)};
    chunk->whole = (struct span){rest->bytes, chunk->data.size + CHUNK_FRAME_BYTES};
    *rest = (struct span){rest->bytes + chunk->whole.size, rest->size - chunk->whole.size};
    return true;
}

static bool is_type(const struct chunk *chunk, const char *type)
{
    return memcmp(chunk->whole.bytes + 4, type, 4) == 0;
}

static bool has_keyword(const struct chunk *chunk, const char *keyword)
{
    struct span data = chunk->data;
    return (is_type(chunk, "tEXt") || is_type(chunk, "zTXt") || is_type(chunk, "iTXt")) &&
           span_skip(&data, keyword, strlen(keyword) + 1);
}

static void skip_past(struct span *span, int separator)
{
    const uint8_t *at = memchr(span->bytes, separator, span->size);
    size_t size = at ? (size_t)(at - span->bytes) + 1 : span->size;
    *span = (struct span){span->bytes + size, span->size - size};
}

/* The text of a text chunk. If it is packed, as much as is sound goes to `room`, of TEXT_BYTES. */
static struct span chunk_text(const struct chunk *chunk, uint8_t *room)
{
    struct span text = chunk->data;
    skip_past(&text, 0);
    bool is_packed = is_type(chunk, "zTXt");
    if (is_type(chunk, "iTXt")) {
        is_packed = span_skip(&text, LITERAL("\1\0"));
        if (!is_packed)
            span_skip(&text, LITERAL("\0\0"));
        skip_past(&text, 0); /* the language */
        skip_past(&text, 0); /* the keyword in that language */
    } else if (is_packed) {
        skip_past(&text, 0); /* the method */
    }
    if (!is_packed)
        return text;
    uLongf size = TEXT_BYTES;
    uncompress(room, &size, text.bytes, text.size);
    return (struct span){room, size};
}

/* ImageMagick's way to keep EXIF: three lines of heading, and then hexadecimal. */
static unsigned profile_orientation(struct span text, uint8_t *room)
{
    for (int line = 0; line < 3; line++)
        skip_past(&text, '\n');
    size_t size = 0;
    const char *end;
    sodium_hex2bin(room, TEXT_BYTES, (const char *)text.bytes,
                   min_size(text.size, TEXT_BYTES) & ~1u, "\n", &size, &end);
    return exif_orientation((struct span){room, size});
}

struct contents {
    struct chunk exif, profile, xmp;
    size_t pixel_bytes;
};

static bool read_orientations(const struct contents *contents, struct orientations *found,
                              struct error *err)
{
    uint8_t *room = malloc(2 * TEXT_BYTES);
    if (!room)
        return error_no_memory(err, "its metadata");
    if (contents->exif.whole.size)
        found->exif = exif_orientation(contents->exif.data);
    else if (contents->profile.whole.size)
        found->exif = profile_orientation(chunk_text(&contents->profile, room), room + TEXT_BYTES);
    if (contents->xmp.whole.size)
        found->xmp = xmp_orientation(chunk_text(&contents->xmp, room));
    free(room);
    return true;
}

static bool walk(struct span rest, struct picture *picture, struct contents *contents,
                 struct error *err)
{
    struct chunk chunk;
    if (!next_chunk(&rest, &chunk))
        return refuse_cut_short("PNG", err);
    if (is_type(&chunk, "CgBI"))
        return error_set(err, ERROR_UNSUPPORTED,
                         "this is Apple's own variant of PNG; save it again as PNG or JPEG");
    if (!is_type(&chunk, "IHDR") || chunk.data.size != 13)
        return refuse_damaged("PNG", "it has no header", err);
    picture->width = big_endian(chunk.data.bytes, 4);
    picture->height = big_endian(chunk.data.bytes + 4, 4);
    if (!picture_check_size(picture, "PNG", IMAGE_MAX_COSTLY_PIXELS, err))
        return false;
    while (!is_type(&chunk, "IEND")) {
        if (!next_chunk(&rest, &chunk))
            return refuse_cut_short("PNG", err);
        if (is_type(&chunk, "IDAT"))
            contents->pixel_bytes += chunk.data.size;
        else if (is_type(&chunk, "eXIf"))
            contents->exif = chunk;
        else if (has_keyword(&chunk, "Raw profile type exif"))
            contents->profile = chunk;
        else if (has_keyword(&chunk, "XML:com.adobe.xmp"))
            contents->xmp = chunk;
    }
    if (picture->width * picture->height / 8 / DEFLATE_MAX_RATIO >= contents->pixel_bytes)
        return refuse_damaged("PNG", "too little data for its size", err);
    return true;
}

/* The file as the library gets it: without the chunks that do not bear on the pixels, so that
 * their number, their faults and what they would unpack to cannot matter. */
struct stream {
    struct span piece, rest;
    size_t allowance; /* of the chunks' data, until the next row */
};

static bool stream_read(struct stream *stream, uint8_t *out, size_t size)
{
    while (size > 0) {
        struct chunk chunk;
        while (stream->piece.size == 0) {
            if (!next_chunk(&stream->rest, &chunk))
                return false;
            if (is_type(&chunk, "IHDR") || is_type(&chunk, "PLTE") || is_type(&chunk, "IDAT") ||
                is_type(&chunk, "IEND")) {
                stream->piece = chunk.whole;
                stream->allowance += CHUNK_FRAME_BYTES;
            }
        }
        size_t part = min_size(size, stream->piece.size);
        out = mempcpy(out, stream->piece.bytes, part);
        stream->piece = (struct span){stream->piece.bytes + part, stream->piece.size - part};
        size -= part;
    }
    return true;
}

static void feed_library(png_structp decoder, png_bytep out, size_t size)
{
    struct stream *stream = png_get_io_ptr(decoder);
    if (!stream_read(stream, out, size))
        png_error(decoder, "it ends early");
    if (size > stream->allowance)
        png_error(decoder, "far more data than its size needs");
    stream->allowance -= size;
}

static void on_error(png_structp decoder, const char *message)
{
    refuse_damaged("PNG", message, png_get_error_ptr(decoder));
    png_longjmp(decoder, 1);
}

/* Before the rows, a warning is of a palette that the picture does not use. */
static void on_header_warning(png_structp decoder, const char *message)
{
    (void)decoder, (void)message;
}

/* Once it has the last row, the library only warns, even if the rows' checksum is wrong. A surplus
 * in a sound stream is harmless, and only its words tell it apart. */
static void on_row_warning(png_structp decoder, const char *message)
{
    if (!strstr(message, "Too much image data") && !strstr(message, "Extra compressed data"))
        on_error(decoder, message);
}

/* libpng's errors jump back here, so this owns nothing. */
static bool read_rows(png_structp decoder, png_infop info, const struct picture *picture)
{
    if (setjmp(png_jmpbuf(decoder)))
        return false;
    png_read_info(decoder, info);
    png_set_expand(decoder);
    png_set_strip_16(decoder);
    png_set_strip_alpha(decoder);
    png_set_gray_to_rgb(decoder);
    int n_passes = png_set_interlace_handling(decoder);
    png_read_update_info(decoder, info);
    assert(png_get_rowbytes(decoder, info) == 3 * picture->width);
    png_set_error_fn(decoder, png_get_error_ptr(decoder), on_error, on_row_warning);
    struct stream *stream = png_get_io_ptr(decoder);
    for (int pass = 0; pass < n_passes; pass++) {
        for (size_t y = 0; y < picture->height; y++) {
            /* With the last row the library unpacks all that follows it, which can take minutes. */
            stream->allowance = MOST_PACKED_PIXEL_BYTES * picture->width + SPARE_BYTES;
            png_read_row(decoder, picture->rgb + 3 * picture->width * y, NULL);
        }
    }
    return true;
}

static bool read_pixels(struct span file, struct survey *survey, struct error *err)
{
    struct picture *picture = &survey->picture;
    struct stream stream = {{file.bytes, SIGNATURE_BYTES},
                            {file.bytes + SIGNATURE_BYTES, file.size - SIGNATURE_BYTES},
                            file.size};
    picture->rgb = malloc(max_size(3 * picture->width * picture->height, 1));
    png_structp decoder =
        png_create_read_struct(PNG_LIBPNG_VER_STRING, err, on_error, on_header_warning);
    png_infop info = png_create_info_struct(decoder);
    png_set_read_fn(decoder, &stream, feed_library);
    bool ok = picture->rgb && info ? read_rows(decoder, info, picture)
                                   : error_no_memory(err, "its pixels");
    png_destroy_read_struct(&decoder, &info, NULL);
    return ok;
}

bool png_survey(struct span file, struct survey *survey, struct error *err)
{
    if (file.size < SIGNATURE_BYTES)
        return refuse_cut_short("PNG", err);
    if (!span_skip(&file, LITERAL("\x89PNG\r\n\x1a\n")))
        return refuse_damaged("PNG", "its line ends were changed, as if it were text", err);
    struct contents contents = {0};
    survey->n_channels = 3;
    survey->read = read_pixels;
    return walk(file, &survey->picture, &contents, err) &&
           read_orientations(&contents, &survey->orientations, err);
}
