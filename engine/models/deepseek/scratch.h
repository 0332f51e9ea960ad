/* What the forward pass keeps for a step. A layer may leave out rows that no wanted logit depends
 * on, so there are two numberings: a `row` of the step, and a `slot` among the rows still active.
 */
#pragma once

#include "engine/models/deepseek/deepseek.h"

/* What a row carries from one sublayer to the next. */
struct carried {
    size_t n_before; /* the rows of its sequence before it in the step */
    size_t recalled; /* its place among the rows that read an Engram table */
    float *streams;  /* [n_streams][hidden] */
    struct hyper_mix mix;
    float *window_turns, *memory_turns;
    struct selection entries, blocks;
};

struct scratch {
    struct carried *carried; /* [row] */
    uint8_t *window_items;   /* [row], packed */

    size_t n_active;
    size_t *active; /* [slot]: its row */

    /* Each is [slot][its width]. */
    float *collapsed, *x, *update, *shared_update, *guess;
    float *wide; /* the widest values: normalised streams, what Engram recalls, or the heads */
    float *logits, *table_rows;
    float *kv, *gates, *latents, *keys;
    float *q_low_rank, *index_queries, *index_weights;
    float *group_in, *group_out, *o_low_rank;
    float *taps, *markov_logits; /* for DSpark: [row][n_taps][hidden], and [vocab] */
    uint64_t *table_row_ids;
    struct indexer_row *indexer_rows;
    struct sparse_attention_row *attention_rows;
    struct shared_expert_scratch shared;
};

void *deepseek_prepare(struct step *step);

static inline const struct step_row *row_in(const struct step *step, size_t slot)
{
    return &step->rows[((const struct scratch *)step->scratch)->active[slot]];
}

static inline struct carried *carried_in(const struct step *step, size_t slot)
{
    const struct scratch *scratch = step->scratch;
    return &scratch->carried[scratch->active[slot]];
}

/* Calls task(step, slot, context) for every slot, on the pool when there are enough of them. */
void deepseek_each_slot(struct step *step, void (*task)(struct step *, size_t, const void *),
                        const void *context);

/* Whether a layer must see a row, and whether it must compute the row's output. */
bool deepseek_needs_input(const struct step *step, size_t layer_id, const struct step_row *row);
bool deepseek_needs_output(const struct step *step, size_t layer_id, const struct step_row *row);

/* The attention sublayer, from x to update. It drops the rows whose output is not needed. */
bool deepseek_attend(struct step *step, size_t layer_id, struct error *err);
/* Puts the active rows in a layer's window, from x, and attends to nothing. */
void deepseek_fill_window(struct step *step, size_t layer_id);
/* From the tokens to the streams, with every row active. */
void deepseek_embed_rows(struct step *step);
/* out[n_rows][vocab], for the rows from `first`, with this final norm. */
void deepseek_project_logits(struct step *step, const float *norm, size_t first, size_t n_rows,
                             float *out);
