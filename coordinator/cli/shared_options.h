/* The options that several commands share. */
#pragma once

#include "coordinator/scheduler/generate.h"
#include "engine/base/options.h"

extern const struct option_spec runner_specs[]; /* fills a struct runner_options */
extern const struct runner_options runner_defaults;

/* What was not given is NaN or -1, and is then taken from the model's generation_config.json. */
struct answer_options {
    int64_t max_tokens, top_k, seed;
    double temperature, top_p, min_p, repetition_penalty, presence_penalty, frequency_penalty;
    const char *system, *reasoning_effort;
    bool no_thinking, ignore_eos;
};

extern const struct option_spec answer_specs[];
extern const struct answer_options answer_defaults;

/* The settings of an answer. They borrow from `defaults`. */
struct generation generation_from_options(const struct answer_options *options,
                                          const struct generation_defaults *defaults);
/* Reads ids such as "1,2,3" or "[1, 2, 3]". */
bool parse_token_ids(const char *text, struct tokens *tokens, struct error *err);
/* Reads a text file, or stdin for "-", as UTF-8. */
bool read_text_input(const char *path, struct buffer *text, struct error *err);
