/* Choosing shares and groups. A recipe of three numbers makes a placement; a few dozen recipes are
 * simulated, and the plainest one that is about as fast as the best is taken. */
#include "coordinator/spread/placement.h"

#include "coordinator/spread/layer_model.h"
#include "engine/base/units.h"
#include "engine/formats/slice.h"

#include <math.h>

/* What a less even placement must gain: more than the error of the simulation and of the probes. */
#define CLEAR_GAIN 1.02
#define FITTING_ROUNDS 64

/* A slow drive's luck with remainders costs more than a fast one's, so it is often best off with
 * less than its proportion. */
static const double BIASES[] = {1, 1.1, 1.3, 1.7};

struct recipe {
    size_t n_used; /* the fastest targets; the rest get only what does not fit on those */
    double bias;   /* shares follow speed to this power */
    size_t n_groups;
};

struct chooser {
    struct placement *placement;
    const struct bank *banks;
    size_t n_banks, n_layers; /* with the tables, and without */
    size_t top_k;
    uint64_t total_bytes;
    size_t ranks[MAX_TARGETS];  /* 0 for the fastest target */
    double speeds[MAX_TARGETS]; /* by rank */
    double limits[MAX_TARGETS]; /* the largest share that each target has room for */
};

/* Divides `amount` in proportion to `weights`, passing on what is over a limit. Returns what did
 * not fit anywhere. Consumes the weights. */
static double pour(struct chooser *chooser, double *weights, double amount)
{
    struct placement *placement = chooser->placement;
    for (;;) {
        double total = 0, poured = 0;
        for (size_t i = 0; i < placement->n_targets; i++)
            total += weights[i];
        if (total == 0)
            return amount;
        bool any_full = false;
        for (size_t i = 0; i < placement->n_targets; i++) {
            if (weights[i] == 0)
                continue;
            placement->targets[i].share = fmin(amount * weights[i] / total, chooser->limits[i]);
            if (placement->targets[i].share == chooser->limits[i]) {
                poured += chooser->limits[i];
                weights[i] = 0;
                any_full = true;
            }
        }
        if (!any_full)
            return 0;
        amount = fmax(amount - poured, 0);
    }
}

/* Each worker in turn joins the group with the least share so far. */
static void form_groups(struct placement *placement, size_t n_groups)
{
    double shares[MAX_TARGETS] = {0};
    size_t group = 0;
    for (size_t i = 0; i < placement->n_targets; i++) {
        struct target *target = &placement->targets[i];
        if (i == 0 || target->worker != target[-1].worker)
            for (size_t other = 0; other < n_groups; other++)
                group = shares[other] < shares[group] ? other : group;
        target->group = group;
        shares[group] += target->share;
    }
}

/* False if the limits add up to less than the whole. */
static bool follow(struct chooser *chooser, struct recipe recipe)
{
    struct placement *placement = chooser->placement;
    double used[MAX_TARGETS] = {0}, spare[MAX_TARGETS] = {0};
    for (size_t i = 0; i < placement->n_targets; i++) {
        double *weights = chooser->ranks[i] < recipe.n_used ? used : spare;
        weights[i] = pow(placement->targets[i].bytes_per_s / chooser->speeds[0], recipe.bias);
        placement->targets[i].share = 0;
    }
    const double rounding = 1e-12;
    double left = pour(chooser, used, 1);
    if (left > rounding)
        left = pour(chooser, spare, left);
    form_groups(placement, recipe.n_groups);
    return left <= rounding;
}

/* The next smaller number of targets to try: a step of one, or of a sixth if that is more, but
 * never past a point where the speed halves. */
static size_t fewer(const struct chooser *chooser, size_t n_used)
{
    size_t next = n_used - 1, least = n_used - max_size(1, n_used / 6);
    while (next > least && chooser->speeds[next - 1] < 2 * chooser->speeds[next])
        next--;
    return next;
}

struct search {
    struct recipe best;
    double best_s;
};

static void consider(struct chooser *chooser, struct search *search, struct recipe recipe)
{
    follow(chooser, recipe);
    double time_s =
        layer_mean_s(chooser->placement, chooser->banks, chooser->n_layers, chooser->top_k);
    if (time_s * CLEAR_GAIN < search->best_s)
        *search = (struct search){recipe, time_s};
}

/* A perfect split among the fastest targets, over a free link. */
static double ideal_s(const struct chooser *chooser, size_t n_used)
{
    double speed = 0, bytes = 0;
    for (size_t rank = 0; rank < n_used; rank++)
        speed += chooser->speeds[rank];
    for (size_t i = 0; i < chooser->n_layers; i++)
        bytes += (double)(min_size(chooser->top_k, chooser->banks[i].n_experts) *
                          bank_expert_bytes(&chooser->banks[i]));
    return bytes / (double)chooser->n_layers / speed;
}

