/* Which workers are in the cluster just now. One that fails is left out, and is asked again and
 * again whether it is back. One thread owns this. */
#pragma once

#include "coordinator/cluster/atlas.h"
#include "coordinator/cluster/crew.h"
#include "coordinator/cluster/tracker.h"
#include "engine/models/model.h"

/* What the handshake names. */
struct model_identity {
    const char *name;
    uint64_t fingerprint;
    size_t n_copies;
    uint64_t spread_ids[MAX_COPIES]; /* 0 if any copy of the model will do */
};

struct member {
    struct error fault; /* why it is down */
    uint64_t n_failures;
    size_t n_damaged; /* experts, since they were last tried */
    double joined_s, retry_s, pause_s, warn_s;
    /* The questions that it has not answered yet: an Open for each copy, then a Ping. */
    uint64_t open_ids[MAX_COPIES], ping_id;
    double asked_s;
    bool has_answered;
};

struct members {
    struct crew *crew;
    struct links *links; /* the crew's */
    struct model_identity identity;
    struct atlas atlas;
    uint64_t handles[MAX_SOURCES];
    struct member items[MAX_WORKERS];
    double forgive_s;    /* when damaged experts are tried again, or 0 */
    bool has_old_damage; /* from before this step */
    struct error latest_fault;
    struct tracker tracker;
    bool is_open;
};

/* Shakes hands with the workers, and checks that between them they hold every slice. With one copy
 * all must answer. The crew, the model and the name must outlive the members. */
struct members *members_open(struct crew *crew, const struct model_identity *identity,
                             const struct model *model, struct error *err);
void members_close(struct members *members);

/* Before each step: forgets what was asked, and takes back the workers that have returned. It waits
 * for them only while the model is not whole, and then fails with the reason. */
bool members_prepare(struct members *members, struct error *err);
/* While there is no work, a few times a second: notices who has gone or returned, and never waits.
 * Fails as members_prepare does. */
bool members_watch(struct members *members, struct error *err);

void members_drop(struct members *members, size_t worker, const struct error *why);
/* A source could not read an expert. Its worker is dropped if that keeps happening. */
void members_avoid(struct members *members, size_t source, size_t bank, size_t expert,
                   const struct error *why);
/* Sets the error for a slice that nobody serves: that of the failure which caused it. */
bool members_refuse(const struct members *members, struct error *err);
