#include "coordinator/cluster/atlas.h"

#include "engine/base/common.h"

#include <math.h>

bool atlas_init(struct atlas *atlas, const struct bank *banks, size_t n_banks, size_t n_workers,
                size_t n_copies, struct error *err)
{
    *atlas = (struct atlas){banks, n_banks, n_workers, n_workers * n_copies};
    for (size_t bank = 0; bank < n_banks; bank++)
        atlas->first_expert[bank + 1] = atlas->first_expert[bank] + banks[bank].n_experts;
    for (size_t s = 0; s < atlas->n_sources; s++)
        atlas->sources[s] = (struct atlas_source){
            arena_alloc(&atlas->arena, 1, atlas_bytes(atlas)),
            arena_alloc(&atlas->arena, 1, atlas_bytes(atlas)),
            arena_alloc(&atlas->arena, 1, atlas_bytes(atlas)),
        };
    return !atlas->arena.failed || error_no_memory(err, "the map of slices");
}

void atlas_free(struct atlas *atlas)
{
    arena_free(&atlas->arena);
}

size_t atlas_bytes(const struct atlas *atlas)
{
    return atlas->first_expert[atlas->n_banks] * sizeof(uint64_t);
}

/* Returns the slices that nobody serves. */
static uint64_t assign_expert(struct atlas *atlas, size_t bank, size_t expert)
{
    size_t at = atlas->first_expert[bank] + expert, n_workers = atlas->n_workers;
    uint64_t missing = bank_all_slices(&atlas->banks[bank]), had[MAX_WORKERS] = {0};
    for (size_t s = 0; s < atlas->n_sources; s++)
        atlas->sources[s].serves[at] = 0;
    for (size_t first = 0; first < atlas->n_sources; first += n_workers) {
        /* A lost worker's experts go to each of the others in turn. */
        for (size_t turn = 0; turn < n_workers; turn++) {
            size_t hop = turn ? 1 + (turn - 1 + expert / n_workers) % (n_workers - 1) : 0;
            size_t worker = (bank + expert + hop) % n_workers;
            struct atlas_source *source = &atlas->sources[first + worker];
            uint64_t sound = atlas->up[worker] ? source->sound[at] : 0;
            source->serves[at] = sound & missing;
            missing &= ~sound;
            had[worker] |= sound;
        }
    }
    uint64_t once = 0, twice = 0;
    for (size_t worker = 0; worker < n_workers; worker++) {
        twice |= once & had[worker];
        once |= had[worker];
    }
    for (size_t worker = 0; worker < n_workers; worker++) {
        atlas->expendable[worker] &= (had[worker] & ~twice) == 0;
        atlas->weights[worker] += (double)slices_count(atlas->sources[worker].held[at]);
    }
    return missing;
}

void atlas_assign(struct atlas *atlas)
{
    atlas->is_whole = atlas->has_draft_banks = true;
    atlas->is_degraded = false;
    atlas->n_changes++;
    for (size_t worker = 0; worker < atlas->n_workers; worker++) {
        atlas->expendable[worker] = true;
        atlas->weights[worker] = 0;
        atlas->is_degraded |= !atlas->up[worker];
    }
    for (size_t bank = 0; bank < atlas->n_banks; bank++) {
        for (size_t expert = 0; expert < atlas->banks[bank].n_experts; expert++) {
            if (!assign_expert(atlas, bank, expert))
                continue;
            atlas->has_draft_banks = false;
            if (atlas->is_whole && bank + atlas->n_draft_banks < atlas->n_banks) {
                atlas->is_whole = false;
                atlas->gap_bank = bank;
                atlas->gap_expert = expert;
            }
        }
    }
}

size_t atlas_owner(const struct atlas *atlas, size_t bank, size_t expert, size_t slice)
{
    for (size_t s = 0; s < atlas->n_sources; s++)
        if (atlas->sources[s].serves[atlas->first_expert[bank] + expert] >> slice & 1)
            return s;
    return NO_SOURCE;
}

bool atlas_deal(const struct atlas *atlas, size_t bank, const uint32_t *experts,
                const uint64_t *wanted, size_t n_experts, uint64_t *dealt)
{
    for (size_t i = 0; i < n_experts; i++) {
        uint64_t missing = wanted[i];
        for (size_t s = 0; s < atlas->n_sources; s++) {
            dealt[s * n_experts + i] =
                missing & atlas->sources[s].serves[atlas->first_expert[bank] + experts[i]];
            missing &= ~dealt[s * n_experts + i];
        }
        if (missing)
            return false;
    }
    return true;
}

struct move {
    size_t from, to, index;
    double time; /* of the worker that takes it, afterwards */
};

/* The best way to lighten a worker; one from NO_SOURCE if there is none. */
static struct move best_move(const struct atlas *atlas, size_t bank, const uint32_t *experts,
                             size_t n_experts, const uint64_t *dealt, const double *times,
                             size_t worker)
{
    struct move best = {NO_SOURCE, .time = times[worker] * (1 - 1e-6)};
    for (size_t from = worker; from < atlas->n_sources; from += atlas->n_workers) {
        for (size_t i = 0; i < n_experts; i++) {
            uint64_t slices = dealt[from * n_experts + i];
            for (size_t to = 0; slices && to < atlas->n_sources; to++) {
                size_t other = to % atlas->n_workers;
                if (!atlas->up[other] || atlas->weights[other] == 0 ||
                    atlas->sources[to].sound[atlas->first_expert[bank] + experts[i]] !=
                        (slices | dealt[to * n_experts + i]))
                    continue;
                double time = times[other] + (double)slices_count(slices) / atlas->weights[other];
                if (time < best.time)
                    best = (struct move){from, to, i, time};
            }
        }
    }
    return best;
}

void atlas_level(const struct atlas *atlas, size_t bank, const uint32_t *experts, size_t n_experts,
                 uint64_t *dealt)
{
    /* Each move lowers the worse of two times, so the loop would end even without its bound. */
    for (size_t n_moves = 0; n_moves < 2 * n_experts; n_moves++) {
        double times[MAX_WORKERS] = {0};
        for (size_t at = 0; at < atlas->n_sources * n_experts; at++) {
            size_t worker = at / n_experts % atlas->n_workers;
            times[worker] += (double)slices_count(dealt[at]) / fmax(atlas->weights[worker], 1);
        }
        struct move move = {NO_SOURCE};
        double worst = 0;
        for (size_t worker = 0; worker < atlas->n_workers; worker++) {
            if (times[worker] <= worst)
                continue;
            struct move found = best_move(atlas, bank, experts, n_experts, dealt, times, worker);
            if (found.from != NO_SOURCE) {
                move = found;
                worst = times[worker];
            }
        }
        if (move.from == NO_SOURCE)
            return;
        dealt[move.to * n_experts + move.index] |= dealt[move.from * n_experts + move.index];
        dealt[move.from * n_experts + move.index] = 0;
    }
}
