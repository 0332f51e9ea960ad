/* A list of workers by name: HOST:PORT, or local/N for one that the coordinator starts. */
#pragma once

#include "engine/base/error.h"

#include <stddef.h>
#include <stdint.h>

#define MAX_WORKERS 64
#define WORKER_NAME_SIZE 300

struct roster {
    size_t count;
    char names[MAX_WORKERS][WORKER_NAME_SIZE];
    uint64_t ids[MAX_WORKERS]; /* by which discovery knows it, or 0 */
    bool is_own[MAX_WORKERS];  /* this process started it, with the local key */
};

bool roster_add(struct roster *roster, const char *name, struct error *err);
bool roster_has(const struct roster *roster, const char *name);
/* Replaces the roster by what --workers or --local-workers says. If neither was given (NULL and
 * 0), it stays as it is. `auto` asks the network (discovery.h). */
bool roster_from_options(struct roster *roster, const char *workers, int64_t n_local,
                         struct error *err);

bool roster_has_ids(const struct roster *roster);

/* A worker whose address is unknown is named id/ID. */
void name_lost_worker(char name[WORKER_NAME_SIZE], uint64_t id);
bool is_lost_worker(const char *name);

/* N for local/N, else 0. */
unsigned local_worker_number(const char *name);
size_t roster_count_local(const struct roster *roster);
