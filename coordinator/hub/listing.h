/* The files at the top of one commit of a repository and the GGUF files in its folders, and how the
 * Hub is asked for them. */
#pragma once

#include "coordinator/hub/http.h"
#include "coordinator/hub/name.h"

#include <limits.h>

#define HUB_SHA1_DIGITS 40
#define HUB_SHA256_DIGITS 64
#define HUB_MAX_FILES 100000

struct hub_file {
    char name[NAME_MAX - 15]; /* safe to join to a folder, and to add a suffix to */
    uint64_t size;
    /* In hex: SHA-256 of a large (LFS) file, or else git's SHA-1 of the blob. */
    char hash[HUB_SHA256_DIGITS + 1];
    bool is_wanted; /* see selection.h */
};

/* Start from {0}. */
struct hub_listing {
    char commit[HUB_SHA1_DIGITS + 1];
    struct hub_file *files; /* sorted by name, once finished */
    size_t n_files;
    struct buffer storage;
};

void hub_listing_free(struct hub_listing *listing);
bool hub_listing_copy(struct hub_listing *copy, const struct hub_listing *listing,
                      struct error *err);
/* NULL if there is no such file. */
struct hub_file *hub_listing_find(const struct hub_listing *listing, const char *name);

/* These build a listing from untrusted values. Hidden files are left out, and so are those in
 * folders unless they are GGUF. `hash` is NULL only for a file that is on this machine already. */
bool hub_listing_set_commit(struct hub_listing *listing, const char *commit, struct error *err);
bool hub_listing_add(struct hub_listing *listing, const char *name, int64_t size, const char *hash,
                     struct error *err);
bool hub_listing_finish(struct hub_listing *listing, struct error *err);

/* Fills an empty listing from the Hub: at `commit`, or if that is NULL, at name->revision. */
bool hub_listing_fetch(struct http *http, const struct hub_name *name, const char *commit,
                       struct hub_listing *listing, struct error *err);
/* Appends the address of a file's content. */
void hub_append_file_url(struct buffer *url, const struct http *http, const struct hub_name *name,
                         const struct hub_listing *listing, const struct hub_file *file);
