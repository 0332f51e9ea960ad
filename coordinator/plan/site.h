/* The machines that a plan is for, described on the command line or measured. Plain data. */
#pragma once

#include "coordinator/scheduler/budget.h"
#include "coordinator/spread/survey.h"
#include "engine/base/units.h"
#include "engine/kernels/compute.h"
#include "engine/models/trunk_layout.h"

struct processor {
    double bytes_per_s;    /* of stored weights, for one token */
    double products_per_s; /* weights times tokens, for a prompt */
};

struct site_worker {
    struct short_text name; /* if it has no address */
    const char *address;    /* borrowed from the links, or NULL */
    struct processor cpu;
    uint64_t cache_bytes;
};

struct site {
    bool measured;
    bool without_hints;   /* as `bench --prefetch off` runs */
    struct processor cpu; /* the coordinator's */
    uint64_t ram_bytes;   /* the same */
    double round_trip_s;

    size_t n_workers;
    struct site_worker workers[MAX_WORKERS];
    struct placement placement;           /* the drives and the link */
    double read_bytes_per_s[MAX_TARGETS]; /* of each drive by itself */
};

/* The flags' texts, NULL where not given. A worker's may list one value for each. */
struct site_description {
    int64_t machines;
    const char *drive, *room, *ram, *cache, *cores, *bandwidth;
    const char *link, *coordinator_ram, *coordinator_cores, *coordinator_bandwidth;
};

/* A whole site, with defaults for what is not given. */
bool site_describe(struct site *site, const struct site_description *description,
                   struct error *err);
/* Replaces the caches, the link and the coordinator's figures with those that are given. */
bool site_amend(struct site *site, const struct site_description *description, struct error *err);
/* Measures the workers and this machine, which takes some seconds. `spread_id` names a spread whose
 * bytes on the workers count as room, or is 0. */
bool site_measure(struct site *site, struct links *links, struct compute *compute,
                  const struct model *model, enum trunk_precision precision, uint64_t spread_id,
                  struct error *err);
