/* Dealing the further copies, an expert at a time. Each run is due to the other workers' targets in
 * fractions, and what a target is owed of another's runs is carried on to the next expert. The runs
 * of an expert go where that debt is largest, as the cheapest assignment.
 *
 * Holding a run makes its place cheaper and no other, so the cheapest assignment stays the cheapest
 * once part or all of it is stored. That is why a resumed or repeated dealing comes out the same.
 */
#include "coordinator/spread/copies.h"

#include "coordinator/cluster/roster.h"
#include "engine/base/arena.h"
#include "engine/base/hash.h"
#include "engine/base/units.h"
#include "engine/formats/slice.h"

#include <math.h>
#include <string.h>

/* The debt, in runs, that is put up with to keep two runs of an expert apart, and to leave a run
 * where it is. */
#define APART_RUNS 6.0
#define STAY_RUNS 3.0
#define MOST_RUNS 1e5

/* Costs are integers, so that rounding cannot make a cycle of moves look like a gain. */
#define COST_PER_RUN 1e6
#define TIE_COSTS 4096
#define FORBIDDEN ((int64_t)1 << 50)
#define NO_RUN SIZE_MAX

struct run {
    size_t owner; /* in the first copy */
    uint64_t slices, bytes;
    uint64_t workers; /* the set of those that have it so far */
    size_t target;    /* in the copy at hand */
    int64_t costs[MAX_TARGETS];
};
_Static_assert(MAX_WORKERS <= 64, "a set of workers is one uint64_t");

struct dealer {
    const struct target *targets;
    size_t n_targets, n_copies, n_cells; /* cells: the experts of all banks */
    size_t n_draft_banks;
    const uint64_t *held;
    uint64_t *wanted;
    double patience; /* scales the debts that are put up with */

    double *owed;         /* [n_copies][owner][target], in bytes */
    uint64_t total_bytes; /* of the banks at hand */
    uint64_t room_left[MAX_TARGETS];
    double quota_left[MAX_TARGETS];
    double open_bytes[MAX_WORKERS]; /* still to be dealt, and not its own in the first copy */

    /* The expert at hand. */
    size_t cell, n_runs;
    double run_bytes; /* the mean */
    struct run runs[BANK_MAX_SLICES];
};

static size_t at(const struct dealer *dealer, size_t copy, size_t target)
{
    return (copy * dealer->n_targets + target) * dealer->n_cells + dealer->cell;
}

static double *owed_by(const struct dealer *dealer, size_t copy, const struct run *run)
{
    return dealer->owed + (copy * dealer->n_targets + run->owner) * dealer->n_targets;
}

static bool may_take(const struct dealer *dealer, size_t target, const struct run *run)
{
    return !(run->workers >> dealer->targets[target].worker & 1) &&
           run->bytes <= dealer->room_left[target];
}

/* The odds that a target must take a run which is open to it, if it is to end at its quota. */
static void find_odds(const struct dealer *dealer, double *odds)
{
    double to_take[MAX_WORKERS] = {0};
    for (size_t i = 0; i < dealer->n_targets; i++) {
        odds[i] = fmax(dealer->quota_left[i], 1);
        to_take[dealer->targets[i].worker] += odds[i];
    }
    for (size_t i = 0; i < dealer->n_targets; i++) {
        size_t worker = dealer->targets[i].worker;
        odds[i] /= fmax(dealer->open_bytes[worker] - to_take[worker], dealer->run_bytes / 16);
    }
}

static void price(struct dealer *dealer, size_t copy, struct run *run, const double *odds)
{
    double *owed = owed_by(dealer, copy, run), all_odds = 0, bytes = (double)run->bytes;
    for (size_t i = 0; i < dealer->n_targets; i++)
        all_odds += may_take(dealer, i, run) ? odds[i] : 0;
    for (size_t i = 0; i < dealer->n_targets; i++) {
        run->costs[i] = FORBIDDEN;
        if (!may_take(dealer, i, run))
            continue;
        owed[i] += bytes * odds[i] / all_odds;
        double part_held = (double)slices_count(dealer->held[at(dealer, copy, i)] & run->slices) /
                           (double)slices_count(run->slices);
        double gain = owed[i] / dealer->run_bytes + dealer->patience * STAY_RUNS * part_held;
        gain = fmax(fmin(gain * bytes / dealer->run_bytes, MOST_RUNS), -MOST_RUNS);
        /* One that is meant to get nothing is no place to keep runs apart. */
        if (dealer->targets[i].copy_share * (double)dealer->total_bytes < bytes / 2)
            gain -= MOST_RUNS;
        const size_t place[] = {at(dealer, copy, i), run->owner};
        run->costs[i] = (int64_t)(hash_bytes(0, place, sizeof place) % TIE_COSTS) -
                        (int64_t)(gain * COST_PER_RUN);
    }
}

