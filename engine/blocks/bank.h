/* A bank is a set of like-shaped experts, usually one layer's. It is all that a worker knows of a
 * model: shapes, weight types and an activation.
 *
 * A table that is too large for the coordinator, and is read only by row, is kept as a bank too, so
 * that it is dealt, checked and moved like one. Its "experts" are stripes of `width` rows with only
 * a gate matrix, and its slices are runs of a stripe's rows. The last stripe is padded with zeros.
 */
#pragma once

#include "engine/blocks/expert.h"

#define BANK_MAX_SLICES 64 /* so that a set of an expert's slices is one uint64_t */
#define BANK_MAX_EXPERTS 16384
#define BANK_MAX_HIDDEN 65536
#define BANK_MAX_EXPERT_BYTES GIB /* a worker reads an expert whole */
#define MODEL_MAX_BANKS 1024      /* tables included */
#define MODEL_MAX_TABLES 16
#define TABLE_MAX_ROW_BYTES (16 * KIB)

struct bank {
    uint32_t n_experts;
    uint32_t hidden; /* the length of an expert's input and output */
    uint32_t width;  /* its channels */
    enum weight_type types[EXPERT_MATRIX_COUNT];
    struct activation activation;
    uint64_t table_rows; /* 0 unless it is a table */
};

/* Check the result with bank_check. */
struct bank table_bank(enum weight_type type, uint64_t n_rows, uint32_t cols);
/* A row's codes and scales. */
size_t table_row_bytes(const struct bank *table);
/* In a store, rows lie in blocks that end in a checksum, so that one read gets and checks a row. */
size_t table_block_bytes(const struct bank *table);
size_t table_block_rows(const struct bank *table);
/* The channels that an expert has in the checkpoint: `width`, but for a table's last stripe. */
size_t bank_stored_channels(const struct bank *bank, size_t expert);
/* How many of a list's first banks hold experts: those before any table. */
size_t banks_of_experts(const struct bank *banks, size_t count);

/* Checks the limits above, and that the types and the activation are known. */
bool bank_check(const struct bank *bank, struct error *err);
uint64_t bank_hash(uint64_t seed, const struct bank *bank);

/* 128 channels, or the smallest multiple of the weight types' blocks above that. */
size_t bank_slice_width(const struct bank *bank);
size_t bank_slice_count(const struct bank *bank);
/* The channels of one slice: the last may have fewer than the rest. */
size_t bank_slice_channels(const struct bank *bank, size_t slice);
uint64_t bank_all_slices(const struct bank *bank);

/* The shape of the gate, up or down matrix of `channels` channels, without data. */
struct matrix bank_matrix(const struct bank *bank, int which, size_t channels);
/* The bytes of one plane of such a matrix. */
size_t bank_plane_bytes(const struct bank *bank, int which, int plane, size_t channels);
size_t bank_expert_bytes(const struct bank *bank);
/* The part of a whole expert's matrix that belongs to `count` slices from `first`. */
struct matrix bank_window(const struct bank *bank, int which, const struct matrix *whole,
                          size_t first, size_t count);

static inline size_t slices_count(uint64_t slices)
{
    return (size_t)__builtin_popcountll(slices);
}

/* Removes the lowest slice from a set that is not empty, and returns it. */
static inline size_t slices_pop(uint64_t *slices)
{
    size_t slice = (size_t)__builtin_ctzll(*slices);
    *slices &= *slices - 1;
    return slice;
}
