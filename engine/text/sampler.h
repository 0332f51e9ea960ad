/* Choosing the next token from logits. One thread uses a sampler at a time. */
#pragma once

#include "engine/text/tokenizer.h"

struct sampling {
    double temperature; /* 0 always takes the likeliest token, the lowest id among equals */
    int64_t top_k;      /* 0 for no limit */
    double top_p, min_p;
    double repetition_penalty;                  /* on prompt and output; 1 for none */
    double presence_penalty, frequency_penalty; /* on the output */
    uint64_t seed;
};

/* What a model's generation_config.json (else its config.json) asks for. */
struct generation_defaults {
    struct sampling sampling;
    struct tokens stop_ids;
};

/* `tokenizer` may be NULL; with it, tokenizer_config.json's eos_token also stops. */
bool generation_defaults_load(struct generation_defaults *defaults, const char *folder,
                              const struct tokenizer *tokenizer, struct error *err);
void generation_defaults_free(struct generation_defaults *defaults);

struct sampler;

struct sampler *sampler_new(size_t vocab, struct error *err);
void sampler_free(struct sampler *sampler);

/* Draws the token that follows `history`, whose first `n_prompt` ids are the prompt. The random
 * number depends only on the seed and on history->count, so a position can be drawn again.
 * Logits are finite, or -INFINITY for tokens that are ruled out, which must not be all. Allocates
 * nothing. */
int32_t sampler_draw(struct sampler *sampler, const struct sampling *sampling, const float *logits,
                     const struct tokens *history, size_t n_prompt);
/* Writes the probability, [vocab], with which sampler_draw picks each token. */
void sampler_distribution(struct sampler *sampler, const struct sampling *sampling,
                          const float *logits, const struct tokens *history, size_t n_prompt,
                          double *probabilities);
