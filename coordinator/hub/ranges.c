#include "coordinator/hub/ranges.h"

#include "coordinator/hub/checksum.h"
#include "engine/base/common.h"

#include <stdlib.h>
#include <string.h>

/* A server without ranges can still give the headers that `plan` reads. Further in, sending the
 * file from its start for every read would never end. */
#define MAX_SKIP_BYTES MIB

struct range_source {
    struct source source;
    struct http *http;
    struct hub_name name;
    struct hub_listing listing;
    struct source_file *files; /* [listing.n_files] */
    struct buffer *redirects;  /* [listing.n_files] */
};

static bool copy_out(void *context, const void *bytes, size_t size, struct error *err)
{
    (void)err;
    char **cursor = context;
    memcpy(*cursor, bytes, size);
    *cursor += size;
    return true;
}

static bool verify_whole(const struct hub_file *file, const void *bytes, struct error *err)
{
    struct hub_checksum *checksum = hub_checksum_new(file, err);
    if (!checksum)
        return false;
    hub_checksum_add(checksum, bytes, file->size);
    bool ok = hub_checksum_verify(checksum, err);
    hub_checksum_free(checksum);
    return ok;
}

static bool read_range(struct source *source, const struct source_file *file, uint64_t offset,
                       void *bytes, size_t size, struct error *err)
{
    struct range_source *self = (struct range_source *)source;
    if (offset > file->size || size > file->size - offset)
        return error_set(err, ERROR_INVALID, "%s/%s ends before the bytes that are wanted from it",
                         source->location, file->name);
    size_t index = (size_t)(file - self->files);
    const struct hub_file *listed = &self->listing.files[index];
    struct buffer url = {0};
    hub_append_file_url(&url, self->http, &self->name, &self->listing, listed);
    char *cursor = bytes;
    const struct http_range range = {
        .url = buffer_text(&url),
        .redirect = &self->redirects[index],
        .file_size = file->size,
        .offset = offset,
        .size = size,
        .max_skip_bytes = MAX_SKIP_BYTES,
        .sink = copy_out,
        .context = &cursor,
    };
    bool ok = buffer_check(&url, "a URL", err) && http_get_range(self->http, &range, err) &&
              (size < file->size || verify_whole(listed, bytes, err));
    buffer_free(&url);
    return ok || error_context(err, "%s: %s", source->location, file->name);
}

static void close_source(struct source *source)
{
    struct range_source *self = (struct range_source *)source;
    for (size_t i = 0; self->redirects && i < self->listing.n_files; i++)
        buffer_free(&self->redirects[i]);
    free(self->redirects);
    free(self->files);
    hub_listing_free(&self->listing);
    http_free(self->http);
    free(self);
}

struct source *hub_ranges_open(struct http *http, const struct hub_name *name,
                               struct hub_listing *listing, struct error *err)
{
    struct range_source *self = malloc(sizeof *self);
    if (!self) {
        http_free(http);
        hub_listing_free(listing);
        error_no_memory(err, "the list of files");
        return NULL;
    }
    size_t n_files = listing->n_files;
    *self = (struct range_source){.http = http, .name = *name, .listing = *listing};
    *listing = (struct hub_listing){0};
    self->files = calloc(n_files + 1, sizeof *self->files);
    self->redirects = calloc(n_files + 1, sizeof *self->redirects);
    if (!self->files || !self->redirects) {
        close_source(&self->source);
        error_no_memory(err, "the list of files");
        return NULL;
    }
    for (size_t i = 0; i < n_files; i++) {
        struct hub_file *file = &self->listing.files[i];
        self->files[i] = (struct source_file){file->name, file->size};
    }
    self->source = (struct source){
        .location = self->name.text,
        .n_files = n_files,
        .files = self->files,
        .read = read_range,
        .close = close_source,
    };
    return &self->source;
}
