/* Files and paths. Every error names the path. A missing file is ERROR_NOT_FOUND. */
#pragma once

#include "engine/base/buffer.h"

#include <limits.h>
#include <stdint.h>

struct path {
    char text[PATH_MAX];
};

bool path_format(struct path *path, struct error *err, const char *format, ...) PRINTF_LIKE(3, 4);
/* The folder for Shimmer's state: $SHIMMER_HOME, else shimmer/ in the XDG data folder. */
bool path_home(struct path *path, struct error *err);
bool path_exists(const char *path);
bool path_is_folder(const char *path);

/* Creates the folder and its missing parents. */
bool folder_create(const char *path, struct error *err);
/* Removes the folder and all in it, following no link. A missing folder is no error. */
bool folder_remove(const char *path, struct error *err);
/* Makes the renames done in a folder survive a power cut. */
bool folder_sync(const char *path, struct error *err);
bool folder_free_bytes(const char *path, uint64_t *free_bytes, struct error *err);

/* Opens a regular file to read; a pipe or a device in its place is refused and never waited on.
 * Returns the descriptor, or -1. */
int file_open(const char *path, uint64_t *size, struct error *err);
/* Transfers exactly `size` bytes. `path` is only for the error. */
bool file_read_at(int fd, const char *path, uint64_t offset, void *bytes, size_t size,
                  struct error *err);
bool file_write_at(int fd, const char *path, uint64_t offset, const void *bytes, size_t size,
                   struct error *err);
/* Whether a range was never written, so that it reads as zeros and takes no room. */
bool file_is_hole(int fd, uint64_t offset, uint64_t size);
/* Appends all that is left in a file or pipe to `out`, refusing more than `limit` bytes. */
bool file_read_stream(int fd, const char *name, size_t limit, struct buffer *out,
                      struct error *err);
bool file_read(const char *path, size_t limit, struct buffer *out, struct error *err);
/* Replaces the file in one step: after a crash it has the old content or the new. */
bool file_replace(const char *path, const void *bytes, size_t size, struct error *err);

/* Turns a text file's bytes into valid UTF-8 without a byte-order mark, converting from UTF-16 if
 * the mark says so. Refuses other encodings, and Git LFS pointers. Line ends stay as they are. */
bool file_decode_text(struct buffer *content, const char *name, struct error *err);
/* Fails if a file's first bytes are a Git LFS pointer instead of its content. */
bool file_refuse_lfs_pointer(const void *bytes, size_t size, const char *name, struct error *err);
