/* A spread model's slices, served from the stores. */
#pragma once

#include "worker/shelf.h"
#include "worker/store/store.h"

/* A bank's file that is missing, partial or damaged counts as holding nothing. */
struct shelf *shelf_open_stored(const struct store *store, uint64_t spread_id, struct error *err);
