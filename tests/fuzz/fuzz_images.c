/* The input is a byte and then a file, or a URL if the byte is odd. */
#include "tests/fuzz/fuzz.h"

#include "coordinator/images/formats.h"

#include <zlib.h>

void fuzz_prepare(void)
{
}

static void mend_png_checksums(uint8_t *file, size_t size)
{
    for (size_t at = 8; at + 12 <= size && big_endian(file + at, 4) <= size - at - 12;) {
        size_t length = big_endian(file + at, 4);
        uLong sum = crc32(0, file + at + 4, (uInt)length + 4);
        at += length + 12;
        for (size_t i = 1; i <= 4; i++, sum >>= 8)
            file[at - i] = (uint8_t)sum;
    }
}

static void decode(const char *bytes, size_t size)
{
    uint8_t *file = malloc(max_size(size, 1));
    REQUIRE(file);
    memcpy(file, bytes, size);
    if (size > 0 && file[0] == 0x89)
        mend_png_checksums(file, size);
    struct error err = {0};
    struct picture picture;
    if (explained(picture_decode(file, size, "image", &picture, &err), &err)) {
        size_t n_pixels = picture.width * picture.height;
        REQUIRE(n_pixels > 0 && n_pixels <= IMAGE_MAX_PIXELS);
        /* ASan objects if the last pixel lies outside the allocation. */
        picture.rgb[3 * n_pixels - 1] = 0;
    } else {
        REQUIRE(!picture.rgb);
    }
    free(picture.rgb);
    free(file);
}

void fuzz_one(struct input *input)
{
    if (take_byte(input) % 2 == 0) {
        decode(input->bytes, input->size);
        return;
    }
    struct error err = {0};
    struct buffer bytes = {0};
    if (explained(data_url_decode(input->bytes, input->size, "image", &bytes, &err), &err))
        decode(buffer_text(&bytes), bytes.size);
    buffer_free(&bytes);
}
