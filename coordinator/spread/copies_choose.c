/* How much of the further copies each drive takes. */
#include "coordinator/spread/copies.h"

#include "coordinator/cluster/roster.h"
#include "engine/base/units.h"

#include <math.h>

/* A drive that is too slow for a share gets only the copies that fit nowhere else. */
#define IDLE_WEIGHT 1e-9
/* Whole runs need some slack, so drives are filled to the brim only if they must be. */
#define COMFORTABLE_FILL 0.95

bool copies_check_room(const struct placement *placement, const struct bank *banks, size_t n_banks,
                       size_t n_copies, struct error *err)
{
    size_t n_workers = placement->targets[placement->n_targets - 1].worker + 1;
    if (n_copies > n_workers)
        return error_set(err, ERROR_USAGE,
                         "%zu copies need %zu workers, since each lies on another, and there %s "
                         "%zu; add workers, or give --copies %zu",
                         n_copies, n_copies, n_workers == 1 ? "is" : "are", n_workers, n_workers);
    uint64_t total = banks_stored_bytes(banks, n_banks), rooms[MAX_WORKERS] = {0}, room = 0;
    for (size_t i = 0; i < placement->n_targets; i++)
        rooms[placement->targets[i].worker] += min_size(placement->targets[i].room_bytes, total);
    for (size_t worker = 0; worker < n_workers; worker++)
        room += min_size(rooms[worker], total);
    return n_copies == 1 || room >= n_copies * total ||
           error_set(err, ERROR_NO_SPACE,
                     "%zu copies of the experts take %s, but the workers have room for %s, as none "
                     "may hold more than one copy's %s; free %s on those with less, add a worker, "
                     "or give fewer --copies",
                     n_copies, size_text(n_copies * total).text, size_text(room).text,
                     size_text(total).text, size_text(n_copies * total - room).text);
}

/* All in parts of one copy. */
struct basin {
    double weights[MAX_TARGETS], limits[MAX_TARGETS];
    double worker_limits[MAX_WORKERS]; /* what it lacks of the first copy */
};

/* Gives each target `level` times its weight, within the limits, and returns the sum. */
static double fill(struct placement *placement, const struct basin *basin, double level)
{
    double sums[MAX_WORKERS] = {0}, total = 0;
    for (size_t i = 0; i < placement->n_targets; i++) {
        struct target *target = &placement->targets[i];
        target->copy_share = fmin(level * basin->weights[i], basin->limits[i]);
        sums[target->worker] += target->copy_share;
    }
    for (size_t i = 0; i < placement->n_targets; i++) {
        struct target *target = &placement->targets[i];
        if (sums[target->worker] > basin->worker_limits[target->worker])
            target->copy_share *= basin->worker_limits[target->worker] / sums[target->worker];
        total += target->copy_share;
    }
    return total;
}

static bool fill_to(struct placement *placement, const struct basin *basin, double amount)
{
    double low = 1e-30, high = 1e30;
    amount *= 1 - 1e-12; /* With as many copies as workers, the limits add up to just this. */
    for (int step = 0; step < 64; step++) {
        double middle = sqrt(low * high);
        *(fill(placement, basin, middle) < amount ? &low : &high) = middle;
    }
    return fill(placement, basin, high) >= amount;
}

/* Whichever worker is lost, the others should take over its part in proportion to their own. */
static void weigh(const struct placement *placement, struct basin *basin)
{
    double shares[MAX_WORKERS] = {0}, total = 0;
    for (size_t i = 0; i < placement->n_targets; i++) {
        basin->weights[i] = placement->targets[i].share + IDLE_WEIGHT;
        shares[placement->targets[i].worker] += basin->weights[i];
        total += basin->weights[i];
    }
    for (size_t i = 0; i < placement->n_targets; i++) {
        double taken = 0;
        for (size_t lost = 0; lost < MAX_WORKERS; lost++)
            if (lost != placement->targets[i].worker)
                taken += shares[lost] / (total - shares[lost]);
        basin->weights[i] *= taken;
    }
}

void copies_choose(struct placement *placement, const struct bank *banks, size_t n_banks,
                   size_t n_copies)
{
    struct basin basin = {0};
    if (n_copies == 1) {
        fill(placement, &basin, 0);
        return;
    }
    uint64_t first_bytes[MAX_TARGETS], own_bytes[MAX_WORKERS] = {0};
    placement_bytes(placement, banks, n_banks, first_bytes);
    double total = (double)banks_stored_bytes(banks, n_banks);
    for (size_t i = 0; i < placement->n_targets; i++)
        own_bytes[placement->targets[i].worker] += first_bytes[i];
    for (size_t worker = 0; worker < MAX_WORKERS; worker++)
        basin.worker_limits[worker] = 1 - (double)own_bytes[worker] / total;
    weigh(placement, &basin);
    static const double fills[] = {COMFORTABLE_FILL, 1};
    for (size_t attempt = 0; attempt < COUNT_OF(fills); attempt++) {
        for (size_t i = 0; i < placement->n_targets; i++) {
            double room = fills[attempt] * (double)placement->targets[i].room_bytes;
            basin.limits[i] = fmax(room - (double)first_bytes[i], 0) / total;
        }
        if (fill_to(placement, &basin, (double)n_copies - 1))
            break;
    }
    /* What an idle drive's weight alone brought it is no share. */
    for (size_t i = 0; i < placement->n_targets; i++)
        if (placement->targets[i].copy_share < 16 * IDLE_WEIGHT)
            placement->targets[i].copy_share = 0;
}
