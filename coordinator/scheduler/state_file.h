/* One conversation's state as a file; docs/formats.md has the layout. The caller opens and locks
 * it. */
#pragma once

#include "engine/models/sequence.h"

#define STATE_FILE_VERSION 1

struct state_header {
    char magic[8];
    uint64_t version, key;
    uint64_t capacity; /* the positions that the file is laid out for */
    uint64_t count, first_wanted, snapshots[2];
    uint64_t checksum; /* of the ids and the state */
    uint64_t header_checksum;
    uint64_t drafter_checksum; /* goes on from `checksum`; a file may lack the drafter's state */
};

/* ERROR_UNSUPPORTED if it is of a later version. */
bool state_file_read_header(int fd, const char *path, struct state_header *header,
                            struct error *err);
/* ids[header->count], not yet checked. */
bool state_file_read_ids(int fd, const char *path, const struct state_header *header, int32_t *ids,
                         struct error *err);
/* The drafter's state stays zero if the file lacks it, which only makes for worse drafts. */
bool state_file_read(int fd, const char *path, const struct state_header *header,
                     struct sequence *sequence, struct error *err);
/* The file already has the first `n_same` positions, laid out for the sequence's capacity. */
bool state_file_write(int fd, const char *path, uint64_t key, const struct sequence *sequence,
                      size_t n_same, struct state_header *header, struct error *err);
