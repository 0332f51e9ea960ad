#include "engine/text/text_stream.h"

#include "engine/base/utf8.h"

#include <string.h>

/* Whether some ending makes a character of these one to three bytes. Only a second byte has a
 * range narrower than 0x80 to 0xBF, and each such range holds one of those two ends. */
static bool can_be_completed(const char *bytes, size_t size)
{
    static const char fillers[] = "\x80\xBF";
    for (size_t i = 0; i < 2; i++) {
        char padded[4];
        memset(padded, fillers[i], sizeof padded);
        memcpy(padded, bytes, size);
        uint32_t character;
        if (utf8_decode(padded, sizeof padded, &character) > size)
            return true;
    }
    return false;
}

/* False, with nothing changed, if the byte can be no part of the pending character. */
static bool extend(struct text_stream *stream, char byte, struct buffer *out)
{
    size_t size = stream->n_pending + 1;
    stream->pending[size - 1] = byte;
    if (utf8_valid_prefix(stream->pending, size) == size) {
        buffer_append(out, stream->pending, size);
        size = 0;
    } else if (!can_be_completed(stream->pending, size)) {
        return false;
    }
    stream->n_pending = size;
    return true;
}

void text_stream_push(struct text_stream *stream, const char *bytes, size_t size,
                      struct buffer *out)
{
    for (size_t at = 0; at < size; at++) {
        if (extend(stream, bytes[at], out))
            continue;
        text_stream_finish(stream, out);
        if (!extend(stream, bytes[at], out))
            buffer_append_text(out, UTF8_REPLACEMENT);
    }
}

void text_stream_finish(struct text_stream *stream, struct buffer *out)
{
    if (stream->n_pending > 0)
        buffer_append_text(out, UTF8_REPLACEMENT);
    stream->n_pending = 0;
}
