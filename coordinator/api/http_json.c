/* A request's body as JSON. */
#include "coordinator/api/http.h"

#include "engine/base/common.h"
#include "engine/base/file.h"

/* A parsed value takes about 100 bytes and an object about 1,000, so a limit on the body's size
 * alone would let one request take gigabytes. These leave room for two million token ids. */
#define MAX_VALUES ((size_t)1 << 21)
#define MAX_CONTAINERS ((size_t)1 << 18)

static bool check_count(const struct buffer *text, struct api_error *error)
{
    size_t n_commas = 0, n_containers = 0;
    bool in_string = false;
    for (size_t at = 0; at < text->size; at++) {
        char byte = text->data[at];
        if (in_string) {
            at += byte == '\\';
            in_string = byte != '"';
        } else if (byte == '"') {
            in_string = true;
        } else if (byte == '\'' || byte == '/') {
            /* json-c takes both, and a quote in either would hide values from this count. */
            return api_refuse(error, 400, "invalid_json", NULL,
                              "the body is not valid JSON, which has no single quotes or comments");
        } else {
            n_commas += byte == ',';
            n_containers += byte == '{' || byte == '[';
        }
    }
    return (n_commas < MAX_VALUES && n_containers <= MAX_CONTAINERS) ||
           api_refuse(error, 413, "request_too_large", NULL,
                      "the body is over the limit of %zu JSON values, or of %zu objects and lists",
                      MAX_VALUES, MAX_CONTAINERS);
}

struct json *api_parse_json(const char *bytes, size_t size, struct api_error *error)
{
    static const char name[] = "the body";
    struct buffer text = {0};
    struct json *document = NULL;
    *error = (struct api_error){.status = 400, .code = "invalid_json"};
    buffer_append(&text, bytes, size);
    /* With `curl -d @FILE`, a body is a file as its editor saved it. */
    if (buffer_check(&text, name, &error->err) && file_decode_text(&text, name, &error->err) &&
        check_count(&text, error))
        document = json_parse(buffer_text(&text), text.size, name, &error->err);
    buffer_free(&text);
    return document;
}

struct json *http_json_body(const struct http_exchange *exchange, struct api_error *error)
{
    size_t size;
    const char *bytes = http_body(exchange, &size);
    struct json *document = api_parse_json(bytes, size, error);
    if (json_kind(document) == JSON_OBJECT) {
        *error = (struct api_error){0};
        return document;
    }
    if (document)
        error_set(&error->err, ERROR_INVALID, "the body must be a JSON object");
    if (error->err.kind == ERROR_NO_MEMORY)
        error->status = 503, error->code = NULL;
    json_free(document);
    return NULL;
}
