/* Which of a repository's files a command needs. */
#pragma once

#include "engine/base/error.h"

/* The groups of files that a command uses. Only these are downloaded. */
enum model_files {
    FILES_CONFIG = 1,    /* config.json, generation_config.json */
    FILES_TOKENIZER = 2, /* the vocabulary, and tokenizer_config.json */
    FILES_TEMPLATE = 4,  /* the chat template, tokenizer_config.json and config.json */
    FILES_WEIGHTS = 8,
    FILES_ALL = 15,
};

struct hub_file;
struct hub_listing;

/* Sets is_wanted on the files of `groups`, a sum of enum model_files. Of a sharded checkpoint that
 * is only the index. Fails if there is no config or no weights, and they were asked for. */
bool hub_select(struct hub_listing *listing, unsigned groups, struct error *err);
/* Adds the shards that the index names, if one is wanted. It must be in `folder` by now. */
bool hub_select_shards(struct hub_listing *listing, const char *folder, struct error *err);
/* Whether any of the groups uses a file of this name. */
bool hub_file_is_in(const char *name, unsigned groups);
/* Whether the listing has the main file of each group. */
bool hub_has_groups(const struct hub_listing *listing, unsigned groups);

/* Whether `path` is a regular file, or a link to one, of the listed size. */
bool hub_file_is_at(const struct hub_file *file, const char *path);
/* Selects the groups and their shards, or the GGUF model unless `quant` is empty, and tells whether
 * all of them are in `folder`. */
bool hub_folder_is_complete(struct hub_listing *listing, const char *quant, unsigned groups,
                            const char *folder);
