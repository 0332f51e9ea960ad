/* What the Hugging Face tools have already downloaded. Their cache is only ever read, and is
 * optional: each function returns false if it has nothing to offer. */
#pragma once

#include "coordinator/hub/listing.h"
#include "engine/base/file.h"

/* The folder of a commit's files. */
bool hub_cache_snapshot(const struct hub_name *name, const char *commit, struct path *folder);
/* Fills an empty listing, without hashes, from the cached files of name->revision. */
bool hub_cache_list(const struct hub_name *name, struct hub_listing *listing, struct path *folder);
/* The absolute path of a file with this content, from any cached commit. */
bool hub_cache_find(const struct hub_name *name, const char *commit, const struct hub_file *file,
                    struct path *path);
