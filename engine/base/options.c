#include "engine/base/options.h"

#include "engine/base/arena.h"
#include "engine/base/config_file.h"
#include "engine/base/file.h"
#include "engine/base/log.h"
#include "engine/base/manual.h"
#include "engine/base/units.h"

#include <assert.h>
#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define MAX_OPTIONS 96
#define MAX_NAME 40

struct standard_options {
    const char *config;
    bool help, man, version, quiet, verbose;
};

#define FIELD(name) offsetof(struct standard_options, name)
static const struct option_spec standard_specs[] = {
    {"config", 0, OPTION_TEXT, FIELD(config), "FILE",
     "read options from lines of `name = value`; flags win"},
    {"quiet", 'q', OPTION_FLAG, FIELD(quiet), .help = "log only warnings and errors"},
    {"verbose", 'v', OPTION_FLAG, FIELD(verbose), .help = "log details"},
    {"help", 'h', OPTION_FLAG, FIELD(help), .help = "show this help"},
    {"man", 0, OPTION_FLAG, FIELD(man), .help = "print it as a manual page"},
    {"version", 0, OPTION_FLAG, FIELD(version), .help = "show the version"},
    {0},
};

/* An option, and where it has been set. */
struct slot {
    const struct option_spec *spec;
    void *field;
    bool flagged;
    size_t line; /* in the file, or 0 */
};

struct parser {
    struct slot slots[MAX_OPTIONS];
    size_t n_slots;
    struct standard_options standard;
    /* In a file the operand is one more option: MODEL is `model`. */
    const char *operand;
    char operand_name[MAX_NAME];
    struct option_spec operand_spec;
};

/* Values from a file last as long as those from argv do. */
static struct arena file_values;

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

static void print_manual(const struct usage *usage, const struct option_group *groups)
{
    manual_print_opening(usage);
    puts(".SH OPTIONS");
    for (const struct option_group *group = groups; group->specs; group++)
        manual_print_options(group->specs);
    manual_print_options(standard_specs);
}

static void add_slot(struct parser *parser, const struct option_spec *spec, void *values)
{
    assert(parser->n_slots < MAX_OPTIONS && strlen(spec->name) < MAX_NAME);
    parser->slots[parser->n_slots++] = (struct slot){spec, (char *)values + spec->offset};
}

static void add_slots(struct parser *parser, const struct option_spec *specs, void *values)
{
    for (const struct option_spec *spec = specs; spec->name; spec++)
        add_slot(parser, spec, values);
}

static void add_operand_slot(struct parser *parser, const char *operand)
{
    char *name = parser->operand_name;
    for (const char *at = operand; *at && name < parser->operand_name + MAX_NAME - 1; at++)
        if (isupper((unsigned char)*at))
            *name++ = (char)tolower((unsigned char)*at);
    parser->operand_spec = (struct option_spec){parser->operand_name, 0, OPTION_TEXT, 0, operand};
    add_slot(parser, &parser->operand_spec, (void *)&parser->operand);
    parser->slots[parser->n_slots - 1].flagged = parser->operand != NULL;
}

/* By its letter, or else by the first `length` bytes of `name`. */
static struct slot *find_slot(struct parser *parser, char letter, const char *name, size_t length)
{
    for (size_t i = 0; i < parser->n_slots; i++) {
        const struct option_spec *spec = parser->slots[i].spec;
        if (letter ? spec->letter == letter
                   : strlen(spec->name) == length && memcmp(spec->name, name, length) == 0)
            return &parser->slots[i];
    }
    return NULL;
}

/* The edits that turn the first `length` bytes of `typed` into `name`. A swap is one. */
static size_t edit_distance(const char *typed, size_t length, const char *name)
{
    size_t cost[MAX_NAME + 1][MAX_NAME + 1] = {0}, name_length = strlen(name);
    for (size_t i = 0; i <= length; i++) {
        for (size_t j = 0; j <= name_length; j++) {
            size_t best = i + j;
            if (i > 0 && j > 0)
                best = min_size(min_size(cost[i - 1][j], cost[i][j - 1]) + 1,
                                cost[i - 1][j - 1] + (typed[i - 1] != name[j - 1]));
            if (i > 1 && j > 1 && typed[i - 1] == name[j - 2] && typed[i - 2] == name[j - 1])
                best = min_size(best, cost[i - 2][j - 2] + 1);
            cost[i][j] = best;
        }
    }
    return cost[length][name_length];
}

/* Adds the option that was probably meant, if one is near, to an error about an unknown one. */
static bool suggest(const struct parser *parser, const char *dashes, const char *typed,
                    size_t length, struct error *err)
{
    const char *nearest = NULL;
    length = min_size(length, MAX_NAME);
    size_t least = length / 3 + 1;
    for (size_t i = 0; i < parser->n_slots && length > 2; i++) {
        const char *name = parser->slots[i].spec->name;
        size_t distance = edit_distance(typed, length, name);
        /* As `temperature` for `temp`, or `key` for `api-key`. */
        if (memmem(name, strlen(name), typed, length) || memmem(typed, length, name, strlen(name)))
            distance = min_size(distance, length / 3);
        if (distance < least) {
            least = distance;
            nearest = name;
        }
    }
    return nearest &&
           error_set(err, ERROR_USAGE, "%s (did you mean %s%s?)", err->message, dashes, nearest);
}

