#include "coordinator/cli/commands.h"
#include "engine/base/log.h"
#include "engine/base/manual.h"

#include <errno.h>
#include <string.h>

static const struct command *const commands[] = {
    &run_command,  &chat_command,   &serve_command,    &perplexity_command, &bench_command,
    &plan_command, &spread_command, &status_command,   &verify_command,     &rm_command,
    &key_command,  &pull_command,   &tokenize_command, &template_command,
};

static const struct usage usage = {
    "shimmer", "COMMAND",
    "Runs Mixture-of-Experts models with the experts on the drives of several machines."};
static const char notes[] =
    "MODEL is a checkpoint folder, a GGUF file, hf://org/repo, or the name of a spread model.\n"
    "`shimmer COMMAND --help` lists a command's options.";

static void print_help(FILE *out)
{
    fprintf(out, "Usage: %s %s [options]\n\n%s\n\nCommands:\n", usage.program, usage.operand,
            usage.summary);
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        fprintf(out, "  %-12s%s\n", commands[i]->name, commands[i]->summary);
    fprintf(out, "\n%s\n", notes);
}

static void print_manual(void)
{
    manual_print_opening(&usage);
    puts(".SH COMMANDS");
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        manual_print_item(commands[i]->name, commands[i]->summary);
    manual_print_paragraph(notes);
}

static bool dispatch(int argc, char **argv, struct error *err)
{
    const char *word = argv[0];
    if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0 || strcmp(word, "help") == 0) {
        print_help(stdout);
        return true;
    }
    if (strcmp(word, "--man") == 0) {
        print_manual();
        return true;
    }
    if (strcmp(word, "--version") == 0) {
        puts("shimmer " SHIMMER_VERSION);
        return true;
    }
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        if (strcmp(word, commands[i]->name) == 0)
            return commands[i]->run(argc, argv, err);
    return error_set(err, ERROR_USAGE, "unknown command '%s'; see `shimmer --help`", word);
}

int main(int argc, char **argv)
{
    if (argc < 2) {
        print_help(stderr);
        return 2;
    }
    struct error err = {0};
    if (!dispatch(argc - 1, argv + 1, &err))
        return exit_code_of(&err);
    if (fflush(stdout) != 0 || ferror(stdout)) {
        error_errno(&err, errno, "cannot write the output");
        return exit_code_of(&err);
    }
    return 0;
}
