/* A shelf's cached pieces, remembered across restarts. The file is only advice: if it is missing,
 * damaged or of another version, the cache starts cold. */
#pragma once

#include "worker/shelf.h"

/* Writes to the shelf's hot_path, unless none of it is cached. */
void hot_set_save(const struct shelf *shelf, const struct cache *cache);
/* Gives the remembered pieces their heat back, and appends them to `pieces` as pointers, hottest
 * first. */
void hot_set_load(struct shelf *shelf, struct cache *cache, struct buffer *pieces);
