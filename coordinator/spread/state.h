/* One run of `spread`, as its stages share it. spread.c owns it. */
#pragma once

#include "coordinator/spread/holders.h"
#include "coordinator/spread/spread.h"

struct spread {
    const struct spread_request *request;
    int lock;
    struct manifest *manifest;
    bool is_new;
    /* The checkpoint or, if it is not needed or not to be had, the trunk that was kept. */
    struct source *source;
    struct model *model;
    bool has_experts, copies_trunk;
    struct error why_no_experts;
    bool gains[EXTRA_COUNT]; /* once the model is where it should be */
    uint64_t trunk_bytes;    /* to be written here */
    double density;
    uint64_t moved_bytes;

    struct crew crew;
    struct survey survey;
    struct placement placement;
    struct holders holders;
    uint64_t *wanted; /* for each holder that stays, as its `held` */
};
