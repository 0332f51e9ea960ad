/* From a prompt to an answer, a token at a time. */
#pragma once

#include "coordinator/scheduler/runner.h"
#include "engine/text/reader.h"
#include "engine/text/sampler.h"

#include <signal.h>

enum finish_reason {
    FINISH_STOP,   /* the model ended its answer */
    FINISH_LENGTH, /* the limit or the context was reached */
    FINISH_INTERRUPTED,
};

struct generation {
    struct sampling sampling;
    size_t max_tokens;
    bool last_turn; /* no prompt will follow, so a snapshot is not worth a step of its own */
    struct reply_form reply;
    /* Each of these may be NULL. */
    const struct json *tools; /* that the prompt offered, as in OpenAI's request */
    const struct tokens *stop_ids;
    const struct tokenizer *tokenizer;
    const struct logits_sink *logits;
    void (*on_text)(const char *text, size_t size);      /* gets only valid UTF-8 */
    void (*on_reasoning)(const char *text, size_t size); /* the same */
    const volatile sig_atomic_t *interrupted;
};

struct answer_call {
    struct buffer name, arguments;
};

/* Start from {0}. */
struct answer {
    struct tokens tokens; /* with the stop token, if there was one */
    struct buffer text;   /* without special tokens, reasoning and calls */
    struct buffer reasoning;
    struct answer_call *calls;
    size_t n_calls;
    enum finish_reason finish;
    size_t n_prefilled, n_decoded; /* positions computed */
    size_t n_drafted, n_accepted;
    double prefill_s, decode_s;
};

/* Computes only the part of the prompt that the sequence does not already hold. */
bool generate(struct runner *runner, struct sequence *sequence, const struct tokens *prompt,
              const struct generation *generation, struct answer *answer, struct error *err);
double answer_prefill_rate(const struct answer *answer);
double answer_decode_rate(const struct answer *answer);
void answer_free(struct answer *answer);
