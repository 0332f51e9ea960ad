/* A source that reads one commit's files from the Hub by byte ranges, and stores nothing. A read of
 * a whole file is checked against its hash; a part of one cannot be. */
#pragma once

#include "coordinator/hub/listing.h"
#include "engine/formats/source.h"

/* Takes over `http` and the content of `listing`, also when it fails. */
struct source *hub_ranges_open(struct http *http, const struct hub_name *name,
                               struct hub_listing *listing, struct error *err);
