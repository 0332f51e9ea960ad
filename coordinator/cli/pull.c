/* `shimmer pull`: downloads a model and prints its folder. */
#include "coordinator/cli/commands.h"
#include "coordinator/cli/locate.h"
#include "coordinator/hub/hub.h"

#include <stddef.h>

struct pull_options {
    bool update;
};

static const struct option_spec specs[] = {
    {.name = "update",
     .kind = OPTION_FLAG,
     .offset = offsetof(struct pull_options, update),
     .help = "move to the latest commit of the branch or tag"},
    {0},
};

static const struct usage usage = {
    "shimmer pull",
    "MODEL",
    "Downloads hf://org/repo[:QUANT][@revision], or the rest of it, and prints its folder or file.",
};

static bool run_pull(int argc, char **argv, struct error *err)
{
    struct pull_options options = {0};
    const struct option_group groups[] = {{specs, &options}, {0}};
    const char *model = NULL;
    enum options_result parsed = options_parse(&usage, groups, argc, argv, &model, err);
    if (parsed != OPTIONS_RUN)
        return parsed == OPTIONS_DONE;

    struct path folder;
    if ((options.update && !hub_update(model, err)) ||
        !locate_model(model, FILES_ALL, &folder, err))
        return false;
    puts(folder.text);
    return true;
}

const struct command pull_command = {"pull", "download a model and print its folder", run_pull};
