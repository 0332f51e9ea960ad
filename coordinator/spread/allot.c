#include "coordinator/spread/allot.h"

#include "coordinator/spread/copies.h"
#include "coordinator/spread/expert_reader.h"
#include "engine/base/log.h"
#include "engine/base/machine.h"
#include "engine/base/units.h"

#include <math.h>

static const Wire__Drive *target_drive(const struct spread *spread, size_t target)
{
    const struct target *targets = spread->placement.targets;
    size_t drive = 0;
    while (drive < target && targets[target - drive - 1].worker == targets[target].worker)
        drive++;
    return spread->survey.workers[targets[target].worker].report->drives[drive];
}

/* The record of a target's drive, or NULL. A store that was wiped has a new id, and in a repair
 * takes the place of the one that has gone. */
static const struct drive_share *former_share(const struct spread *spread, size_t target)
{
    const struct drive_share *shares = spread->manifest->shares;
    bool is_gone = true;
    for (size_t i = 0; i < spread->placement.n_targets; i++) {
        if (shares[i].drive_id == target_drive(spread, target)->id)
            return &shares[i];
        is_gone &= shares[target].drive_id != target_drive(spread, i)->id;
    }
    return spread->request->repair && is_gone ? &shares[target] : NULL;
}

static void take_share(struct target *target, const struct drive_share *share)
{
    target->share = share->share;
    target->group = share->group;
    target->copy_share = share->copy_share;
}

/* With the same drives as before, and room for it, the placement stands: so a resumed run goes on
 * with the same slices, and a repeated one moves none. */
static bool recall_placement(struct spread *spread)
{
    const struct manifest *manifest = spread->manifest;
    struct placement *placement = &spread->placement;
    double total = 0, bytes = (double)banks_stored_bytes(manifest->banks, manifest->n_banks);
    if (manifest->n_shares != placement->n_targets)
        return false;
    for (size_t i = 0; i < placement->n_targets; i++) {
        const struct drive_share *share = former_share(spread, i);
        if (!share || !(share->share >= 0) || share->group >= placement->n_targets ||
            share->share * bytes > (double)placement->targets[i].room_bytes)
            return false;
        take_share(&placement->targets[i], share);
        total += share->share;
    }
    return fabs(total - 1) < 1e-9;
}

/* The same goes for the shares of the further copies, while there are to be as many. */
static bool copy_shares_stand(const struct spread *spread)
{
    const struct manifest *manifest = spread->manifest;
    double total = 1, bytes = (double)banks_stored_bytes(manifest->banks, manifest->n_banks);
    for (size_t i = 0; i < spread->placement.n_targets; i++) {
        const struct target *target = &spread->placement.targets[i];
        if (!(target->copy_share >= 0) ||
            (target->share + target->copy_share) * bytes > (double)target->room_bytes)
            return false;
        total += target->copy_share;
    }
    return fabs(total - (double)manifest->n_copies) < 1e-6;
}

/* Holes in the checkpoint stay holes in the stores, so a drive's room goes further. */
static bool list_targets(struct spread *spread, struct error *err)
{
    const struct manifest *manifest = spread->manifest;
    struct placement *placement = &spread->placement;
    if (!survey_targets(&spread->survey, manifest->n_staying, manifest->spread_id,
                        device_id(manifest->folder.text), spread->trunk_bytes, placement, err))
        return false;
    for (size_t i = 0; spread->density < 1 && i < placement->n_targets; i++)
        placement->targets[i].room_bytes =
            (uint64_t)fmin((double)placement->targets[i].room_bytes / spread->density, 0x1p55);
    return true;
}

static bool choose_placement(struct spread *spread, struct error *err)
{
    const struct manifest *manifest = spread->manifest;
    struct placement *placement = &spread->placement;
    if (!survey_measure(&spread->survey, spread->crew.links, manifest->n_staying, spread->model,
                        err) ||
        !list_targets(spread, err) ||
        !placement_choose(placement, manifest->banks, manifest->n_banks, spread->model->top_k, err))
        return false;
    for (size_t i = 0; i < placement->n_targets; i++) {
        const struct target *target = &placement->targets[i];
        log_info("%s %s: %s/s and room for %s, so it gets %.1f%%",
                 manifest->workers.names[target->worker], target_drive(spread, i)->path,
                 size_text((uint64_t)target->bytes_per_s).text, size_text(target->room_bytes).text,
                 100 * target->share);
    }
    return true;
}

bool allot_shares(struct spread *spread, struct error *err)
{
    struct manifest *manifest = spread->manifest;
    struct placement *placement = &spread->placement;
    if (spread->request->n_copies)
        manifest->n_copies = spread->request->n_copies;
    manifest->n_stored_copies = max_size(manifest->n_stored_copies, manifest->n_copies);
    spread->density = spread->has_experts ? experts_density(spread->model) : 1;
    if (!list_targets(spread, err) ||
        !copies_check_room(placement, manifest->banks, manifest->n_banks, manifest->n_copies,
                           err) ||
        (!recall_placement(spread) && !choose_placement(spread, err)))
        return false;
    if (!copy_shares_stand(spread))
        copies_choose(placement, manifest->banks, manifest->n_banks, manifest->n_copies);
    manifest->n_shares = placement->n_targets;
    for (size_t i = 0; i < placement->n_targets; i++) {
        const struct target *target = &placement->targets[i];
        manifest->shares[i] = (struct drive_share){target_drive(spread, i)->id, target->share,
                                                   target->group, target->copy_share};
    }
    return true;
}

/* Each drive takes the same share of the drafter as of the rest, or later runs would move slices.
 */
bool allot_check_head(struct spread *spread, struct error *err)
{
    const struct manifest *manifest = spread->manifest;
    double bytes = (double)banks_stored_bytes(manifest->banks, model_bank_count(spread->model));
    if (!list_targets(spread, err))
        return false;
    for (size_t i = 0; i < manifest->n_shares; i++) {
        struct target *target = &spread->placement.targets[i];
        take_share(target, &manifest->shares[i]);
        double excess = (target->share + target->copy_share) * bytes - (double)target->room_bytes;
        if (excess > 0)
            return error_set(err, ERROR_NO_SPACE,
                             "worker %s needs %s more in %.300s; make room and run this again, or "
                             "add --workers, so that slices move to those with room",
                             manifest->workers.names[target->worker],
                             size_text((uint64_t)ceil(excess)).text, target_drive(spread, i)->path);
    }
    return true;
}

/* Nothing is wanted of a copy that is being given up, so it is emptied bank by bank. */
bool allot_slices(struct spread *spread, struct error *err)
{
    const struct manifest *manifest = spread->manifest;
    struct holders *holders = &spread->holders;
    spread->wanted =
        arena_alloc(&holders->arena, manifest->n_stored_copies * spread->placement.n_targets,
                    holders->first_expert[manifest->n_banks] * sizeof(uint64_t));
    if (!spread->wanted)
        return error_no_memory(err, "the placement");
    return copies_deal(&spread->placement, manifest->banks, manifest->n_banks,
                       manifest->n_draft_banks, manifest->n_copies, holders->items[0].held,
                       spread->wanted, err);
}
