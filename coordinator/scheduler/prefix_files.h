/* The prefix cache on disk: a file for each conversation, which only its owner can read. A file is
 * brought up to date by writing what is new. A damaged one is deleted, and a drive that fails costs
 * only the cache. Several servers may share the folder. One thread owns this. */
#pragma once

#include "engine/models/sequence.h"

/* What decides how much of a prompt a conversation's state can serve. */
struct prefix {
    const int32_t *ids;
    size_t count, first_wanted, snapshots[SEQUENCE_SNAPSHOTS]; /* 0 where there is none */
};

/* Where a sequence was saved or loaded. Zeroed, it has no file. */
struct prefix_origin {
    uint64_t id, checksum;
    size_t n_same; /* positions that have not changed since */
};

struct prefix_files;

/* `key` tells whose files these are; those of other models count towards the limit too. A limit of
 * -1 is the default. */
struct prefix_files *prefix_files_open(const struct model *model, uint64_t key, int64_t limit_bytes,
                                       struct error *err);
void prefix_files_close(struct prefix_files *files);
uint64_t prefix_files_bytes(const struct prefix_files *files);

size_t prefix_files_count(const struct prefix_files *files);
/* Valid until the next load or save. Another model's file has no tokens. */
const struct prefix *prefix_files_at(const struct prefix_files *files, size_t index);
/* Into a new sequence. After a failure the file is no longer listed, and the sequence is of no use.
 */
bool prefix_files_load(struct prefix_files *files, size_t index, struct sequence *sequence,
                       struct prefix_origin *origin);
/* Makes room by deleting the files that were used longest ago. */
void prefix_files_save(struct prefix_files *files, const struct sequence *sequence,
                       struct prefix_origin *origin);

struct prefix prefix_of(const struct sequence *sequence);
