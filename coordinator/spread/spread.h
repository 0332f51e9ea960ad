/* Spreading a model over workers' drives: for the first time, after an interruption, or again over
 * other workers. All three are one procedure, which compares what the workers hold with what they
 * should. */
#pragma once

#include "coordinator/spread/manifest.h"
#include "engine/formats/source.h"

struct spread_request {
    const char *name;
    const char *origin; /* the checkpoint, or NULL for the one that the manifest names */
    struct source *(*open_source)(const char *origin, struct error *err);
    const struct roster *workers; /* empty to keep the present ones */
    bool repair;
    size_t n_copies; /* 0 for as many as before, or one */
};

/* Prints each worker's share on stdout. */
bool spread_model(const struct spread_request *request, struct error *err);
