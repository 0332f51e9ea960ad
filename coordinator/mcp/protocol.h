/* What both ends of the Model Context Protocol share: its constants, and its framing on stdio. */
#pragma once

#include "engine/base/common.h"
#include "engine/base/json.h"

/* The version whose requests each stand alone, and the last that began with `initialize`. */
#define MCP_CURRENT "2026-07-28"
#define MCP_LAST_HANDSHAKE "2025-11-25"

#define MCP_VERSION_KEY "io.modelcontextprotocol/protocolVersion"
#define MCP_CAPABILITIES_KEY "io.modelcontextprotocol/clientCapabilities"
#define MCP_IDENTITY "{\"name\":\"shimmer\",\"version\":\"" SHIMMER_VERSION "\"}"

#define MCP_MAX_LINE_BYTES (32 * MIB)

enum mcp_code {
    MCP_PARSE_ERROR = -32700,
    MCP_INVALID_REQUEST = -32600,
    MCP_METHOD_NOT_FOUND = -32601,
    MCP_INVALID_PARAMS = -32602,
    MCP_INTERNAL_ERROR = -32603,
    MCP_HEADER_MISMATCH = -32020,
    MCP_UNSUPPORTED_VERSION = -32022,
};

bool mcp_is_handshake_version(const char *version);

/* Cuts a stream into lines. Start from {0}, and free `bytes`. */
struct mcp_lines {
    struct buffer bytes;
    size_t start, searched; /* where the next line begins, and how far it is known not to end */
    bool skipping;          /* the rest of a line that was too long */
    bool ended;             /* nothing more can be read */
};

enum mcp_line {
    MCP_LINE_NONE,
    MCP_LINE_READY,
    MCP_LINE_TOO_LONG, /* reported once, as soon as it is known */
};

/* Reads once, so it does not wait if `fd` is readable. A failure ends the stream. */
void mcp_lines_read(struct mcp_lines *lines, int fd);
/* The next line that is not blank, as a C string that lasts until the next read. */
enum mcp_line mcp_lines_next(struct mcp_lines *lines, const char **text, size_t *size);
