/* The files that a trunk lies in: the checkpoint's, and after them that of its quantised matrices.
 * They are read past the page cache, or mapped. If a mapped file is cut short, its bytes read as
 * zeros instead of ending the process, and trunk_files_check says so. One thread owns the set, and
 * one thread at a time makes or frees sets; any thread may read. */
#pragma once

#include "engine/base/drive_file.h"
#include "engine/models/model.h"

struct trunk_files;

/* The source must be a folder. */
struct trunk_files *trunk_files_new(const struct source *source, struct error *err);
void trunk_files_free(struct trunk_files *files);

/* Opens one of the checkpoint's files, unless it is open. */
bool trunk_files_open(struct trunk_files *files, uint32_t file, struct error *err);
/* The file numbered source->n_files. */
bool trunk_files_open_extra(struct trunk_files *files, const char *path, struct error *err);
void trunk_files_close_extra(struct trunk_files *files);
/* A hash of the sizes and change times of the checkpoint's files that are open. */
uint64_t trunk_files_stamp(const struct trunk_files *files);

/* Returns where in `room` the bytes are. It is page-aligned, and of drive_room(size) bytes. */
const uint8_t *trunk_files_read(const struct trunk_files *files, struct extent extent, size_t size,
                                uint8_t *room, struct error *err);
/* With `by_row`, touching a page reads no others. */
const uint8_t *trunk_files_map(struct trunk_files *files, struct extent extent, size_t size,
                               bool by_row, struct error *err);
/* Fails if what was taken from a mapping may have been wrong. */
bool trunk_files_check(const struct trunk_files *files, struct error *err);
