/* The bytes of each token id, and the id of each run of bytes. Start from {0}. */
#pragma once

#include "engine/base/buffer.h"

#include <stdint.h>

#define VOCABULARY_MAX_IDS (1 << 22)

struct vocabulary_entry {
    uint32_t offset, size; /* in `bytes`; an id without a token has size 0 */
    bool special;          /* the vendor's mark: not part of an answer's text */
    bool control;          /* never read out of a prompt's literal text */
};

struct vocabulary {
    struct buffer bytes;
    struct buffer entries; /* struct vocabulary_entry, by id */
    int32_t *slots;        /* a hash table of ids, -1 where empty */
    size_t n_slots, n_findable;
};

/* Gives an unused id its bytes. vocabulary_find knows only the tokens that are `findable`. */
bool vocabulary_add(struct vocabulary *vocabulary, int64_t id, const char *bytes, size_t size,
                    bool findable, struct error *err);
/* The id, or -1. */
int32_t vocabulary_find(const struct vocabulary *vocabulary, const char *bytes, size_t size);
/* One more than the highest id. */
size_t vocabulary_size(const struct vocabulary *vocabulary);
/* NULL for an id without a token. Adding a token moves the entries. */
struct vocabulary_entry *vocabulary_entry(const struct vocabulary *vocabulary, int64_t id);
void vocabulary_free(struct vocabulary *vocabulary);
