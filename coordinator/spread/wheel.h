/* Where the slices of an expert go when nothing is held yet. The targets of a group own arcs of a
 * wheel, as long as their shares, and an expert's slices are evenly spaced spokes. So a target gets
 * its share of every expert, rounded up or down, in one run. The spokes turn from expert to expert,
 * which passes the remainders and a short last slice around. Plain data, for any thread. */
#pragma once

#include "coordinator/spread/placement.h"

/* Lists only the targets with a share, group by group. */
struct wheel {
    size_t n_groups;
    double group_ends[MAX_TARGETS];       /* the groups' shares, added up */
    size_t group_starts[MAX_TARGETS + 1]; /* into the two arrays below */
    double arc_ends[MAX_TARGETS];         /* the shares within the group, added up */
    uint16_t targets[MAX_TARGETS];
};

/* Has no groups if no target has a share, and then must not be asked. */
void wheel_init(struct wheel *wheel, const struct placement *placement);

/* `serial` counts experts through all banks. */
size_t wheel_serial(const struct bank *banks, size_t bank_id);
size_t wheel_group(const struct wheel *wheel, size_t serial);
/* owners[n_slices] gets the target of each slice. */
void wheel_owners(const struct wheel *wheel, size_t serial, size_t n_slices, uint16_t *owners);
