#include "coordinator/cli/commands.h"
#include "engine/base/log.h"

#include <errno.h>
#include <string.h>

static const struct command *const commands[] = {
    &run_command,  &chat_command,     &serve_command,    &perplexity_command, &bench_command,
    &plan_command, &spread_command,   &status_command,   &verify_command,     &rm_command,
    &pull_command, &tokenize_command, &template_command,
};

static void print_help(FILE *out)
{
    fputs("Usage: shimmer COMMAND [options]\n\n"
          "Runs Mixture-of-Experts models with the experts on the drives of several machines.\n\n"
          "Commands:\n",
          out);
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        fprintf(out, "  %-12s%s\n", commands[i]->name, commands[i]->summary);
    fputs("\nMODEL is a checkpoint folder, hf://org/repo, or the name of a spread model.\n"
          "`shimmer COMMAND --help` lists a command's options.\n",
          out);
}

static bool dispatch(int argc, char **argv, struct error *err)
{
    const char *word = argv[0];
    if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0 || strcmp(word, "help") == 0) {
        print_help(stdout);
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
