#include "coordinator/spread/wheel.h"

#include <math.h>

/* Multiples of these fill the unit interval evenly, and independently of each other. */
#define GOLDEN_STEP 0.6180339887498949
#define SILVER_STEP 0.4142135623730951

void wheel_init(struct wheel *wheel, const struct placement *placement)
{
    *wheel = (struct wheel){0};
    size_t count = 0;
    double total = 0;
    for (size_t group = 0; group < placement->n_targets; group++) {
        size_t start = count;
        double sum = 0;
        for (size_t i = 0; i < placement->n_targets; i++) {
            const struct target *target = &placement->targets[i];
            if (target->group != group || !(target->share > 0))
                continue;
            sum += target->share;
            wheel->arc_ends[count] = sum;
            wheel->targets[count++] = (uint16_t)i;
        }
        if (count == start)
            continue;
        for (size_t i = start; i < count; i++)
            wheel->arc_ends[i] /= sum;
        total += sum;
        wheel->group_ends[wheel->n_groups++] = total;
        wheel->group_starts[wheel->n_groups] = count;
    }
    for (size_t group = 0; group < wheel->n_groups; group++)
        wheel->group_ends[group] /= total;
}

/* A point from 0 to 1. Each round of `period` indices lies 1/period apart, so it serves that many
 * equal arcs exactly; the rounds are offset by `step`, so that unequal arcs are served too. */
static double turn(size_t index, size_t period, double step)
{
    size_t round = index / period + 1;
    double offset = (double)round * step;
    return ((double)(index % period) + offset - floor(offset)) / (double)period;
}

static size_t find_arc(const double *ends, size_t count, double point)
{
    size_t first = 0;
    while (count > 1) {
        size_t half = count / 2;
        first += point >= ends[first + half - 1] ? half : 0;
        count -= half;
    }
    return first;
}

size_t wheel_serial(const struct bank *banks, size_t bank_id)
{
    size_t serial = 0;
    for (size_t i = 0; i < bank_id; i++)
        serial += banks[i].n_experts;
    return serial;
}

size_t wheel_group(const struct wheel *wheel, size_t serial)
{
    return find_arc(wheel->group_ends, wheel->n_groups, turn(serial, wheel->n_groups, SILVER_STEP));
}

void wheel_owners(const struct wheel *wheel, size_t serial, size_t n_slices, uint16_t *owners)
{
    size_t group = wheel_group(wheel, serial), start = wheel->group_starts[group];
    size_t count = wheel->group_starts[group + 1] - start;
    double first = turn(serial / wheel->n_groups, count, GOLDEN_STEP);
    for (size_t slice = 0; slice < n_slices; slice++) {
        double point = first + (double)slice / (double)n_slices;
        point -= point >= 1;
        owners[slice] = wheel->targets[start + find_arc(wheel->arc_ends + start, count, point)];
    }
}
