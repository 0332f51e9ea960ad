/* The coordinator's record of a spread model: spread.json in $SHIMMER_HOME/models/NAME/, beside the
 * trunk, the config and the tokenizer. Which worker has which slice is not recorded here; the
 * workers say so in each handshake. */
#pragma once

#include "coordinator/cluster/atlas.h"
#include "coordinator/cluster/crew.h"
#include "coordinator/spread/placement.h"
#include "engine/base/file.h"
#include "engine/models/model.h"

#define MANIFEST_FILE "spread.json"
#define MAX_NAME_BYTES 96

struct drive_share {
    uint64_t drive_id;
    double share;
    size_t group;
    double copy_share;
};

struct manifest {
    struct path folder;
    char name[MAX_NAME_BYTES + 1];
    struct path source; /* an absolute path, or hf://org/repo */
    uint64_t spread_id, fingerprint;
    uint64_t trunk_checksum; /* 0 until the trunk is whole */
    bool complete;           /* the trunk and every slice have been stored */
    /* Of the file of each extra that came after the trunk, or 0. */
    uint64_t added_checksums[EXTRA_COUNT];
    bool is_adding; /* an extra was begun; the rest of the record is still without it */
    /* The workers have `n_stored_copies`. Those after the first `n_copies` are being given up. */
    size_t n_copies, n_stored_copies;

    /* The first `n_staying` hold the model; the rest still have slices to hand over. */
    struct roster workers;
    size_t n_staying;
    size_t n_shares;
    struct drive_share shares[MAX_TARGETS];
    size_t n_banks, n_draft_banks; /* all, and the last of those */
    struct bank banks[MODEL_MAX_BANKS];
};

/* Each copy is a stored model of its own. The ids count down from the spread's: a worker that is
 * asked for none in particular takes the highest, which is then the first copy, and the copies of a
 * spread can be told without its record. */
static inline uint64_t copy_id(uint64_t spread_id, size_t copy)
{
    return spread_id - copy;
}

static inline bool is_copy_of(uint64_t id, uint64_t spread_id)
{
    return spread_id - id < MAX_COPIES;
}

/* The folder of the spread model with this name, whether or not it exists. A name that could not
 * be a plain folder's is ERROR_USAGE. */
bool manifest_folder(const char *name, struct path *folder, struct error *err);
bool manifest_exists(const char *folder);

/* Free the result with free. ERROR_NOT_FOUND if the folder has none. */
struct manifest *manifest_load(const char *folder, struct error *err);
struct manifest *manifest_load_named(const char *name, struct error *err);
bool manifest_save(const struct manifest *manifest, struct error *err);
/* Fails, saying how to finish, unless the model is complete and has its drafter's file. */
bool manifest_check_complete(const struct manifest *manifest, struct error *err);

/* Keeps others from changing the model until the descriptor is closed. Returns it, or -1. */
int manifest_lock(const char *folder, struct error *err);
