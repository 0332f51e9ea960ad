/* Follows the workers that are known by id to their new addresses, without ever waiting. It
 * belongs to the thread of its members. */
#pragma once

#include "coordinator/cluster/seeker.h"

struct members;

/* Start from {0}. */
struct tracker {
    struct seeker *seeker;
    bool has_asked;
    double due_s;
};

/* Call it often between steps, while such a worker is down. */
void tracker_advance(struct tracker *tracker, struct members *members);
void tracker_free(struct tracker *tracker);
