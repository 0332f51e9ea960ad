/* One conversation's state: the tokens computed so far, and the regions that the model's family
 * declared. A paged region takes memory only as it fills, and can be cut at any position. A fixed
 * one is overwritten as positions pass, so it can go back only to a snapshot, or to the zeros that
 * it holds at position 0. One thread at a time may use a sequence. */
#pragma once

#include "engine/models/model.h"
#include "engine/text/tokens.h"

/* One for the latest prompt, and one for the prompt before, in case the last message is edited. */
#define SEQUENCE_SNAPSHOTS 2

struct sequence {
    const struct model *model;
    size_t capacity;      /* positions */
    struct tokens tokens; /* one for each position whose state is present */
    size_t *offsets;      /* of each region in `state` */
    uint8_t *state;       /* the fixed regions, each snapshot of them, and the paged regions */
    size_t fixed_bytes;   /* 0 if the model has no use for snapshots */
    /* Of the latest rows. Until it is passed, the fixed regions serve no earlier logits. */
    size_t first_wanted;
    size_t n_snapshots;
    struct snapshot {
        size_t count; /* of positions */
        uint8_t *bytes;
    } snapshots[SEQUENCE_SNAPSHOTS]; /* the earliest first */
    /* Drafted positions, which may be taken back, and the fixed regions as they were before each.
     */
    size_t first_drafted, n_drafted, n_backups;
    uint8_t *backups;
    struct images *images; /* of the prompt that is being computed, or NULL; borrowed */
};

/* The memory of a full sequence, with its snapshots. */
uint64_t sequence_bytes(const struct model *model, size_t capacity);

struct sequence *sequence_new(const struct model *model, size_t capacity, struct error *err);
void sequence_free(struct sequence *sequence);
/* `to` is another sequence of the same model. It becomes what `from` would after a rewind to
 * `count`, and must have room for that. */
void sequence_copy(struct sequence *to, const struct sequence *from, size_t count);
/* Gives back the memory of positions that were forgotten. */
void sequence_trim(struct sequence *sequence);

/* Page-aligned. */
void *sequence_region(const struct sequence *sequence, size_t region);
/* The draft head's own memory. It starts as zeros, and is never rewound. */
void *sequence_notes(const struct sequence *sequence);
/* The part of `fixed_bytes` that comes before the drafter's. */
size_t sequence_main_fixed_bytes(const struct sequence *sequence);

/* Makes the present position one to rewind to, at the cost of the earliest snapshot. A family may
 * put off work for rows whose logits are not wanted, so call it only when the last row's were. */
void sequence_snapshot(struct sequence *sequence);
/* Forgets the positions from `count` on. With fixed regions it goes further back, to the latest
 * snapshot at or before `count` or else to 0: tokens.count says where it ended. */
void sequence_rewind(struct sequence *sequence, size_t count);
/* Undoes a step that failed and may have advanced the fixed regions. It too can lose positions. */
void sequence_recover(struct sequence *sequence);

/* The next step's rows from position `first` on are `count` drafts. */
bool sequence_begin_drafts(struct sequence *sequence, size_t first, size_t count,
                           struct error *err);
/* Where a family must copy a fixed region before the row at this position changes it; or NULL. */
void *sequence_backup(const struct sequence *sequence, size_t region, size_t position);
/* Makes that copy. */
void sequence_back_up(const struct sequence *sequence, size_t region, size_t position);
/* After the step: takes back the drafts from tokens.count on. */
void sequence_end_drafts(struct sequence *sequence);
