/* Requests and replies over HTTP, on libevent. Everything here runs on the event loop's thread. By
 * the time that a handler sees a request, it has passed the checks of Host, Origin, key and size.
 */
#pragma once

#include "engine/base/json.h"

/* A refusal or a failure, which each API puts in its own shape. */
struct api_error {
    int status;        /* of HTTP */
    const char *code;  /* a constant such as "context_length_exceeded", or NULL */
    const char *param; /* a constant that names the request's field at fault, or NULL */
    struct error err;
};

/* Yields false, as error_set does. */
#define api_refuse(error, status_code, code_name, field, ...)                                      \
    ((error)->status = (status_code), (error)->code = (code_name), (error)->param = (field),       \
     error_set(&(error)->err, ERROR_INVALID, __VA_ARGS__))

struct service;
/* One request. Its handler must end it, at once or later, with http_reply, http_fail or
 * http_stream_end, unless its client leaves first. After any of those it is gone. */
struct http_exchange;

/* A table ends with a row of zeros. */
struct http_route {
    const char *method;
    const char *path; /* one that ends in '*' is a prefix */
    void (*handle)(struct http_exchange *exchange, struct service *service);
    /* Appends the body of an error in this API's shape. NULL for OpenAI's. */
    void (*write_error)(struct buffer *out, const struct api_error *error);
    bool is_public; /* needs no key */
};

extern const struct http_route openai_routes[], anthropic_routes[], mcp_routes[];

/* Decoded, and without the query. */
const char *http_path(const struct http_exchange *exchange);
/* NULL if it is absent. */
const char *http_header(const struct http_exchange *exchange, const char *name);
const char *http_body(const struct http_exchange *exchange, size_t *size);
/* A client's JSON, within the limits on its values. */
struct json *api_parse_json(const char *bytes, size_t size, struct api_error *error);
/* The body as a JSON object, which the caller frees. */
struct json *http_json_body(const struct http_exchange *exchange, struct api_error *error);

/* `left` is called if the client goes, or the server stops, before the exchange has been ended,
 * but never from inside one of these functions. The exchange is then gone. */
void http_on_leaving(struct http_exchange *exchange, void (*left)(void *context), void *context);

/* The value must be ours, and never a client's text. */
void http_add_header(struct http_exchange *exchange, const char *name, const char *value);
/* `body` may be NULL. A buffer that has run out of memory gives a 500. */
void http_reply(struct http_exchange *exchange, int status, const char *content_type,
                const struct buffer *body);
/* Appends an error in OpenAI's shape. */
void http_write_openai_error(struct buffer *out, const struct api_error *error);
/* In the shape of the route's API. Not after http_stream_begin. */
void http_fail(struct http_exchange *exchange, const struct api_error *error);

/* Server-sent events, with status 200. A quiet stream gets comment lines to keep it open, and a
 * client that stops reading is dropped. */
void http_stream_begin(struct http_exchange *exchange);
/* `name` may be NULL. `data` is one line. */
void http_stream_event(struct http_exchange *exchange, const char *name, const struct buffer *data);
void http_stream_end(struct http_exchange *exchange);
