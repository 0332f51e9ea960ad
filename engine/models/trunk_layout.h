/* Which type each of the trunk's matrices is run in, and which of them stay in memory. This is
 * arithmetic on shapes, so it also serves a model that was opened from its config. */
#pragma once

#include "engine/models/model.h"

enum trunk_precision {
    TRUNK_STORED,
    TRUNK_Q8,
    TRUNK_Q4,
    TRUNK_PRECISION_COUNT,
};

/* Reads the value of --trunk, which is NULL if it was not given. */
bool trunk_precision_parse(const char *text, enum trunk_precision *precision, struct error *err);
const char *trunk_precision_name(enum trunk_precision precision);

/* The entry's shape, with the type that it is run in. */
struct matrix trunk_entry_shape(const struct model *model, const struct trunk_entry *entry,
                                enum trunk_precision precision);
/* Of the matrices that are multiplied for every token. */
uint64_t trunk_matrix_bytes(const struct model *model, enum trunk_precision precision);
/* Of those among them that differ from the checkpoint's, and so are kept in a file of their own. */
uint64_t trunk_quantised_bytes(const struct model *model, enum trunk_precision precision);

size_t trunk_plane_bytes(const struct matrix *shape, int plane);
/* The rows in a part of about `bytes` of codes: never none, and whole blocks of every plane. */
size_t trunk_part_rows(const struct matrix *shape, size_t bytes);

#define TRUNK_ALIGNMENT 64 /* of each pinned plane */

/* How a budget is used. Scales are always pinned; it is the codes that may be streamed. */
struct trunk_layout {
    uint64_t pinned_bytes, streamed_bytes;
    size_t n_slots, slot_bytes; /* the window that streamed bytes pass through, if there are any */
    size_t gather_bytes;        /* and the room in which a shared expert is put together */
};

/* The smallest budget that works. */
uint64_t trunk_least_bytes(const struct model *model, enum trunk_precision precision);
/* Sets pinned[model->n_entries], which starts as all false. */
struct trunk_layout trunk_lay_out(const struct model *model, enum trunk_precision precision,
                                  uint64_t budget_bytes, bool *pinned);

static inline uint64_t trunk_layout_ram(const struct trunk_layout *layout)
{
    return layout->pinned_bytes + layout->n_slots * layout->slot_bytes + layout->gather_bytes;
}

/* A sentence for the user on what would make a trunk fit, given the memory that it has now. */
void trunk_write_advice(const struct model *model, enum trunk_precision precision,
                        const struct trunk_layout *layout, struct buffer *out);
