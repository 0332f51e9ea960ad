#include "coordinator/hub/listing.h"

#include "engine/base/json.h"
#include "engine/base/utf8.h"
#include "engine/formats/gguf/names.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_PAGES 1000
/* 17 TB. With HUB_MAX_FILES, this keeps every sum of sizes within 64 bits. */
#define MAX_FILE_BYTES ((int64_t)1 << 44)

void hub_listing_free(struct hub_listing *listing)
{
    buffer_free(&listing->storage);
    *listing = (struct hub_listing){0};
}

bool hub_listing_copy(struct hub_listing *copy, const struct hub_listing *listing,
                      struct error *err)
{
    *copy = *listing;
    copy->storage = (struct buffer){0};
    buffer_append(&copy->storage, buffer_text(&listing->storage), listing->storage.size);
    copy->files = (struct hub_file *)copy->storage.data;
    return buffer_check(&copy->storage, "the list of files", err);
}

static int compare_name_to_file(const void *name, const void *file)
{
    return strcmp(name, ((const struct hub_file *)file)->name);
}

static int compare_files(const void *a, const void *b)
{
    return compare_name_to_file(((const struct hub_file *)a)->name, b);
}

struct hub_file *hub_listing_find(const struct hub_listing *listing, const char *name)
{
    if (listing->n_files == 0)
        return NULL;
    return bsearch(name, listing->files, listing->n_files, sizeof *listing->files,
                   compare_name_to_file);
}

static bool is_hex(const char *text, size_t n_digits)
{
    return strspn(text, "0123456789abcdef") == n_digits && text[n_digits] == '\0';
}

bool hub_listing_set_commit(struct hub_listing *listing, const char *commit, struct error *err)
{
    if (!is_hex(commit, HUB_SHA1_DIGITS))
        return error_set(err, ERROR_INVALID, "'%.60s' is not a commit id", commit);
    memcpy(listing->commit, commit, sizeof listing->commit);
    return true;
}

bool hub_listing_add(struct hub_listing *listing, const char *name, int64_t size, const char *hash,
                     struct error *err)
{
    struct hub_file file = {.size = (uint64_t)size};
    snprintf(file.name, sizeof file.name, "%s", name);
    utf8_make_printable(file.name);
    if (strcmp(file.name, name) != 0 || !*name || *name == '.' || *name == '/' ||
        strstr(name, "/.") || strstr(name, "//") || (strchr(name, '/') && !gguf_has_suffix(name)))
        return true;
    if (size < 0 || size > MAX_FILE_BYTES ||
        (hash && !is_hex(hash, HUB_SHA1_DIGITS) && !is_hex(hash, HUB_SHA256_DIGITS)))
        return error_set(err, ERROR_INVALID, "the listing has no valid size and checksum for %s",
                         name);
    if (listing->n_files == HUB_MAX_FILES)
        return error_set(err, ERROR_INVALID, "the listing has more than %d files", HUB_MAX_FILES);
    snprintf(file.hash, sizeof file.hash, "%s", hash ? hash : "");
    buffer_append(&listing->storage, &file, sizeof file);
    listing->files = (struct hub_file *)listing->storage.data;
    listing->n_files = listing->storage.size / sizeof file;
    return buffer_check(&listing->storage, "the list of files", err);
}

bool hub_listing_finish(struct hub_listing *listing, struct error *err)
{
    if (listing->n_files > 0)
        qsort(listing->files, listing->n_files, sizeof *listing->files, compare_files);
    for (size_t i = 1; i < listing->n_files; i++)
        if (compare_files(&listing->files[i - 1], &listing->files[i]) == 0)
            return error_set(err, ERROR_INVALID, "the listing has %s twice",
                             listing->files[i].name);
    return true;
}

static void append_api_url(struct buffer *url, const struct http *http, const struct hub_name *name,
                           const char *route, const char *revision)
{
    buffer_printf(url, "%s/api/models/%s/%s/%s/", http_endpoint(http), name->org, name->repo,
                  route);
    hub_append_segment(url, revision);
}

void hub_append_file_url(struct buffer *url, const struct http *http, const struct hub_name *name,
                         const struct hub_listing *listing, const struct hub_file *file)
{
    buffer_printf(url, "%s/%s/%s/resolve/%s", http_endpoint(http), name->org, name->repo,
                  listing->commit);
    struct hub_file copy = *file;
    for (char *rest = copy.name; rest;) {
        buffer_append_text(url, "/");
        hub_append_segment(url, strsep(&rest, "/"));
    }
}

/* Moves `url` on to the next page, as http_get_page does. */
static struct json *get_json(struct http *http, struct buffer *url, enum json_kind kind,
                             struct error *err)
{
    struct buffer body = {0};
    struct json *document = NULL;
    if (http_get_page(http, url, &body, err)) {
        document = json_parse(buffer_text(&body), body.size, "the reply", err);
        if (json_kind(document) != kind) {
            error_set(err, ERROR_INVALID,
                      "the server does not answer as the Hub does; check HF_ENDPOINT, and whether "
                      "this network wants you to sign in");
            json_free(document);
            document = NULL;
        }
    }
    buffer_free(&body);
    return document;
}

static bool resolve_revision(struct http *http, const struct hub_name *name,
                             struct hub_listing *listing, struct error *err)
{
    struct buffer url = {0};
    append_api_url(&url, http, name, "revision", name->revision);
    struct json *model = get_json(http, &url, JSON_OBJECT, err);
    bool ok =
        model && hub_listing_set_commit(listing, json_string(json_get(model, "sha"), ""), err);
    json_free(model);
    buffer_free(&url);
    return ok;
}

static bool add_entry(struct hub_listing *listing, const struct json *entry, struct error *err)
{
    if (strcmp(json_string(json_get(entry, "type"), ""), "file") != 0)
        return true;
    const struct json *lfs = json_get(entry, "lfs"), *content = lfs ? lfs : entry;
    const char *hash = json_string(json_get(content, "oid"), "");
    /* Anyone may list a gated repository, but its checksums are then masked. */
    if (*hash == '*')
        return error_set(err, ERROR_NOT_FOUND,
                         "the repository is gated; accept its terms on its page, and set HF_TOKEN "
                         "to an access token that may read it");
    return hub_listing_add(listing, json_string(json_get(entry, "path"), ""),
                           json_int(json_get(content, "size"), -1), hash, err);
}

bool hub_listing_fetch(struct http *http, const struct hub_name *name, const char *commit,
                       struct hub_listing *listing, struct error *err)
{
    if (commit ? !hub_listing_set_commit(listing, commit, err)
               : !resolve_revision(http, name, listing, err))
        return false;
    struct buffer url = {0};
    append_api_url(&url, http, name, "tree", listing->commit);
    buffer_append_text(&url, "?recursive=true");
    bool ok = buffer_check(&url, "a URL", err);
    for (int n_pages = 1; ok && url.size > 0; n_pages++) {
        struct json *page = get_json(http, &url, JSON_ARRAY, err);
        ok = page != NULL;
        for (size_t i = 0; ok && i < json_count(page); i++)
            ok = add_entry(listing, json_at(page, i), err);
        json_free(page);
        if (ok && n_pages > MAX_PAGES)
            ok = error_set(err, ERROR_INVALID, "the listing has more than %d pages", MAX_PAGES);
        /* Links that go round in a circle show up as a repeated file. */
        ok = ok && hub_listing_finish(listing, err);
    }
    buffer_free(&url);
    return ok;
}