static bool store_switch(const struct option_spec *spec, const char *dashes, bool *field,
                         const char *text, struct error *err)
{
    static const char *const words[] = {"false", "true", "no", "yes", "off", "on", "0", "1"};
    for (size_t i = 0; i < COUNT_OF(words); i++) {
        if (strcasecmp(text, words[i]) == 0) {
            *field = i % 2;
            return true;
        }
    }
    return error_set(err, ERROR_USAGE, "%s%s takes no value but true or false, not '%s'", dashes,
                     spec->name, text);
}

static bool store_number(const struct option_spec *spec, const char *dashes, void *field,
                         const char *text, struct error *err)
{
    bool whole = spec->kind == OPTION_INT;
    char *end;
    errno = 0;
    int64_t integer = whole ? strtoll(text, &end, 10) : 0;
    double value = whole ? (double)integer : strtod(text, &end);
    if (end == text || *end || errno != 0 || !(value >= spec->min && value <= spec->max))
        return error_set(err, ERROR_USAGE, "%s%s takes a %snumber from %.10g to %.10g, not '%s'",
                         dashes, spec->name, whole ? "whole " : "", spec->min, spec->max, text);
    if (whole)
        *(int64_t *)field = integer;
    else
        *(double *)field = value;
    return true;
}

/* `dashes` goes before the name in an error, so that it reads as the user wrote it. */
static bool store_value(const struct option_spec *spec, const char *dashes, void *field,
                        const char *text, struct error *err)
{
    struct text_list *list = field;
    uint64_t bytes;
    switch (spec->kind) {
    case OPTION_FLAG:
        return store_switch(spec, dashes, field, text, err);
    case OPTION_TEXT:
        *(const char **)field = text;
        return true;
    case OPTION_LIST:
        if (list->count == COUNT_OF(list->items))
            return error_set(err, ERROR_USAGE, "%s%s may be given at most %zu times", dashes,
                             spec->name, list->count);
        list->items[list->count++] = text;
        return true;
    case OPTION_SIZE:
        if (!size_parse(text, &bytes))
            return error_set(err, ERROR_USAGE, "%s%s takes a size such as 0, 512M or 8G, not '%s'",
                             dashes, spec->name, text);
        *(int64_t *)field = (int64_t)bytes;
        return true;
    default:
        return store_number(spec, dashes, field, text, err);
    }
}

/* Takes the option at argv[*at], which is "--name", "--name=value", "-n" or "-nvalue", and its
 * value from the next word if need be. */
static bool parse_option(struct parser *parser, int argc, char **argv, int *at, struct error *err)
{
    const char *word = argv[*at], *name = word + 2;
    bool is_long = word[1] == '-';
    size_t length = is_long ? strcspn(name, "=") : 0;
    struct slot *slot = find_slot(parser, (char)(is_long ? 0 : word[1]), name, length);
    if (!slot) {
        error_set(err, ERROR_USAGE, "unknown option %s", word);
        return suggest(parser, "--", name, length, err);
    }
    const char *value = name[length] ? name + length + is_long : NULL;
    if (!value && slot->spec->kind == OPTION_FLAG)
        value = "true";
    if (!value && *at + 1 == argc)
        return error_set(err, ERROR_USAGE, "%s needs a value (%s)", word, slot->spec->value_name);
    slot->flagged = true;
    return store_value(slot->spec, "--", slot->field, value ? value : argv[++*at], err);
}

/* Copies a value out of the file, and does for a leading ~/ what the shell does in a flag. */
static const char *keep_value(const struct config_entry *entry, struct error *err)
{
    const char *value = entry->value ? entry->value : "true", *home = getenv("HOME");
    struct path expanded;
    if (!entry->quoted && strncmp(value, "~/", 2) == 0) {
        if (!home || !*home) {
            error_set(err, ERROR_USAGE, "HOME is not set, so write the path without ~");
            return NULL;
        }
        if (!path_format(&expanded, err, "%s%s", home, value + 1))
            return NULL;
        value = expanded.text;
    }
    const char *kept = arena_copy_text(&file_values, value);
    if (!kept)
        error_no_memory(err, "an option's value");
    return kept;
}

