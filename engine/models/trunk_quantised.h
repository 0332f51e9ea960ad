/* The file that keeps a trunk's quantised matrices from one run to the next: a header page, then
 * the matrices in the model's order. One thread owns it, and one process at a time has it open. */
#pragma once

#include "engine/base/file.h"
#include "engine/kernels/compute.h"
#include "engine/models/trunk_files.h"
#include "engine/models/trunk_layout.h"

/* Where one of the trunk's entries is read from, and its shape there. */
struct trunk_place {
    struct matrix shape;
    struct extent planes[PLANE_COUNT];
    bool quantised;
};

struct quantised_file {
    /* Set by the caller. The checkpoint's files that hold the quantised entries must be open. */
    const struct model *model;
    const struct compute *compute;
    struct trunk_files *files;
    struct trunk_place *places; /* [model->n_entries]; opening fills the quantised ones' planes */
    enum trunk_precision precision;
    uint64_t fingerprint;
    uint64_t budget_bytes; /* of memory, for making it */
    const char *folder;    /* or NULL for trunks/ in Shimmer's home */

    struct path path;
    int lock;
    uint64_t size, checksum;
};

/* Makes the file unless its header shows it to be the right one, and adds it to `files`. On success
 * it must be closed. */
bool quantised_open(struct quantised_file *file, struct error *err);
/* For when its blocks do not add up to the checksum. */
bool quantised_repair(struct quantised_file *file, struct error *err);
/* Lets other processes have their turn. The file stays among `files`. */
void quantised_close(struct quantised_file *file);

/* The checksum is the sum of this over the blocks of trunk_blocks_add, in any order. */
uint64_t quantised_block_hash(uint64_t file_offset, const void *bytes, size_t size);
