#include "coordinator/images/formats.h"

#include <curl/curl.h>
#include <sodium.h>
#include <strings.h>

#define BLANKS " \t\r\n"
#define URL_FORM "data:image/png;base64,..."

static size_t without_last(const char *text, size_t size, const char *set)
{
    while (size > 0 && text[size - 1] && strchr(set, text[size - 1]))
        size--;
    return size;
}

/* libsodium 1.0.18 takes any other byte for a digit. */
static bool is_ascii(const char *text, size_t size)
{
    unsigned bits = 0;
    for (size_t i = 0; i < size; i++)
        bits |= (unsigned char)text[i];
    return bits < 0x80;
}

/* Clients leave out the padding, break lines, and use either alphabet. */
static bool append_base64(const char *digits, size_t n_digits, struct buffer *bytes,
                          struct error *err)
{
    n_digits = without_last(digits, n_digits, "=" BLANKS);
    int variant = memchr(digits, '-', n_digits) || memchr(digits, '_', n_digits)
                      ? sodium_base64_VARIANT_URLSAFE_NO_PADDING
                      : sodium_base64_VARIANT_ORIGINAL_NO_PADDING;
    size_t start = bytes->size, room = n_digits / 4 * 3 + 2, size = 0;
    uint8_t *out = buffer_extend(bytes, room);
    if (!out)
        return error_no_memory(err, "its bytes");
    bool ok = is_ascii(digits, n_digits) &&
              sodium_base642bin(out, room, digits, n_digits, BLANKS, &size, NULL, variant) == 0;
    buffer_truncate(bytes, start + (ok ? size : 0));
    return ok || error_set(err, ERROR_INVALID,
                           "the data is cut short, or is not base64; encode the whole file again");
}

static bool append_data(const char *data, size_t size, bool is_base64, struct buffer *bytes,
                        struct error *err)
{
    char *unescaped = NULL;
    if (memchr(data, '%', size)) {
        int length;
        data = unescaped = curl_easy_unescape(NULL, data, (int)size, &length);
        if (!unescaped)
            return error_no_memory(err, "its bytes");
        size = (size_t)length;
    }
    if (!is_base64)
        buffer_append(bytes, data, size);
    bool ok =
        is_base64 ? append_base64(data, size, bytes, err) : buffer_check(bytes, "its bytes", err);
    curl_free(unescaped);
    return ok;
}

/* The media type is not read: clients often get it wrong, and the bytes tell. */
static bool read_url(const char *url, size_t size, struct buffer *bytes, struct error *err)
{
    while (size > 0 && *url && strchr(BLANKS, *url))
        url++, size--;
    if (size < 5 || strncasecmp(url, "data:", 5) != 0)
        return error_set(err, ERROR_UNSUPPORTED,
                         "only data URLs are accepted, as the server fetches nothing and opens no "
                         "file; send the image itself, as " URL_FORM);
    if (size > 3 * IMAGE_MAX_FILE_BYTES)
        return refuse_large_file(err);
    const char *comma = memchr(url, ',', size);
    if (!comma)
        return error_set(err, ERROR_INVALID, "the data URL has no comma; write it as " URL_FORM);
    size_t head = (size_t)(comma - url), end = without_last(url, head, BLANKS);
    bool is_base64 = end >= 6 && strncasecmp(url + end - 6, "base64", 6) == 0;
    return append_data(comma + 1, size - head - 1, is_base64, bytes, err);
}

bool data_url_decode(const char *url, size_t size, const char *name, struct buffer *bytes,
                     struct error *err)
{
    return read_url(url, size, bytes, err) || error_context(err, "%s", name);
}
