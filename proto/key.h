/* The cluster key: one secret, from which both ends derive all that they need. docs/security.md
 * gives the file's format. A key is plain data, which any thread may read. */
#pragma once

#include "engine/base/file.h"

#define KEY_BYTES 32
#define KEY_FILE_NAME "cluster.key"
#define SYSTEM_KEY_FILE "/etc/shimmer/" KEY_FILE_NAME

/* The row of an option table, for a `const char *` field. */
#define KEY_FILE_OPTION(offset)                                                                    \
    {                                                                                              \
        "key-file", 0, OPTION_TEXT, offset, "FILE",                                                \
            "the cluster key (default: " KEY_FILE_NAME " in $SHIMMER_HOME or /etc/shimmer)"        \
    }

struct key_pair {
    uint8_t public_key[KEY_BYTES], secret_key[KEY_BYTES];
};

struct cluster_key {
    uint8_t secret[KEY_BYTES];
    struct key_pair worker, coordinator; /* for CURVE */
    uint8_t beacon[KEY_BYTES];           /* for the HMAC of discovery */
    char fingerprint[9];                 /* names the key, and is no secret */
};

bool key_generate(struct cluster_key *key, struct error *err);
/* Writes the key's line to an empty file. `name` is only for the error. */
bool key_write(const struct cluster_key *key, int fd, const char *name, struct error *err);
/* Refuses a file that is open to other users. */
bool key_load(const char *path, struct cluster_key *key, struct error *err);
/* The file to use: `given` unless it is NULL, else the first default that exists, else NULL. */
const char *key_locate(const char *given, struct path *room);
