/* The syntax of a configuration file: lines of `name = value`. What a name means is for the option
 * tables to say. */
#pragma once

#include "engine/base/buffer.h"

#define CONFIG_MAX_BYTES (1 << 20)

/* Both texts point into the reader's content. */
struct config_entry {
    const char *name;  /* in lower case, with dashes for underscores and none in front */
    const char *value; /* NULL if the name stands alone */
    bool quoted;
};

struct config_reader {
    char *rest;
    size_t line; /* of the last entry or error, from 1 */
};

/* `content` is a file's bytes, which reading rewrites in place. `name` is for errors. */
bool config_start(struct config_reader *reader, struct buffer *content, const char *name,
                  struct error *err);
/* Reads the next entry. After the last, `entry->name` is NULL. */
bool config_next(struct config_reader *reader, struct config_entry *entry, struct error *err);