/* Adds a run to the cheapest assignment of those before it, by the cheapest chain of runs that each
 * give way to the one before (Bellman-Ford). loads[] counts each target's runs. */
static void assign(struct dealer *dealer, size_t newest, size_t *loads)
{
    int64_t costs[MAX_TARGETS];
    size_t comers[MAX_TARGETS];
    for (size_t i = 0; i < dealer->n_targets; i++) {
        costs[i] = dealer->runs[newest].costs[i];
        comers[i] = newest;
    }
    for (bool improved = true; improved;) {
        improved = false;
        for (size_t r = 0; r < newest; r++) {
            const struct run *run = &dealer->runs[r];
            int64_t leaving = costs[run->target] - run->costs[run->target];
            for (size_t i = 0; i < dealer->n_targets; i++) {
                if (leaving + run->costs[i] < costs[i]) {
                    costs[i] = leaving + run->costs[i];
                    comers[i] = r;
                    improved = true;
                }
            }
        }
    }
    int64_t crowding = (int64_t)(dealer->patience * APART_RUNS * COST_PER_RUN), least = INT64_MAX;
    size_t end = 0;
    for (size_t i = 0; i < dealer->n_targets; i++) {
        if (costs[i] + crowding * (int64_t)loads[i] < least) {
            least = costs[i] + crowding * (int64_t)loads[i];
            end = i;
        }
    }
    loads[end]++;
    for (size_t r = NO_RUN; r != newest;) {
        r = comers[end];
        size_t vacated = dealer->runs[r].target;
        dealer->runs[r].target = end;
        end = vacated;
    }
}

/* False if no target has room. The assigned one may have given its last to another of the runs. */
static bool settle(struct dealer *dealer, size_t copy, struct run *run)
{
    size_t target = run->target;
    if (!may_take(dealer, target, run))
        for (size_t i = 0; i < dealer->n_targets; i++)
            if (may_take(dealer, i, run) &&
                (!may_take(dealer, target, run) || run->costs[i] < run->costs[target]))
                target = i;
    if (!may_take(dealer, target, run))
        return false;
    dealer->wanted[at(dealer, copy, target)] |= run->slices;
    dealer->room_left[target] -= run->bytes;
    dealer->quota_left[target] -= (double)run->bytes;
    owed_by(dealer, copy, run)[target] -= (double)run->bytes;
    run->workers |= (uint64_t)1 << dealer->targets[target].worker;
    return true;
}

static bool deal_expert(struct dealer *dealer, const struct bank *bank)
{
    dealer->n_runs = 0;
    for (size_t i = 0; i < dealer->n_targets; i++) {
        uint64_t slices = dealer->wanted[at(dealer, 0, i)];
        if (slices)
            dealer->runs[dealer->n_runs++] =
                (struct run){i, slices, slice_records_bytes(bank, slices),
                             (uint64_t)1 << dealer->targets[i].worker};
    }
    double bytes = (double)slice_records_bytes(bank, bank_all_slices(bank)), odds[MAX_TARGETS];
    dealer->run_bytes = bytes / (double)dealer->n_runs;
    find_odds(dealer, odds);
    for (size_t copy = 1; copy < dealer->n_copies; copy++) {
        size_t loads[MAX_TARGETS] = {0};
        for (size_t r = 0; r < dealer->n_runs; r++) {
            price(dealer, copy, &dealer->runs[r], odds);
            assign(dealer, r, loads);
        }
        for (size_t r = 0; r < dealer->n_runs; r++)
            if (!settle(dealer, copy, &dealer->runs[r]))
                return false;
    }
    for (size_t worker = 0; worker < MAX_WORKERS; worker++)
        dealer->open_bytes[worker] -= bytes;
    for (const struct run *run = dealer->runs; run < dealer->runs + dealer->n_runs; run++)
        dealer->open_bytes[dealer->targets[run->owner].worker] += (double)run->bytes;
    return true;
}

