#include "coordinator/mcp/protocol.h"

#include <errno.h>
#include <unistd.h>

#define BYTE_ORDER_MARK "\xEF\xBB\xBF"

bool mcp_is_handshake_version(const char *version)
{
    static const char *const versions[] = {MCP_LAST_HANDSHAKE, "2025-06-18", "2025-03-26",
                                           "2024-11-05"};
    for (size_t i = 0; i < COUNT_OF(versions); i++)
        if (strcmp(version, versions[i]) == 0)
            return true;
    return false;
}

void mcp_lines_read(struct mcp_lines *lines, int fd)
{
    struct buffer *bytes = &lines->bytes;
    if (lines->start > 0) {
        memmove(bytes->data, bytes->data + lines->start, bytes->size - lines->start);
        buffer_truncate(bytes, bytes->size - lines->start);
        lines->searched -= lines->start;
        lines->start = 0;
    }
    char chunk[64 * KIB];
    ssize_t size = read(fd, chunk, sizeof chunk);
    if (size > 0)
        buffer_append(bytes, chunk, (size_t)size);
    else if (size < 0 && (errno == EINTR || errno == EAGAIN))
        return;
    else
        buffer_append_text(bytes, "\n"); /* The last line may lack its own. */
    lines->ended = size <= 0 || bytes->failed;
}

enum mcp_line mcp_lines_next(struct mcp_lines *lines, const char **text, size_t *size)
{
    struct buffer *bytes = &lines->bytes;
    while (lines->searched < bytes->size) {
        char *line = bytes->data + lines->start;
        char *end = memchr(bytes->data + lines->searched, '\n', bytes->size - lines->searched);
        size_t length = end ? (size_t)(end - line) : bytes->size - lines->start;
        bool was_skipping = lines->skipping, drops = was_skipping || length > MCP_MAX_LINE_BYTES;
        lines->searched = lines->start + length + (end != NULL);
        lines->skipping = drops && !end;
        if (end || drops)
            lines->start = lines->searched;
        if (drops && !was_skipping)
            return MCP_LINE_TOO_LONG;
        if (drops || !end)
            continue;
        *end = '\0';
        if (strncmp(line, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) == 0)
            line += strlen(BYTE_ORDER_MARK);
        *text = line;
        *size = (size_t)(end - line);
        if (strspn(line, " \t\r") < *size)
            return MCP_LINE_READY;
    }
    return MCP_LINE_NONE;
}
