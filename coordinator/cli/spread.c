#include "coordinator/spread/spread.h"
#include "coordinator/cli/commands.h"
#include "coordinator/cli/locate.h"
#include "coordinator/cluster/discovery.h"
#include "coordinator/cluster/keyring.h"
#include "coordinator/hub/hub.h"
#include "engine/formats/gguf/names.h"
#include "engine/formats/model_path.h"

#include <libgen.h>
#include <stdlib.h>
#include <strings.h>

struct spread_options {
    const char *name, *workers, *key_file;
    int64_t local_workers, copies;
    bool repair;
};

#define FIELD(name) offsetof(struct spread_options, name)
static const struct option_spec specs[] = {
    {"name", 0, OPTION_TEXT, FIELD(name), "NAME",
     "what to call it (default: the model's own name)"},
    {"workers", 0, OPTION_TEXT, FIELD(workers), "HOST:PORT,...|auto",
     "the workers to hold it (default: the same as before)"},
    KEY_FILE_OPTION(FIELD(key_file)),
    {"local-workers", 0, OPTION_INT, FIELD(local_workers), "N",
     "N workers on this machine instead, started whenever it runs", 1, MAX_WORKERS},
    {"copies", 0, OPTION_INT, FIELD(copies), "N",
     "copies of each slice, on different workers (default: as before, or 1)", 1, MAX_COPIES},
    {"repair", 0, OPTION_FLAG, FIELD(repair),
     .help = "check every byte, and replace what is damaged"},
    {0},
};

/* hf://org/Model-GGUF:Q4_K_M becomes Model-Q4_K_M, and a QUANT that is a file's name that. */
static bool name_on_hub(const char *model, struct path *name, struct error *err)
{
    struct hub_name hub;
    if (!hub_name_parse(model, &hub, err))
        return false;
    if (!*hub.quant || gguf_has_suffix(hub.quant) || strchr(hub.quant, '/'))
        return path_format(name, err, "%s", *hub.quant ? hub.quant : hub.repo);
    char *dash = strrchr(hub.repo, '-');
    if (dash && strcasecmp(dash, "-GGUF") == 0)
        *dash = '\0';
    return path_format(name, err, "%s-%s", hub.repo, hub.quant);
}

/* The last part of the path, less a GGUF file's numbering and suffix. */
static bool own_name(const char *model, struct path *name, struct error *err)
{
    struct path whole;
    if (hub_is_name(model)
            ? !name_on_hub(model, &whole, err)
            : !model_path_absolute(model, &whole) && !path_format(&whole, err, "%s", model))
        return false;
    const char *last = basename(whole.text);
    size_t size = gguf_has_suffix(last) ? gguf_part_of(last).stem_size : strlen(last);
    return path_format(name, err, "%.*s", (int)size, last);
}

static bool list_workers(const struct spread_options *options, struct roster *workers,
                         struct error *err)
{
    if (discovery_is_asked_for(options->workers) && !options->local_workers)
        return discovery_list(workers, &(struct discovery_filter){.needs_stores = true}, err);
    return roster_from_options(workers, options->workers, options->local_workers, err);
}

static bool spread_main(int argc, char **argv, struct error *err)
{
    static const struct usage usage = {
        "shimmer spread", "MODEL",
        "Reads a checkpoint once, keeps its trunk here and deals its experts' slices over the\n"
        "workers' drives. Given a spread model's name, resumes it, moves it to other workers, or\n"
        "changes its number of copies."};
    struct spread_options options = {0};
    const struct option_group groups[] = {{specs, &options}, {0}};
    const char *model;
    enum options_result parsed = options_parse(&usage, groups, argc, argv, &model, err);
    if (parsed != OPTIONS_RUN)
        return parsed == OPTIONS_DONE;

    struct roster workers = {0};
    struct path name, folder;
    if (!keyring_choose(options.key_file, err) || !list_workers(&options, &workers, err) ||
        !own_name(model, &name, err))
        return false;
    struct spread_request request = {options.name ? options.name : name.text,
                                     model,
                                     locate_source,
                                     &workers,
                                     options.repair,
                                     (size_t)options.copies};
    if (manifest_folder(model, &folder, err) && manifest_exists(folder.text)) {
        if (options.name && strcmp(options.name, model) != 0)
            return error_set(err, ERROR_USAGE,
                             "%s is a spread model, which keeps its name; for a folder of that "
                             "name, write ./%s",
                             model, model);
        request.name = model;
        request.origin = NULL;
    }
    return spread_model(&request, err);
}

const struct command spread_command = {"spread", "deal a model's experts over workers' drives",
                                       spread_main};
