/* From the MODEL on a command line to a folder on this machine. */
#pragma once

#include "engine/base/file.h"

/* The groups of files that a command uses. Only these are downloaded. */
enum model_files {
    FILES_CONFIG = 1,    /* config.json, generation_config.json */
    FILES_TOKENIZER = 2, /* the vocabulary, and tokenizer_config.json */
    FILES_TEMPLATE = 4,  /* the chat template, and tokenizer_config.json */
    FILES_WEIGHTS = 8,
    FILES_ALL = 15,
};

/* `files` is a sum of enum model_files. */
bool locate_model(const char *model, unsigned files, struct path *folder, struct error *err);
