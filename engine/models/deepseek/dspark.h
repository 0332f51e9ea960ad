/* DSpark, V4.1's draft head. Its stages are layers like the model's, whose windows are made from
 * the streams that entered some of those. A block of rows, the latest token and then noise, goes
 * through them at once, and a small table makes each guess depend on the one before. */
#pragma once

#include "engine/models/draft_head.h"

#define DSPARK_MAX_STAGES 8
#define DSPARK_MAX_TAPS 8

struct dspark {
    struct draft_head head;
    size_t n_taps, tapped_layers[DSPARK_MAX_TAPS];
    size_t rank; /* of the table */
    int32_t noise_token;
    struct bank experts;

    struct matrix main_proj, markov_embedding, markov_head, confidence;
    const float *main_norm, *final_norm;
};

static inline const struct dspark *dspark_of(const struct model *model)
{
    return model->extras[EXTRA_DRAFTER].weights;
}

/* The head's calls, for so many stages and tokens. */
struct draft_head dspark_head(size_t n_stages, size_t block);
/* Before a layer's attention. It does nothing unless the model has DSpark, and that taps the layer.
 */
void dspark_tap(struct step *step, size_t layer_id);
