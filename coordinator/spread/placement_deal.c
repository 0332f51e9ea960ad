/* Dealing a bank. The wheel says how many slices each target is due, and a target ends with exactly
 * that many, so its bytes never depend on what it held before. Which slices change hands is free,
 * and is chosen to keep each expert evenly split. */
#include "coordinator/spread/placement.h"

#include "coordinator/spread/wheel.h"
#include "engine/formats/slice.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define NOBODY SIZE_MAX
/* Homeless slices are placed before any other moves. */
#define ORPHAN_EXCESS (4.0 * BANK_MAX_SLICES)
/* Moves whose gains are this close, in slices, are made in one round. */
#define GAIN_STEP 0.2

struct deal {
    size_t n_targets, n_experts;
    const uint64_t *held;
    uint64_t *wanted, *fresh; /* [n_targets][n_experts] */
    uint64_t *orphans;        /* [n_experts] */
    float *aims;              /* [n_experts][n_targets]: the slices that would be ideal */

    /* Records of one size are dealt at a time, so that counting them is counting bytes. */
    uint64_t kind;
    long *needs; /* [n_targets], of this kind; negative for a surplus */
};

struct move {
    size_t from, to; /* `from` is NOBODY for an orphan */
    double gain;
};

static size_t cell(const struct deal *deal, size_t target, size_t expert)
{
    return target * deal->n_experts + expert;
}

static void deal_afresh(struct deal *deal, const struct placement *placement,
                        const struct wheel *wheel, size_t serial, size_t n_slices)
{
    for (size_t expert = 0; expert < deal->n_experts; expert++) {
        uint16_t owners[BANK_MAX_SLICES];
        wheel_owners(wheel, serial + expert, n_slices, owners);
        for (size_t slice = 0; slice < n_slices; slice++)
            deal->fresh[cell(deal, owners[slice], expert)] |= (uint64_t)1 << slice;

        /* Halfway between the exact share and the wheel's rounding of it: the split comes first,
         * and the wheel's pattern of remainders settles ties. */
        size_t group = wheel_group(wheel, serial + expert);
        double group_share = wheel->group_ends[group] - (group ? wheel->group_ends[group - 1] : 0);
        for (size_t i = wheel->group_starts[group]; i < wheel->group_starts[group + 1]; i++) {
            size_t target = wheel->targets[i];
            double exact = placement->targets[target].share / group_share * (double)n_slices;
            double rounded = (double)slices_count(deal->fresh[cell(deal, target, expert)]);
            deal->aims[expert * deal->n_targets + target] = (float)((exact + rounded) / 2);
        }
    }
}

static void give(struct deal *deal, size_t target, size_t expert, uint64_t slices)
{
    deal->wanted[cell(deal, target, expert)] |= slices;
    deal->orphans[expert] &= ~slices;
    deal->needs[target] -= (long)slices_count(slices);
}

static void keep_single_copies(struct deal *deal, size_t expert)
{
    uint64_t once = 0, twice = 0;
    for (size_t target = 0; target < deal->n_targets; target++) {
        twice |= once & deal->held[cell(deal, target, expert)];
        once |= deal->held[cell(deal, target, expert)];
    }
    deal->orphans[expert] |= deal->kind;
    for (size_t target = 0; target < deal->n_targets; target++) {
        size_t at = cell(deal, target, expert);
        deal->needs[target] += (long)slices_count(deal->fresh[at] & deal->kind);
        give(deal, target, expert, deal->held[at] & ~twice & deal->kind);
    }
}

/* After an interrupted move the neediest holder is the one that the slice was moving to. */
static void keep_one_of_each_duplicate(struct deal *deal, size_t expert)
{
    for (uint64_t rest = deal->orphans[expert] & deal->kind; rest;) {
        uint64_t slice = (uint64_t)1 << slices_pop(&rest);
        size_t keeper = NOBODY;
        for (size_t target = 0; target < deal->n_targets; target++)
            if ((deal->held[cell(deal, target, expert)] & slice) &&
                (keeper == NOBODY || deal->needs[target] > deal->needs[keeper]))
                keeper = target;
        if (keeper != NOBODY)
            give(deal, keeper, expert, slice);
    }
}

/* The move that evens this expert most. Its gain is -INFINITY if there is none. */
static struct move best_move(const struct deal *deal, size_t expert)
{
    struct move move = {NOBODY, NOBODY};
    double most_excess = deal->orphans[expert] & deal->kind ? ORPHAN_EXCESS : -INFINITY;
    double most_lack = -INFINITY;
    /* Among equals, whoever has most left to give or take goes first, so that none is left to do
     * all of it on the last few experts. */
    double urgency = 1.0 / (double)deal->n_experts / BANK_MAX_SLICES;
    for (size_t target = 0; target < deal->n_targets; target++) {
        long need = deal->needs[target];
        if (need == 0)
            continue;
        uint64_t slices = deal->wanted[cell(deal, target, expert)];
        double lack = deal->aims[expert * deal->n_targets + target] - (double)slices_count(slices) +
                      urgency * (double)need;
        if (need > 0 && lack > most_lack) {
            most_lack = lack;
            move.to = target;
        } else if (need < 0 && (slices & deal->kind) && -lack > most_excess) {
            most_excess = -lack;
            move.from = target;
        }
    }
    move.gain = most_excess + most_lack;
    return move;
}

