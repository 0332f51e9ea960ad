/* The commands of `shimmer`. Each parses its own options from argv[1..]. */
#pragma once

#include "engine/base/options.h"

struct command {
    const char *name;
    const char *summary; /* its line in `shimmer --help` */
    bool (*run)(int argc, char **argv, struct error *err);
};

extern const struct command run_command, chat_command, serve_command, perplexity_command,
    bench_command, plan_command, spread_command, status_command, verify_command, rm_command,
    pull_command, tokenize_command, template_command, key_command;
