/* A worker's stores: one folder on each drive, with a subfolder for each spread model.
 * docs/formats.md describes the files. A store does not change once open, so any thread may use
 * it; the files are the only shared state. */
#pragma once

#include "engine/base/file.h"
#include "engine/base/options.h"
#include "proto/banks.h"
#include "proto/socket.h"

struct store_drive {
    const char *path;
    uint64_t id, device;
};

struct store {
    size_t n_drives;
    struct store_drive drives[MAX_DRIVES];
    int64_t room_bytes; /* the most to use on each drive, or -1 */
};

/* One model's description on one drive. */
struct stored_model {
    struct path folder;
    uint64_t spread_id, fingerprint;
    const char *name;
    size_t n_banks, n_added_banks; /* all, and the last of those */
    const struct bank *banks;
};

/* Makes the folders that are missing. The paths must outlive the store. */
bool store_open(struct store *store, const struct text_list *paths, int64_t room_bytes,
                struct error *err);

/* It is named by the model's id, so that no text from the network ever becomes a path. */
bool store_model_folder(const struct store *store, size_t drive, uint64_t spread_id,
                        struct path *folder, struct error *err);
/* Gives every drive the model's description, or adds the banks that its own lacks. */
bool store_create_model(const struct store *store, const Wire__StoredModel *model,
                        struct error *err);
/* ERROR_NOT_FOUND if the drive lacks the model. */
bool store_load_model(const struct store *store, size_t drive, uint64_t spread_id,
                      struct arena *arena, struct stored_model *model, struct error *err);
/* The same from the drive that has it with the most banks, since one may have missed an addition.
 */
bool store_find_model(const struct store *store, uint64_t spread_id, struct arena *arena,
                      struct stored_model *model, struct error *err);
bool store_remove_model(const struct store *store, uint64_t spread_id, struct error *err);

/* A drive's space and models, allocated from the arena. */
Wire__Drive *store_describe_drive(const struct store *store, size_t drive, struct arena *arena,
                                  struct error *err);
