#include "engine/base/options.h"

#include "engine/base/log.h"
#include "engine/base/units.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

struct standard_options {
    bool help, version, quiet, verbose;
};

#define FIELD(name) offsetof(struct standard_options, name)
static const struct option_spec standard_specs[] = {
    {"quiet", 'q', OPTION_FLAG, FIELD(quiet), .help = "log only warnings and errors"},
    {"verbose", 'v', OPTION_FLAG, FIELD(verbose), .help = "log details"},
    {"help", 'h', OPTION_FLAG, FIELD(help), .help = "show this help"},
    {"version", 0, OPTION_FLAG, FIELD(version), .help = "show the version"},
    {0},
};

static void print_specs(const struct option_spec *specs)
{
    for (const struct option_spec *spec = specs; spec->name; spec++) {
        char letter[] = {'-', spec->letter, ',', '\0'};
        int width = printf("  %3s --%s %s", spec->letter ? letter : "", spec->name,
                           spec->value_name ? spec->value_name : "");
        printf("%*s%s\n", width < 31 ? 32 - width : 2, "", spec->help);
    }
}

static void print_help(const struct usage *usage, const struct option_group *groups)
{
    printf("Usage: %s%s%s [options]\n\n%s\n\nOptions:\n", usage->program, usage->operand ? " " : "",
           usage->operand ? usage->operand : "", usage->summary);
    for (const struct option_group *group = groups; group->specs; group++)
        print_specs(group->specs);
    print_specs(standard_specs);
}

/* `word` is "--name", "--name=value", "-n" or "-nvalue". Sets `value` if the word carries one. */
static const struct option_spec *find_spec(const struct option_spec *specs, const char *word,
                                           const char **value)
{
    bool is_long = word[1] == '-';
    size_t length = is_long ? strcspn(word + 2, "=") : 0;
    for (const struct option_spec *spec = specs; spec->name; spec++) {
        if (is_long && strlen(spec->name) == length && memcmp(spec->name, word + 2, length) == 0) {
            *value = word[2 + length] ? word + 3 + length : NULL;
            return spec;
        }
        if (!is_long && spec->letter == word[1]) {
            *value = word[2] ? word + 2 : NULL;
            return spec;
        }
    }
    return NULL;
}

static bool store_number(const struct option_spec *spec, void *field, const char *text,
                         struct error *err)
{
    bool whole = spec->kind == OPTION_INT;
    char *end;
    errno = 0;
    int64_t integer = whole ? strtoll(text, &end, 10) : 0;
    double value = whole ? (double)integer : strtod(text, &end);
    if (end == text || *end || errno != 0 || !(value >= spec->min && value <= spec->max))
        return error_set(err, ERROR_USAGE, "--%s takes a %snumber from %.10g to %.10g, not '%s'",
                         spec->name, whole ? "whole " : "", spec->min, spec->max, text);
    if (whole)
        *(int64_t *)field = integer;
    else
        *(double *)field = value;
    return true;
}

static bool store_value(const struct option_spec *spec, void *field, const char *text,
                        struct error *err)
{
    struct text_list *list = field;
    uint64_t bytes;
    switch (spec->kind) {
    case OPTION_TEXT:
        *(const char **)field = text;
        return true;
    case OPTION_LIST:
        if (list->count == COUNT_OF(list->items))
            return error_set(err, ERROR_USAGE, "--%s may be given at most %zu times", spec->name,
                             list->count);
        list->items[list->count++] = text;
        return true;
    case OPTION_SIZE:
        if (!size_parse(text, &bytes))
            return error_set(err, ERROR_USAGE, "--%s takes a size such as 0, 512M or 8G, not '%s'",
                             spec->name, text);
        *(int64_t *)field = (int64_t)bytes;
        return true;
    default:
        return store_number(spec, field, text, err);
    }
}

/* Takes the option at argv[*at], and its value from the next word if need be. */
static bool parse_option(const struct option_group *groups, const struct option_group *standard,
                         int argc, char **argv, int *at, struct error *err)
{
    const char *word = argv[*at], *value = NULL;
    const struct option_group *group = groups;
    const struct option_spec *spec = NULL;
    while (group->specs && !(spec = find_spec(group->specs, word, &value)))
        group++;
    if (!spec) {
        group = standard;
        spec = find_spec(group->specs, word, &value);
    }
    if (!spec)
        return error_set(err, ERROR_USAGE, "unknown option %s", word);
    void *field = (char *)group->values + spec->offset;
    if (spec->kind == OPTION_FLAG) {
        *(bool *)field = true;
        return !value || error_set(err, ERROR_USAGE, "--%s takes no value", spec->name);
    }
    if (!value && *at + 1 == argc)
        return error_set(err, ERROR_USAGE, "%s needs a value (%s)", word, spec->value_name);
    return store_value(spec, field, value ? value : argv[++*at], err);
}

enum options_result options_parse(const struct usage *usage, const struct option_group *groups,
                                  int argc, char **argv, const char **operand, struct error *err)
{
    struct standard_options standard = {0};
    const struct option_group standard_group = {standard_specs, &standard};
    const char *found = NULL;
    bool ok = true, options_ended = false;
    for (int at = 1; ok && at < argc && !standard.help; at++) {
        const char *word = argv[at];
        if (!options_ended && strcmp(word, "--") == 0)
            options_ended = true;
        else if (!options_ended && word[0] == '-' && word[1])
            ok = parse_option(groups, &standard_group, argc, argv, &at, err);
        else if (usage->operand && !found)
            found = word;
        else
            ok = error_set(err, ERROR_USAGE, "unexpected argument '%s'", word);
    }
    if (ok && (standard.help || standard.version)) {
        if (standard.help)
            print_help(usage, groups);
        else
            printf("%.*s %s\n", (int)strcspn(usage->program, " "), usage->program, SHIMMER_VERSION);
        return OPTIONS_DONE;
    }
    if (ok && !found && usage->operand && usage->operand[0] != '[')
        ok = error_set(err, ERROR_USAGE, "%s is missing", usage->operand);
    if (!ok) {
        error_set(err, ERROR_USAGE, "%s; see `%s --help`", err->message, usage->program);
        return OPTIONS_FAILED;
    }
    if (standard.quiet || standard.verbose)
        log_set_level(standard.verbose ? LOG_DEBUG : LOG_WARNING);
    if (operand)
        *operand = found;
    return OPTIONS_RUN;
}

int exit_code_of(const struct error *err)
{
    log_error("%s", err->message);
    return err->kind == ERROR_USAGE ? 2 : 1;
}
