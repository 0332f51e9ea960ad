/* Which worker is asked for which slice. A source is one copy of the model on one worker. Pure
 * arithmetic; one thread owns it. */
#pragma once

#include "coordinator/cluster/roster.h"
#include "engine/base/arena.h"
#include "engine/blocks/bank.h"

#define MAX_COPIES 4
#define MAX_SOURCES (MAX_WORKERS * MAX_COPIES)
#define NO_SOURCE SIZE_MAX

/* Each array has a set of slices for every expert of every bank. */
struct atlas_source {
    uint64_t *held;   /* as the worker said */
    uint64_t *sound;  /* those that have not failed since */
    uint64_t *serves; /* those that it is asked for */
};

struct atlas {
    const struct bank *banks;
    size_t n_banks, n_workers, n_sources; /* source s is on worker s % n_workers */
    size_t first_expert[MODEL_MAX_BANKS + 1];
    struct atlas_source sources[MAX_SOURCES];
    bool up[MAX_WORKERS];
    size_t n_draft_banks; /* the last ones, without which the model still runs */

    /* Set by atlas_assign. */
    bool expendable[MAX_WORKERS]; /* others have all that it serves */
    double weights[MAX_WORKERS];  /* its slices of the first copy, which follow its speed */
    bool is_whole, is_degraded;   /* every slice is served; some worker is down */
    size_t gap_bank, gap_expert;  /* the first that is not */
    bool has_draft_banks;         /* their slices are served too */
    size_t n_changes;
    struct arena arena;
};

bool atlas_init(struct atlas *atlas, const struct bank *banks, size_t n_banks, size_t n_workers,
                size_t n_copies, struct error *err);
void atlas_free(struct atlas *atlas);
size_t atlas_bytes(const struct atlas *atlas); /* of each of a source's arrays */

/* Call it after changing `up` or `sound`. The earliest copy that is there serves a slice. Among
 * equals, as all are in place, the choice rotates by expert and moves only with its worker, so that
 * each cache keeps its own part. */
void atlas_assign(struct atlas *atlas);
size_t atlas_owner(const struct atlas *atlas, size_t bank, size_t expert, size_t slice);

/* Shares wanted[n_experts], slices of those experts, as dealt[n_sources][n_experts]. False if
 * nobody serves one of them. */
bool atlas_deal(const struct atlas *atlas, size_t bank, const uint32_t *experts,
                const uint64_t *wanted, size_t n_experts, uint64_t *dealt);
/* Moves work from the busiest workers to other copies, where that reads nothing extra. A lost
 * worker's part of a few experts falls unevenly, and a layer waits for its busiest drive. */
void atlas_level(const struct atlas *atlas, size_t bank, const uint32_t *experts, size_t n_experts,
                 uint64_t *dealt);
