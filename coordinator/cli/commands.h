/* The commands of `shimmer`. Each parses its own options from argv[1..]. */
#pragma once

#include "engine/base/options.h"

struct command {
    const char *name;
    const char *summary; /* its line in `shimmer --help` */
    bool (*run)(int argc, char **argv, struct error *err);
};

extern const struct command tokenize_command;
extern const struct command template_command;
extern const struct command pull_command __attribute__((weak));
