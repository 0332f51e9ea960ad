/* Requests to the Hub that see themselves through: redirects are followed, passing failures are
 * retried, and a broken transfer goes on from the byte where it broke. One thread at a time. */
#pragma once

#include "engine/base/buffer.h"

#include <stdint.h>

struct http;

/* Reads the endpoint and the token from the environment. Makes no request. */
struct http *http_new(struct error *err);
void http_free(struct http *http);
const char *http_endpoint(const struct http *http);
/* Switch retries off where the caller can do without the answer. */
void http_set_retries(struct http *http, bool retries);

/* Replaces `body` with the page at `url`, and `url` with the next page's, or with nothing. */
bool http_get_page(struct http *http, struct buffer *url, struct buffer *body, struct error *err);

struct http_range {
    const char *url;
    /* Where `url` last led; start it empty. It is asked directly until it stops answering. */
    struct buffer *redirect;
    uint64_t file_size, offset, size;
    /* The largest `offset` worth reading up to, should the server send the file from its start. */
    uint64_t max_skip_bytes;
    /* Gets each byte of the range once, in order. */
    bool (*sink)(void *context, const void *bytes, size_t size, struct error *err);
    void *context;
};

bool http_get_range(struct http *http, const struct http_range *range, struct error *err);
