/* What the clerk does with the files of banks: `sweep`, and the requests from `inventory` to
 * `verify` in wire.proto. The clerk's thread owns the desk. Start from {.store = ..., .progress =
 * ...}. */
#pragma once

#include "proto/records.h"
#include "worker/store/bank_file.h"

#include <stdatomic.h>

/* The copies of a model have consecutive ids and are written together, so each gets a slot. */
#define DESK_MODELS 4

/* A file stays open from one request to the next. */
struct open_bank {
    bool is_open;
    struct stored_model model;
    struct bank_file file;
    struct arena arena;
};

struct desk {
    const struct store *store;
    atomic_uint_fast64_t *progress; /* raised as long work advances */
    struct open_bank whole[MAX_DRIVES * DESK_MODELS], partial[MAX_DRIVES * DESK_MODELS];
    struct buffer records;
};

/* Closes the open files and frees the memory. The desk can be used again. */
void desk_clear(struct desk *desk);

bool desk_inventory(struct desk *desk, const Wire__ModelRef *ref, struct buffer *held,
                    struct error *err);
bool desk_sweep(struct desk *desk, const Wire__ModelRef *ref, struct error *err);
/* Makes a partial file for the slices in the payload, fills it from an earlier attempt and from
 * what the drive holds, and lists those still `needed`. */
bool desk_begin(struct desk *desk, const Wire__BankRef *ref, const struct message *message,
                struct buffer *needed, struct error *err);
bool desk_put(struct desk *desk, const Wire__Slices *slices, const struct message *message,
              struct error *err);
bool desk_commit(struct desk *desk, const Wire__BankRef *ref, struct error *err);
/* Completes `slices`, whose checksums go into the array given. */
bool desk_get(struct desk *desk, Wire__Slices *slices, uint64_t checksums[BANK_MAX_SLICES],
              struct buffer *payload, struct error *err);
/* Damage is no failure: it is counted, and the first is described in `damage`. */
bool desk_verify(struct desk *desk, const Wire__BankRef *ref, Wire__Verified *verified,
                 struct error *damage, struct error *err);
