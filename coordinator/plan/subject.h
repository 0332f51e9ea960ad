/* The model that a plan is for, opened without its weights. Start from {0}. */
#pragma once

#include "coordinator/spread/manifest.h"
#include "engine/models/model.h"

struct subject {
    const char *name;
    struct source *source;
    struct model *model;
    struct manifest *manifest; /* NULL unless it is a spread model */
};

/* `model` is a MODEL of the command line, a config in a .json file of any name, or NULL for the
 * built-in sample. Sizes come from the tensors' headers, or from the config if there are none. */
bool subject_open(struct subject *subject, const char *model, struct error *err);
void subject_close(struct subject *subject);
