/* A bank is a set of like-shaped experts, usually one layer's. It is all that a worker knows of a
 * model: shapes, weight types and an activation. */
#pragma once

#include "engine/blocks/expert.h"

#define BANK_MAX_SLICES 64 /* so that a set of an expert's slices is one uint64_t */
#define BANK_MAX_EXPERTS 16384
#define BANK_MAX_HIDDEN 65536
#define MODEL_MAX_BANKS 1024

struct bank {
    uint32_t n_experts;
    uint32_t hidden; /* the length of an expert's input and output */
    uint32_t width;  /* its channels */
    enum weight_type types[EXPERT_MATRIX_COUNT];
    struct activation activation;
};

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
