/* A model's own drafter: a few more layers that guess the tokens after the next. It watches every
 * step, and drafts in passes. A pass is a step with `block` rows for each sequence, which goes
 * through the family's own calls for the layers from model->n_layers on. Nothing that a head does
 * changes the model's logits. */
#pragma once

#include "engine/models/step.h"

#define MAX_DRAFTS 15

/* The weights of an EXTRA_DRAFTER begin with this. */
struct draft_head {
    size_t n_layers;
    size_t block, max_passes; /* a pass drafts `block` tokens; in all, at most MAX_DRAFTS */
    size_t notes_bytes;       /* for sequence_notes */
    bool needs_all_outputs;   /* also of the rows whose logits are not wanted */

    /* After the model's last layer. The step's logits can still be made afterwards. */
    bool (*observe)(struct step *step, struct error *err);
    /* The rows of a sequence begin at the position of its latest token, drawn or drafted, and all
     * hold that token. Each pass has the same sequences. It may change the rows. */
    void (*embed)(struct step *step);
    /* out[n_rows][vocab], for the rows from `first`. */
    void (*logits)(struct step *step, size_t first, size_t n_rows, float *out);
    /* Optional: completes a row's logits, given the token before the one that it drafts. Returns
     * the log-odds that the model will agree. */
    float (*refine)(struct step *step, size_t row, int32_t previous, float *logits);
};

/* NULL if the model has none. */
static inline const struct draft_head *draft_head_of(const struct model *model)
{
    return model->extras[EXTRA_DRAFTER].weights;
}
