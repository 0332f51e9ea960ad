/* What a set of workers have, and how fast they are. */
#pragma once

#include "coordinator/cluster/links.h"
#include "coordinator/spread/placement.h"
#include "engine/models/model.h"

struct surveyed_worker {
    const char *address;
    /* Its drives, models, cache and threads; NULL if it did not answer, and `failure` says why. */
    const Wire__Report *report;
    struct error failure;
    struct message *message;

    /* Set by survey_measure. */
    double compute_bytes_per_s; /* of stored weights, for one token */
    double products_per_s;      /* weights times tokens, for a prompt */
    double read_bytes_per_s[MAX_DRIVES];
};

/* Start from {0}. */
struct survey {
    size_t n_workers; /* one for each link */
    struct surveyed_worker workers[MAX_WORKERS];
    double link_bytes_per_s, round_trip_s; /* set by survey_measure */
};

/* Asks every worker for its report. Fails if one of the first `n_required` gives none. */
bool survey_take(struct survey *survey, struct links *links, size_t n_required, struct error *err);
/* Measures the first `n_workers` with the shape of the model's experts, for a few seconds each.
 * Speeds that the measurement cannot tell apart come out equal. */
bool survey_measure(struct survey *survey, struct links *links, size_t n_workers,
                    const struct model *model, struct error *err);
/* Lists the drives of the first `n_workers`, in order. Their room counts what they already hold of
 * the spread with this id, and is shared among drives that are one filesystem. `reserved_bytes`
 * are kept free on the filesystem `reserved_device`. */
bool survey_targets(const struct survey *survey, size_t n_workers, uint64_t spread_id,
                    uint64_t reserved_device, uint64_t reserved_bytes, struct placement *placement,
                    struct error *err);
/* What a drive has of all copies of the spread with this id. */
uint64_t survey_held_bytes(const Wire__Drive *drive, uint64_t spread_id);
void survey_free(struct survey *survey);
