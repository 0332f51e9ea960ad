#include "coordinator/cli/shared_options.h"

#include "engine/base/file.h"
#include "engine/base/hash.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define MAX_INPUT_BYTES (64 * MIB)
#define MAX_POSITIONS (1 << 24)

#define RUNNER(name) offsetof(struct runner_options, name)
const struct option_spec runner_specs[] = {
    {"workers", 0, OPTION_TEXT, RUNNER(workers), "HOST:PORT,...|auto", "use these running workers"},
    KEY_FILE_OPTION(RUNNER(key_file)),
    {"local-workers", 0, OPTION_INT, RUNNER(local_workers), "N",
     "start N workers on this machine (default 1)", 1, MAX_WORKERS},
    {"cache", 0, OPTION_SIZE, RUNNER(cache_bytes), "SIZE",
     "RAM for each local worker's hot experts (default: what is free)"},
    {"threads", 't', OPTION_INT, RUNNER(threads), "N", "threads (default: one for each core)", 1,
     POOL_MAX_THREADS},
    {"ctx", 0, OPTION_INT, RUNNER(context), "N", "the most tokens in a conversation", 1,
     MAX_POSITIONS},
    {"chunk", 0, OPTION_INT, RUNNER(chunk), "N", "prompt tokens computed together (default 512)", 1,
     MAX_COMPUTE_ROWS},
    {"isa", 0, OPTION_TEXT, RUNNER(isa), "NAME",
     "scalar, avx2, avxvnni, avx512 or neon (default: the best here)"},
    {"trunk", 0, OPTION_TEXT, RUNNER(trunk), "q8|q4",
     "quantise the trunk, once, to fit less memory (default: as stored)"},
    {"draft", 0, OPTION_TEXT, RUNNER(draft), "auto|on|off",
     "check guessed tokens together (default auto: while it pays)"},
    {"precise", 0, OPTION_FLAG, RUNNER(precise), .help = "keep activations and caches in f32"},
    {0},
};
const struct runner_options runner_defaults = {.cache_bytes = -1, .answer_positions = SIZE_MAX};

#define ANSWER(name) offsetof(struct answer_options, name)
const struct option_spec answer_specs[] = {
    {"max-tokens", 'n', OPTION_INT, ANSWER(max_tokens), "N",
     "the most tokens in an answer (default: until it ends)", 0, INT32_MAX},
    {"system", 0, OPTION_TEXT, ANSWER(system), "TEXT", "a system message"},
    {"no-thinking", 0, OPTION_FLAG, ANSWER(no_thinking),
     .help = "ask a reasoning model to answer at once"},
    {"reasoning-effort", 0, OPTION_TEXT, ANSWER(reasoning_effort), "LEVEL",
     "how long it reasons, such as low, high or max"},
    {"ignore-eos", 0, OPTION_FLAG, ANSWER(ignore_eos), .help = "go on past the end of the answer"},
    {"temp", 0, OPTION_FLOAT, ANSWER(temperature), "T",
     "temperature; 0 is greedy (default, as for the rest: the model's)", 0, 100},
    {"top-k", 0, OPTION_INT, ANSWER(top_k), "K", "draw from the K likeliest tokens; 0 for all", 0,
     INT32_MAX},
    {"top-p", 0, OPTION_FLOAT, ANSWER(top_p), "P", "draw from the likeliest that add up to P", 0,
     1},
    {"min-p", 0, OPTION_FLOAT, ANSWER(min_p), "P", "drop tokens under P times the likeliest", 0, 1},
    {"repeat-penalty", 0, OPTION_FLOAT, ANSWER(repetition_penalty), "X",
     "discourage tokens seen before; 1 for none", 0.01, 100},
    {"presence-penalty", 0, OPTION_FLOAT, ANSWER(presence_penalty), "X",
     "subtract X from tokens in the answer", -100, 100},
    {"frequency-penalty", 0, OPTION_FLOAT, ANSWER(frequency_penalty), "X",
     "subtract X for each time in the answer", -100, 100},
    {"seed", 0, OPTION_INT, ANSWER(seed), "N", "make the draws repeatable", 0, 0x1p63},
    {0},
};
const struct answer_options answer_defaults = {-1, -1, -1, NAN, NAN, NAN, NAN, NAN, NAN};

static void override(double *setting, double given)
{
    if (!isnan(given))
        *setting = given;
}

struct generation generation_from_options(const struct answer_options *options,
                                          const struct generation_defaults *defaults)
{
    struct generation generation = {
        .sampling = defaults->sampling,
        .max_tokens = options->max_tokens < 0 ? SIZE_MAX : (size_t)options->max_tokens,
        .stop_ids = options->ignore_eos ? NULL : &defaults->stop_ids,
    };
    struct sampling *sampling = &generation.sampling;
    override(&sampling->temperature, options->temperature);
    override(&sampling->top_p, options->top_p);
    override(&sampling->min_p, options->min_p);
    override(&sampling->repetition_penalty, options->repetition_penalty);
    override(&sampling->presence_penalty, options->presence_penalty);
    override(&sampling->frequency_penalty, options->frequency_penalty);
    if (options->top_k >= 0)
        sampling->top_k = options->top_k;
    sampling->seed = options->seed >= 0 ? (uint64_t)options->seed : random_id() >> 11;
    return generation;
}

bool parse_token_ids(const char *text, struct tokens *tokens, struct error *err)
{
    static const char separators[] = "[], \t\r\n";
    for (const char *at = text + strspn(text, separators); *at; at += strspn(at, separators)) {
        char *end;
        long long id = strtoll(at, &end, 10);
        if (!isdigit((unsigned char)*at) || id > INT32_MAX || !strchr(separators, *end))
            return error_set(err, ERROR_USAGE, "--tokens takes ids such as 1,2,3, not '%.20s'", at);
        if (!tokens_append(tokens, (int32_t)id, err))
            return false;
        at = end;
    }
    return tokens->count > 0 || error_set(err, ERROR_USAGE, "--tokens needs at least one id");
}

bool read_text_input(const char *path, struct buffer *text, struct error *err)
{
    /* Not file_read: a pipe, as from the shell's <(...), is a fair way to give a prompt. */
    bool is_stdin = strcmp(path, "-") == 0;
    const char *name = is_stdin ? "the input" : path;
    FILE *file = is_stdin ? stdin : fopen(path, "re");
    if (!file)
        return error_errno(err, errno, "cannot open %s", path);
    bool ok = file_read_stream(fileno(file), name, MAX_INPUT_BYTES, text, err) &&
              file_decode_text(text, name, err);
    if (!is_stdin)
        fclose(file);
    return ok;
}
