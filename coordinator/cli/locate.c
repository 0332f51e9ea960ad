#include "coordinator/cli/locate.h"

#include "coordinator/hub/hub.h"
#include "coordinator/spread/manifest.h"
#include "engine/formats/model_path.h"
#include "engine/models/model.h"

#include <errno.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define HUB_PAGE "https://huggingface.co/"

static bool has_suffix(const char *text, const char *suffix)
{
    size_t size = strlen(text), suffix_size = strlen(suffix);
    return size >= suffix_size && strcasecmp(text + size - suffix_size, suffix) == 0;
}

static bool locate_beside(const char *file, struct path *folder, struct error *err)
{
    if (model_path_is_gguf(file))
        return path_format(folder, err, "%s", file);
    if (!has_suffix(file, ".safetensors") && !has_suffix(file, "config.json") &&
        !has_suffix(file, ".index.json"))
        return error_set(
            err, ERROR_INVALID,
            "%s is not a model; give the folder that holds config.json, or a GGUF file", file);
    struct path copy;
    return path_format(&copy, err, "%s", file) &&
           path_format(folder, err, "%s", dirname(copy.text));
}

static bool find_spread(const char *name, struct path *folder)
{
    struct error why_not;
    return manifest_folder(name, folder, &why_not) && manifest_exists(folder->text);
}

static bool explain_missing(const char *model, struct error *err)
{
    bool is_page = strncmp(model, HUB_PAGE, strlen(HUB_PAGE)) == 0;
    struct path guess;
    struct hub_name name;
    if (path_format(&guess, err, HUB_SCHEME "%s", is_page ? model + strlen(HUB_PAGE) : model) &&
        hub_name_parse(guess.text, &name, err))
        return error_set(err, ERROR_NOT_FOUND,
                         "there is no folder %s; for the model on Hugging Face, write %s", model,
                         name.text);
    return error_set(
        err, ERROR_NOT_FOUND,
        "there is no folder %s'%.500s'; give a checkpoint folder, a GGUF file or hf://org/repo",
        strchr(model, '/') ? "" : "or spread model named ", model);
}

static bool locate_local(const char *model, struct path *folder, struct error *err)
{
    /* A spread model often has the name of the folder that it came from, which is then ./NAME. */
    if (find_spread(model, folder))
        return true;
    if (path_is_folder(model))
        return model_path_resolve(model, folder, err);
    if (path_exists(model))
        return locate_beside(model, folder, err);
    if (errno == EACCES || has_suffix(model, ".gguf"))
        return error_errno(err, errno, "cannot open %s", model);
    return explain_missing(model, err);
}

bool locate_model(const char *model, unsigned files, struct path *folder, struct error *err)
{
    return hub_is_name(model) ? hub_fetch(model, files, folder, err)
                              : locate_local(model, folder, err);
}

struct source *locate_source(const char *model, struct error *err)
{
    if (hub_is_name(model))
        return hub_open_source(model, err);
    struct path folder;
    return locate_local(model, &folder, err) ? model_path_open(folder.text, err) : NULL;
}

bool locate_runnable_model(const char *model, struct path *folder, struct error *err)
{
    if (hub_is_name(model)) {
        struct source *source = locate_model(model, FILES_CONFIG, folder, err)
                                    ? model_path_open(folder->text, err)
                                    : NULL;
        struct model *described =
            source ? model_open(source, &(struct model_request){.config_only = true}, err) : NULL;
        bool runnable = described != NULL;
        model_close(described);
        source_close(source);
        if (!runnable)
            return false;
    }
    if (!locate_model(model, FILES_ALL, folder, err))
        return false;
    if (!manifest_exists(folder->text))
        return true;
    struct manifest *manifest = manifest_load(folder->text, err);
    bool complete = manifest && manifest_check_complete(manifest, err);
    free(manifest);
    return complete;
}