/* Deals banks that start without debts, and have quotas of their own. */
static bool deal_banks(struct dealer *dealer, const struct placement *placement,
                       const struct bank *banks, size_t first, size_t end)
{
    size_t n_targets = dealer->n_targets;
    uint64_t before_bytes[MAX_TARGETS], after_bytes[MAX_TARGETS];
    placement_bytes(placement, banks, first, before_bytes);
    placement_bytes(placement, banks, end, after_bytes);
    dealer->total_bytes = banks_stored_bytes(banks + first, end - first);
    memset(dealer->owed, 0, dealer->n_copies * n_targets * n_targets * sizeof(double));
    for (size_t worker = 0; worker < MAX_WORKERS; worker++)
        dealer->open_bytes[worker] = (double)dealer->total_bytes;
    for (size_t i = 0; i < n_targets; i++) {
        const struct target *target = &dealer->targets[i];
        dealer->quota_left[i] = target->copy_share * (double)dealer->total_bytes;
        dealer->open_bytes[target->worker] -= (double)(after_bytes[i] - before_bytes[i]);
    }
    for (const struct bank *bank = banks + first; bank < banks + end; bank++)
        for (size_t expert = 0; expert < bank->n_experts; expert++, dealer->cell++)
            if (!deal_expert(dealer, bank))
                return false;
    return true;
}

static bool deal_further_copies(struct dealer *dealer, const struct placement *placement,
                                const struct bank *banks, size_t n_banks, double patience)
{
    size_t copy_cells = dealer->n_targets * dealer->n_cells;
    memset(dealer->wanted + copy_cells, 0, (dealer->n_copies - 1) * copy_cells * sizeof(uint64_t));
    uint64_t first_bytes[MAX_TARGETS];
    placement_bytes(placement, banks, n_banks, first_bytes);
    for (size_t i = 0; i < dealer->n_targets; i++) {
        uint64_t room_bytes = dealer->targets[i].room_bytes;
        dealer->room_left[i] = room_bytes - min_size(room_bytes, first_bytes[i]);
    }
    dealer->patience = patience;
    dealer->cell = 0;
    size_t n_main = n_banks - dealer->n_draft_banks;
    return deal_banks(dealer, placement, banks, 0, n_main) &&
           deal_banks(dealer, placement, banks, n_main, n_banks);
}

static bool deal_first_copy(struct dealer *dealer, const struct placement *placement,
                            const struct bank *banks, size_t n_banks, struct error *err)
{
    bool ok = true;
    for (size_t id = 0; ok && id < n_banks; dealer->cell += banks[id++].n_experts) {
        struct arena arena = {0};
        size_t n_experts = banks[id].n_experts, size = n_experts * sizeof(uint64_t);
        uint64_t *held = arena_alloc(&arena, dealer->n_targets, size);
        uint64_t *wanted = arena_alloc(&arena, dealer->n_targets, size);
        ok = (held && wanted) || error_no_memory(err, "a placement");
        for (size_t i = 0; ok && i < dealer->n_targets; i++)
            memcpy(held + i * n_experts, dealer->held + at(dealer, 0, i), size);
        ok = ok && placement_deal(placement, banks, id, held, wanted, err);
        for (size_t i = 0; ok && i < dealer->n_targets; i++)
            memcpy(dealer->wanted + at(dealer, 0, i), wanted + i * n_experts, size);
        arena_free(&arena);
    }
    return ok;
}

static bool deal_all(struct dealer *dealer, const struct placement *placement,
                     const struct bank *banks, size_t n_banks, struct error *err)
{
    if (!deal_first_copy(dealer, placement, banks, n_banks, err))
        return false;
    if (dealer->n_copies == 1)
        return true;
    /* Nearly full drives leave no choice but to follow the quotas. */
    return deal_further_copies(dealer, placement, banks, n_banks, 1) ||
           deal_further_copies(dealer, placement, banks, n_banks, 0) ||
           error_set(err, ERROR_NO_SPACE,
                     "%zu copies of the experts take %s, and the workers' room is too tight for "
                     "whole runs of about %s; free a little more or add a worker",
                     dealer->n_copies,
                     size_text(dealer->n_copies * banks_stored_bytes(banks, n_banks)).text,
                     size_text((uint64_t)dealer->run_bytes).text);
}

bool copies_deal(const struct placement *placement, const struct bank *banks, size_t n_banks,
                 size_t n_draft_banks, size_t n_copies, const uint64_t *held, uint64_t *wanted,
                 struct error *err)
{
    struct arena arena = {0};
    size_t n_targets = placement->n_targets;
    struct dealer *dealer = arena_alloc(&arena, 1, sizeof *dealer);
    double *owed = arena_alloc(&arena, n_copies * n_targets * n_targets, sizeof *owed);
    bool ok = (dealer && owed) || error_no_memory(err, "a placement");
    if (ok) {
        dealer->targets = placement->targets;
        dealer->n_targets = n_targets;
        dealer->n_copies = n_copies;
        dealer->held = held;
        dealer->wanted = wanted;
        dealer->owed = owed;
        dealer->n_draft_banks = n_draft_banks;
        for (size_t id = 0; id < n_banks; id++)
            dealer->n_cells += banks[id].n_experts;
        ok = deal_all(dealer, placement, banks, n_banks, err);
    }
    arena_free(&arena);
    return ok;
}
