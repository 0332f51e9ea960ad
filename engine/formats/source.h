/* Where a checkpoint's files are read from: a folder, or a server that answers byte ranges.
 * One thread uses a source at a time. */
#pragma once

#include "engine/base/file.h"

#include <stdint.h>

struct source_file {
    char *name; /* relative to the checkpoint's top */
    uint64_t size;
    bool is_made; /* it is not stored and has no size: only source_load gives it */
};

/* An implementation embeds this as its first member. */
struct source {
    const char *location; /* a folder's path, hf://org/repo, or a GGUF file in one of those */
    const char *parent;   /* where the files are, if that is not `location` */
    bool is_folder;       /* if so, source_path gives paths that can be opened */
    size_t n_files;
    const struct source_file *files; /* those at the top, sorted by name */
    /* Reads exactly `size` bytes of one of `files`. */
    bool (*read)(struct source *source, const struct source_file *file, uint64_t offset,
                 void *bytes, size_t size, struct error *err);
    /* Optional: see file_is_hole. */
    bool (*is_hole)(struct source *source, const struct source_file *file, uint64_t offset,
                    uint64_t size);
    /* For a source with files that are made: appends the content of one. */
    bool (*make)(struct source *source, const struct source_file *file, struct buffer *out,
                 struct error *err);
    void (*close)(struct source *source);
};

/* Orders files by name, for qsort. */
int source_compare_files(const void *a, const void *b);

struct source *source_open_folder(const char *location, struct error *err);
/* Also lists, as "../NAME", the files of the folder above that are wanted, if it can be read. */
struct source *source_open_folder_and_above(const char *location,
                                            bool (*is_wanted)(const char *name), struct error *err);
void source_close(struct source *source);
bool source_path(const struct source *source, const char *name, struct path *path,
                 struct error *err);
/* False also where the source cannot tell. */
bool source_is_hole(struct source *source, size_t file, uint64_t offset, uint64_t size);
/* NULL if there is no such file. */
const struct source_file *source_find(const struct source *source, const char *name);
/* Appends a whole file of at most `limit` bytes to `out`. */
bool source_load(struct source *source, const char *name, size_t limit, struct buffer *out,
                 struct error *err);
/* Copies such a file into a folder, under its own name. */
bool source_save(struct source *source, const char *name, size_t limit, const char *folder,
                 struct error *err);