/* Tries the most even recipes first, since a later one must be clearly faster to win. */
static struct recipe find_recipe(struct chooser *chooser)
{
    size_t n_targets = chooser->placement->n_targets;
    struct search search = {{n_targets, 1, 1}, INFINITY};
    for (size_t n_used = n_targets; n_used > 0; n_used = fewer(chooser, n_used)) {
        if (ideal_s(chooser, n_used) > search.best_s)
            break;
        bool alike = chooser->speeds[n_used - 1] == chooser->speeds[0];
        for (size_t i = 0; i < (alike ? 1 : COUNT_OF(BIASES)); i++)
            consider(chooser, &search, (struct recipe){n_used, BIASES[i], 1});
        /* Groups trade balance for fewer replies, as a token's experts miss some of them. */
        for (size_t size = 16; size > 0; size /= 2)
            if (n_used / size > 1)
                consider(chooser, &search, (struct recipe){n_used, 1, n_used / size});
    }
    return search.best;
}

/* Whole slices make a target's bytes differ a little from its share. Lowers the limits of those
 * that this puts over their room, until none is. */
static bool fit(struct chooser *chooser, struct recipe recipe)
{
    const struct placement *placement = chooser->placement;
    for (size_t round = 0; round < FITTING_ROUNDS && follow(chooser, recipe); round++) {
        uint64_t bytes[MAX_TARGETS];
        placement_bytes(placement, chooser->banks, chooser->n_banks, bytes);
        bool fits = true;
        for (size_t i = 0; i < placement->n_targets; i++) {
            const struct target *target = &placement->targets[i];
            if (bytes[i] <= target->room_bytes)
                continue;
            /* Growing steps end the search even when the excess is a few bytes. */
            double excess = (double)(bytes[i] - target->room_bytes) +
                            (double)(round * slice_record_bytes(chooser->banks, 0)) / 8;
            chooser->limits[i] = fmax(target->share - excess / (double)chooser->total_bytes, 0);
            fits = false;
        }
        if (fits)
            return true;
    }
    return false;
}

/* Sets the limits from the targets' room, scaled by `part`. */
static void set_limits(struct chooser *chooser, double part)
{
    for (size_t i = 0; i < chooser->placement->n_targets; i++)
        chooser->limits[i] =
            part * (double)chooser->placement->targets[i].room_bytes / (double)chooser->total_bytes;
}

static bool rank_targets(struct chooser *chooser, struct error *err)
{
    const struct placement *placement = chooser->placement;
    for (size_t i = 0; i < placement->n_targets; i++) {
        double speed = placement->targets[i].bytes_per_s;
        if (!(speed > 0) || isinf(speed))
            return error_set(err, ERROR_INVALID, "drive %zu has no usable speed (%g bytes/s)",
                             i + 1, speed);
        for (size_t other = 0; other < placement->n_targets; other++) {
            double other_speed = placement->targets[other].bytes_per_s;
            chooser->ranks[i] += other_speed > speed || (other_speed == speed && other < i);
        }
        chooser->speeds[chooser->ranks[i]] = speed;
    }
    return true;
}

uint64_t banks_stored_bytes(const struct bank *banks, size_t n_banks)
{
    uint64_t bytes = 0;
    for (const struct bank *bank = banks; bank < banks + n_banks; bank++)
        bytes += bank->n_experts * slice_records_bytes(bank, bank_all_slices(bank));
    return bytes;
}

bool placement_choose(struct placement *placement, const struct bank *banks, size_t n_banks,
                      size_t top_k, struct error *err)
{
    if (placement->n_targets == 0 || banks_of_experts(banks, n_banks) == 0)
        return error_set(err, ERROR_INVALID, "a placement needs a drive and a layer of experts");
    struct chooser chooser = {placement, banks, n_banks, banks_of_experts(banks, n_banks), top_k};
    if (!rank_targets(&chooser, err))
        return false;
    chooser.total_bytes = banks_stored_bytes(banks, n_banks);
    uint64_t room = 0;
    for (size_t i = 0; i < placement->n_targets; i++)
        room += min_size(placement->targets[i].room_bytes, chooser.total_bytes);
    if (room < chooser.total_bytes)
        return error_set(err, ERROR_NO_SPACE,
                         "the experts take %s, but the workers have room for %s; free %s on them "
                         "or add a worker",
                         size_text(chooser.total_bytes).text, size_text(room).text,
                         size_text(chooser.total_bytes - room).text);

    set_limits(&chooser, 1);
    if (fit(&chooser, find_recipe(&chooser)))
        return true;
    /* The drives are nearly full. Filling all to the same degree leaves each the most slack. */
    for (size_t step = 0; step < 4; step++) {
        double least = (double)chooser.total_bytes / (double)room;
        set_limits(&chooser, least + (1 - least) * (double)step / 4);
        if (fit(&chooser, (struct recipe){placement->n_targets, 1, 1}))
            return true;
    }
    return error_set(err, ERROR_NO_SPACE,
                     "the experts take %s and the workers have room for %s, which is too tight for "
                     "whole slices of %s; free a little more or add a worker",
                     size_text(chooser.total_bytes).text, size_text(room).text,
                     size_text(slice_record_bytes(banks, 0)).text);
}
