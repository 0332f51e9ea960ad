/* A pin remembers which commit a revision meant when it was first used, and that commit's files.
 * Several processes may use the same pins at once. `store` is the repository's folder. */
#pragma once

#include "coordinator/hub/listing.h"

/* Fills an empty listing. ERROR_NOT_FOUND means that there is no pin yet. */
bool hub_pin_load(const char *store, const struct hub_name *name, struct hub_listing *listing,
                  struct error *err);
/* Pins the listing. If another process has pinned one first, `listing` becomes that one. */
bool hub_pin_create(const char *store, const struct hub_name *name, struct hub_listing *listing,
                    struct error *err);
bool hub_pin_replace(const char *store, const struct hub_name *name,
                     const struct hub_listing *listing, struct error *err);
