/* Holds an answer to `tool_choice` and `response_format`, a token at a time. Reasoning is left
 * free. It is made on the preparer's thread, and then belongs to the scheduler's. */
#pragma once

#include "coordinator/api/order.h"

struct constraint;

/* The model and the order must outlive it. */
struct constraint *constraint_new(struct served_model *model, const struct order *order,
                                  struct reply_form form, struct api_error *error);
void constraint_free(struct constraint *constraint);

/* Sets to -INFINITY those of scores[vocab] whose tokens may not come next, given the channel that
 * the reply is in. False if none is left. */
bool constraint_mask(struct constraint *constraint, enum reply_channel channel, float *scores);
/* The next token is part of the JSON that `response_format` asks for. */
bool constraint_is_in_json(const struct constraint *constraint);
/* Takes the token that was drawn from those scores. False if a grammar could not follow it. */
bool constraint_accept(struct constraint *constraint, int32_t id);
/* Nothing more may be written. */
bool constraint_is_over(const struct constraint *constraint);
