#include "coordinator/hub/selection.h"

#include "coordinator/hub/listing.h"
#include "coordinator/hub/quant.h"
#include "engine/base/common.h"
#include "engine/base/file.h"
#include "engine/base/json.h"

#include <string.h>
#include <sys/stat.h>

#define INDEX "model.safetensors.index.json"
#define SINGLE_FILE "model.safetensors"

static const struct {
    const char *name;
    unsigned groups;      /* that use it */
    unsigned main_groups; /* that can work from it alone */
} known_files[] = {
    {"config.json", FILES_CONFIG | FILES_TEMPLATE, FILES_CONFIG},
    {"generation_config.json", FILES_CONFIG, 0},
    {"tokenizer.json", FILES_TOKENIZER, FILES_TOKENIZER},
    {"tiktoken.model", FILES_TOKENIZER, FILES_TOKENIZER},
    {"tokenizer_config.json", FILES_TOKENIZER | FILES_TEMPLATE, FILES_TEMPLATE},
    {"special_tokens_map.json", FILES_TOKENIZER | FILES_TEMPLATE, 0},
    {"chat_template.jinja", FILES_TEMPLATE, FILES_TEMPLATE},
    {"chat_template.json", FILES_TEMPLATE, FILES_TEMPLATE},
    {INDEX, FILES_WEIGHTS, FILES_WEIGHTS},
    {SINGLE_FILE, FILES_WEIGHTS, FILES_WEIGHTS},
};

bool hub_file_is_in(const char *name, unsigned groups)
{
    for (size_t i = 0; i < COUNT_OF(known_files); i++)
        if (strcmp(name, known_files[i].name) == 0)
            return (known_files[i].groups & groups) != 0;
    return false;
}

bool hub_has_groups(const struct hub_listing *listing, unsigned groups)
{
    for (size_t i = 0; i < COUNT_OF(known_files); i++)
        if (hub_listing_find(listing, known_files[i].name))
            groups &= ~known_files[i].main_groups;
    return groups == 0;
}

bool hub_select(struct hub_listing *listing, unsigned groups, struct error *err)
{
    bool lacks_some = !hub_has_groups(listing, groups);
    if (lacks_some && !hub_has_groups(listing, FILES_WEIGHTS) && !hub_refuse_quants(listing, err))
        return false;
    if (!hub_has_groups(listing, groups & FILES_WEIGHTS))
        return error_set(err, ERROR_UNSUPPORTED,
                         "it has neither " SINGLE_FILE " nor " INDEX
                         "; choose a repository with safetensors or GGUF weights, not .bin");
    if (!hub_has_groups(listing, groups & FILES_CONFIG))
        return error_set(err, ERROR_NOT_FOUND,
                         "it has no config.json; choose a repository in the transformers layout");
    for (size_t i = 0; i < listing->n_files; i++)
        listing->files[i].is_wanted = hub_file_is_in(listing->files[i].name, groups);
    struct hub_file *single = hub_listing_find(listing, SINGLE_FILE);
    if (single && hub_listing_find(listing, INDEX))
        single->is_wanted = false;
    return true;
}

static bool select_shard(struct hub_listing *listing, const char *name, struct error *err)
{
    struct hub_file *shard = hub_listing_find(listing, name);
    const char *suffix = strrchr(name, '.');
    if (!shard || !suffix || strcmp(suffix, ".safetensors") != 0)
        return error_set(err, ERROR_INVALID,
                         INDEX " names '%.200s', which is not a safetensors file at the top of "
                               "the repository; try another revision",
                         name);
    shard->is_wanted = true;
    return true;
}

bool hub_select_shards(struct hub_listing *listing, const char *folder, struct error *err)
{
    const struct hub_file *index_file = hub_listing_find(listing, INDEX);
    if (!index_file || !index_file->is_wanted)
        return true;
    struct path path;
    struct json *index =
        path_format(&path, err, "%s/" INDEX, folder) ? json_load(path.text, err) : NULL;
    if (!index)
        return false;
    const struct json *map = json_get(index, "weight_map");
    bool ok = (json_kind(map) == JSON_OBJECT && json_count(map) > 0) ||
              error_set(err, ERROR_INVALID, "%s has no weight_map", path.text);
    for (struct json_member tensor = {0}; ok && json_next(map, &tensor);)
        ok = select_shard(listing, json_string(tensor.value, ""), err);
    json_free(index);
    return ok;
}

bool hub_file_is_at(const struct hub_file *file, const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode) &&
           (uint64_t)status.st_size == file->size;
}

static bool holds_wanted(const struct hub_listing *listing, const char *folder, struct error *err)
{
    for (size_t i = 0; i < listing->n_files; i++) {
        const struct hub_file *file = &listing->files[i];
        struct path path;
        if (file->is_wanted && (!path_format(&path, err, "%s/%s", folder, file->name) ||
                                !hub_file_is_at(file, path.text)))
            return false;
    }
    return true;
}

bool hub_folder_is_complete(struct hub_listing *listing, const char *quant, unsigned groups,
                            const char *folder)
{
    struct error why_not;
    if (*quant)
        return hub_select_quant(listing, quant, &why_not) &&
               holds_wanted(listing, folder, &why_not);
    return path_is_folder(folder) && hub_select(listing, groups, &why_not) &&
           holds_wanted(listing, folder, &why_not) &&
           hub_select_shards(listing, folder, &why_not) && holds_wanted(listing, folder, &why_not);
}
