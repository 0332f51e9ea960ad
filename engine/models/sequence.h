/* One conversation's state: the tokens computed so far, and the regions that the model's family
 * declared. A region takes memory only as it fills. */
#pragma once

#include "engine/models/model.h"
#include "engine/text/tokens.h"

struct sequence {
    const struct model *model;
    size_t capacity;      /* positions */
    struct tokens tokens; /* one for each position whose state is present */
    size_t *offsets;      /* of each region in `state` */
    uint8_t *state;
};

/* The memory of a full sequence. */
uint64_t sequence_bytes(const struct model *model, size_t capacity);

struct sequence *sequence_new(const struct model *model, size_t capacity, struct error *err);
void sequence_free(struct sequence *sequence);

/* Page-aligned. */
void *sequence_region(const struct sequence *sequence, size_t region);
/* Forgets the positions from `count` on. */
void sequence_rewind(struct sequence *sequence, size_t count);
