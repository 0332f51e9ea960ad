/* Option tables: one table feeds the flags, the configuration file, --help and the manual page. */
#pragma once

#include "engine/base/common.h"
#include "engine/base/error.h"

#include <stdio.h>

/* What an option's field holds. Set the defaults before parsing. */
enum option_kind {
    OPTION_FLAG,  /* bool */
    OPTION_TEXT,  /* const char *, which lasts until the program ends */
    OPTION_LIST,  /* struct text_list; the option may be repeated */
    OPTION_INT,   /* int64_t, from min to max */
    OPTION_FLOAT, /* double, from min to max */
    OPTION_SIZE,  /* int64_t, in bytes */
};

struct text_list {
    const char *items[256];
    size_t count;
};

/* A table ends with a row of zeros. */
struct option_spec {
    const char *name; /* without the dashes */
    char letter;      /* the short form, or 0 */
    enum option_kind kind;
    size_t offset; /* of the field in the group's struct */
    const char *value_name;
    const char *help;
    double min, max;
};

/* A table, and the struct that it fills. A list of groups ends with one of zeros. */
struct option_group {
    const struct option_spec *specs;
    void *values;
};

struct usage {
    const char *program; /* "shimmer run" */
    const char *operand; /* "MODEL", "[NAME]" if it may be left out, or NULL if none is taken */
    const char *summary;
};

enum options_result {
    OPTIONS_RUN,
    OPTIONS_DONE, /* --help, --man or --version was answered */
    OPTIONS_FAILED,
};

/* Parses argv[1..], then takes what that left unset from the file that --config names. Every
 * program also gets --help, --man, --version, --quiet and --verbose. Call before starting threads.
 */
enum options_result options_parse(const struct usage *usage, const struct option_group *groups,
                                  int argc, char **argv, const char **operand, struct error *err);
/* Which of `names` is the value of a flag such as "--draft". NULL is the first. Returns -1 for any
 * other text. */
int option_choice(const char *flag, const char *text, const char *const *names, size_t count,
                  struct error *err);
/* Logs the error and returns the exit code that it calls for. */
int exit_code_of(const struct error *err);