static void make_move(struct deal *deal, size_t expert, struct move move)
{
    uint64_t *source =
        move.from == NOBODY ? &deal->orphans[expert] : &deal->wanted[cell(deal, move.from, expert)];
    uint64_t choice = *source & deal->kind;
    uint64_t slice = (uint64_t)1 << slices_pop(&choice);
    *source &= ~slice;
    if (move.from != NOBODY)
        deal->needs[move.from]++;
    give(deal, move.to, expert, slice);
}

static void keep(struct deal *deal)
{
    for (size_t expert = 0; expert < deal->n_experts; expert++)
        keep_single_copies(deal, expert);
    for (size_t expert = 0; expert < deal->n_experts; expert++)
        keep_one_of_each_duplicate(deal, expert);
}

/* The best moves of the whole bank come first. Needs add up to the orphans, so a move exists until
 * every need is 0. */
static void meet_needs(struct deal *deal)
{
    double bar = INFINITY;
    while (bar > -INFINITY) {
        double best = -INFINITY;
        for (size_t expert = 0; expert < deal->n_experts; expert++) {
            struct move move = best_move(deal, expert);
            best = fmax(best, move.gain);
            if (move.to != NOBODY && move.gain >= bar)
                make_move(deal, expert, move);
        }
        bar = best - GAIN_STEP;
    }
}

/* True of a bank that was never dealt, and of one whose first dealing was cut short. */
static bool holds_only_fresh(const struct deal *deal)
{
    for (size_t i = 0; i < deal->n_targets * deal->n_experts; i++)
        if (deal->held[i] & ~deal->fresh[i])
            return false;
    return true;
}

static void deal_again(struct deal *deal, const struct bank *bank)
{
    size_t last = bank_slice_count(bank) - 1;
    uint64_t short_slice =
        bank_slice_channels(bank, last) < bank_slice_channels(bank, 0) ? (uint64_t)1 << last : 0;
    /* The full slices move last, since there are enough of them to even out the short ones. */
    const uint64_t kinds[] = {short_slice, bank_all_slices(bank) & ~short_slice};
    long needs[COUNT_OF(kinds)][MAX_TARGETS] = {0};
    memset(deal->wanted, 0, deal->n_targets * deal->n_experts * sizeof *deal->wanted);
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        deal->kind = kinds[i];
        deal->needs = needs[i];
        keep(deal);
    }
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        deal->kind = kinds[i];
        deal->needs = needs[i];
        meet_needs(deal);
    }
    deal->needs = NULL;
}

bool placement_deal(const struct placement *placement, const struct bank *banks, size_t bank_id,
                    const uint64_t *held, uint64_t *wanted, struct error *err)
{
    struct wheel wheel;
    wheel_init(&wheel, placement);
    if (wheel.n_groups == 0)
        return error_set(err, ERROR_INVALID, "no drive has a share of the experts");

    const struct bank *bank = &banks[bank_id];
    size_t n_cells = placement->n_targets * bank->n_experts;
    struct deal deal = {
        .n_targets = placement->n_targets,
        .n_experts = bank->n_experts,
        .held = held,
        .wanted = wanted,
        .fresh = calloc(n_cells, sizeof *deal.fresh),
        .orphans = calloc(bank->n_experts, sizeof *deal.orphans),
        .aims = calloc(n_cells, sizeof *deal.aims),
    };
    bool ok = (deal.fresh && deal.orphans && deal.aims) || error_no_memory(err, "a placement");
    if (ok) {
        deal_afresh(&deal, placement, &wheel, wheel_serial(banks, bank_id), bank_slice_count(bank));
        if (holds_only_fresh(&deal))
            memcpy(wanted, deal.fresh, n_cells * sizeof *wanted);
        else
            deal_again(&deal, bank);
    }
    free(deal.fresh);
    free(deal.orphans);
    free(deal.aims);
    return ok;
}

void placement_bytes(const struct placement *placement, const struct bank *banks, size_t n_banks,
                     uint64_t *bytes)
{
    struct wheel wheel;
    wheel_init(&wheel, placement);
    memset(bytes, 0, placement->n_targets * sizeof *bytes);
    for (size_t bank_id = 0, serial = 0; bank_id < n_banks; bank_id++) {
        const struct bank *bank = &banks[bank_id];
        size_t last = bank_slice_count(bank) - 1;
        size_t full_bytes = slice_record_bytes(bank, 0),
               last_bytes = slice_record_bytes(bank, last);
        for (size_t expert = 0; expert < bank->n_experts; expert++) {
            uint16_t owners[BANK_MAX_SLICES];
            wheel_owners(&wheel, serial++, last + 1, owners);
            for (size_t slice = 0; slice <= last; slice++)
                bytes[owners[slice]] += slice == last ? last_bytes : full_bytes;
        }
    }
}
