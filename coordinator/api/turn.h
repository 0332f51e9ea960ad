/* The model's turn: draws each token from its logits, and reads the tokens into events. What it
 * draws depends on nothing but the order, the prompt and the logits. It is prepared on the
 * preparer's thread, runs on the scheduler's and is finished on the loop's, never on two at once.
 */
#pragma once

#include "coordinator/api/constraint.h"
#include "coordinator/api/prompting.h"
#include "engine/text/reader.h"

/* Set the first three members, and zero the rest. */
struct turn {
    struct served_model *model;
    const struct order *order;
    struct sampling sampling;

    struct model_input input;
    /* The counts so far and, once it is over, how it finished. */
    struct completion_event tally;
    /* Events for the owner to take: each is followed by its text and a NUL. */
    struct buffer news;
    struct error failure; /* ERROR_NONE unless it could not go on */

    struct constraint *constraint;
    struct reply_reader *reader;
    struct stop_filter stops;
    struct buffer text; /* of one kind, gathered to make one event of each token */
    enum completion_event_kind text_kind;
    size_t n_calls;
    bool is_cut; /* by a stop string or a call too many: the rest is dropped */
};

/* `index` says which prompt of a list. */
bool turn_prepare(struct turn *turn, size_t index, struct api_error *error);
/* After that, call turn_add_image for as long as the turn lacks images. */
bool turn_lacks_images(const struct turn *turn);
bool turn_add_image(struct turn *turn, struct api_error *error);
void turn_report_progress(struct turn *turn, size_t n_cached, size_t n_known);
/* As a request's `choose`. */
bool turn_choose(struct turn *turn, const float *logits, const struct tokens *history,
                 int32_t *token);
/* Lets out what was held back, and completes the tally. */
void turn_finish(struct turn *turn);
void turn_free(struct turn *turn);