static bool apply_entry(struct parser *parser, const struct config_entry *entry, size_t line,
                        struct error *err)
{
    const char *name = entry->name;
    struct slot *slot = find_slot(parser, 0, name, strlen(name));
    if (!slot) {
        error_set(err, ERROR_USAGE, "unknown option '%.*s'", MAX_NAME, name);
        return suggest(parser, "", name, strlen(name), err);
    }
    const struct option_spec *spec = slot->spec;
    const struct standard_options *standard = &parser->standard;
    if (slot->field == &standard->config || slot->field == &standard->help ||
        slot->field == &standard->man || slot->field == &standard->version)
        return error_set(err, ERROR_USAGE, "--%s is only for the command line", name);
    if (slot->line && spec->kind != OPTION_LIST)
        return error_set(err, ERROR_USAGE, "%s is already set on line %zu; keep one of the two",
                         name, slot->line);
    slot->line = line;
    if (entry->value ? !*entry->value && !entry->quoted : spec->kind != OPTION_FLAG)
        return error_set(err, ERROR_USAGE, "%s needs a value (%s)", name,
                         spec->value_name ? spec->value_name : "true or false");
    /* A value that a flag overrides is still checked, or the file would fail on a later day. */
    union {
        struct text_list list;
        const char *text;
        int64_t integer;
        double real;
        bool on;
    } overridden = {0};
    const char *value = keep_value(entry, err);
    return value && store_value(spec, "", slot->flagged ? &overridden : slot->field, value, err);
}

static bool read_config(struct parser *parser, const char *path, struct error *err)
{
    struct buffer content = {0};
    struct config_reader reader;
    bool ok = file_read(path, CONFIG_MAX_BYTES, &content, err) &&
              config_start(&reader, &content, path, err);
    while (ok) {
        struct config_entry entry;
        if (!config_next(&reader, &entry, err) ||
            (entry.name && !apply_entry(parser, &entry, reader.line, err)))
            ok = error_context(err, "%s:%zu", path, reader.line);
        else if (!entry.name)
            break;
    }
    buffer_free(&content);
    return ok;
}

static bool parse_words(struct parser *parser, const struct usage *usage, int argc, char **argv,
                        struct error *err)
{
    bool ok = true, options_ended = false;
    for (int at = 1; ok && at < argc && !parser->standard.help; at++) {
        const char *word = argv[at];
        if (!options_ended && strcmp(word, "--") == 0)
            options_ended = true;
        else if (!options_ended && word[0] == '-' && word[1])
            ok = parse_option(parser, argc, argv, &at, err);
        else if (usage->operand && !parser->operand)
            parser->operand = word;
        else
            ok = error_set(err, ERROR_USAGE, "unexpected argument '%s'", word);
    }
    return ok;
}

/* Whether a flag asked about the program, and was answered. */
static bool describe(const struct standard_options *asked, const struct usage *usage,
                     const struct option_group *groups)
{
    if (asked->help)
        print_help(usage, groups);
    else if (asked->man)
        print_manual(usage, groups);
    else if (asked->version)
        printf("%.*s %s\n", (int)strcspn(usage->program, " "), usage->program, SHIMMER_VERSION);
    return asked->help || asked->man || asked->version;
}

static bool check_operand(const struct parser *parser, const struct usage *usage, struct error *err)
{
    if (parser->operand || !usage->operand || usage->operand[0] == '[')
        return true;
    if (!parser->standard.config)
        return error_set(err, ERROR_USAGE, "%s is missing", usage->operand);
    return error_set(err, ERROR_USAGE, "%s is missing; add `%s = ...` to %s", usage->operand,
                     parser->operand_name, parser->standard.config);
}

enum options_result options_parse(const struct usage *usage, const struct option_group *groups,
                                  int argc, char **argv, const char **operand, struct error *err)
{
    struct parser parser = {0};
    for (const struct option_group *group = groups; group->specs; group++)
        add_slots(&parser, group->specs, group->values);
    add_slots(&parser, standard_specs, &parser.standard);
    bool ok = parse_words(&parser, usage, argc, argv, err);
    const struct standard_options flags = parser.standard;
    if (ok && describe(&flags, usage, groups))
        return OPTIONS_DONE;
    if (usage->operand)
        add_operand_slot(&parser, usage->operand);
    if (!ok || (flags.config && !read_config(&parser, flags.config, err)) ||
        !check_operand(&parser, usage, err)) {
        error_set(err, ERROR_USAGE, "%s; see `%s --help`", err->message, usage->program);
        return OPTIONS_FAILED;
    }
    /* Either flag wins over both of the file's. */
    const struct standard_options *level = flags.quiet || flags.verbose ? &flags : &parser.standard;
    if (level->quiet || level->verbose)
        log_set_level(level->verbose ? LOG_DEBUG : LOG_WARNING);
    if (operand)
        *operand = parser.operand;
    return OPTIONS_RUN;
}

int option_choice(const char *flag, const char *text, const char *const *names, size_t count,
                  struct error *err)
{
    for (size_t i = 0; i < count; i++)
        if (!text || strcmp(text, names[i]) == 0)
            return (int)i;
    struct buffer list = {0};
    for (size_t i = 0; i < count; i++)
        buffer_printf(&list, "%s%s", i == 0 ? "" : i + 1 < count ? ", " : " or ", names[i]);
    error_set(err, ERROR_USAGE, "%s takes %s, not '%.20s'", flag, buffer_text(&list), text);
    buffer_free(&list);
    return -1;
}

int exit_code_of(const struct error *err)
{
    log_error("%s", err->message);
    return err->kind == ERROR_USAGE ? 2 : 1;
}
