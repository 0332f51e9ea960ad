/* Where further copies go. Everything is counted here from the dealt sets. */
#include "coordinator/spread/copies.h"
#include "engine/formats/slice.h"
#include "tests/support/numbers.h"

#define N_BANKS 3
#define MOST_TARGETS 10
#define MOST_COPIES 4
#define FAST 5e9
#define ROOMY 4.0

struct cluster {
    struct placement placement;
    struct bank banks[N_BANKS];
    size_t n_copies, n_cells;
    uint64_t *held; /* [n_copies][n_targets][n_cells] */
    double total_bytes;
};

static struct cluster cluster_new(uint32_t n_experts, uint32_t width, size_t n_copies)
{
    struct cluster cluster = {.n_copies = n_copies, .n_cells = (size_t)N_BANKS * n_experts};
    cluster.placement.link_bytes_per_s = 1e12;
    for (size_t i = 0; i < N_BANKS; i++)
        cluster.banks[i] =
            (struct bank){n_experts, 4096, width, {WEIGHT_BF16, WEIGHT_BF16, WEIGHT_BF16}};
    cluster.total_bytes = (double)banks_stored_bytes(cluster.banks, N_BANKS);
    cluster.held = test_calloc(cluster.n_cells * MOST_TARGETS * MOST_COPIES, sizeof(uint64_t));
    return cluster;
}

static uint64_t *held(const struct cluster *cluster, size_t copy, size_t target)
{
    return cluster->held + (copy * cluster->placement.n_targets + target) * cluster->n_cells;
}

/* `room` is in parts of one copy. Only before the first dealing. */
static void add(struct cluster *cluster, size_t count, double speed, double room)
{
    struct placement *placement = &cluster->placement;
    for (; count; count--, placement->n_targets++)
        placement->targets[placement->n_targets] =
            (struct target){placement->n_targets, speed, (uint64_t)(room * cluster->total_bytes)};
}

/* Workers like the first come, or the last go; the rest keep what they hold. */
static void resize(struct cluster *cluster, size_t count)
{
    struct cluster old = *cluster;
    cluster->held = test_calloc(cluster->n_cells * MOST_TARGETS * MOST_COPIES, sizeof(uint64_t));
    cluster->placement.n_targets = 0;
    add(cluster, count, FAST, ROOMY);
    for (size_t copy = 0; copy < cluster->n_copies; copy++)
        memcpy(held(cluster, copy, 0), held(&old, copy, 0),
               min_size(count, old.placement.n_targets) * cluster->n_cells * sizeof(uint64_t));
    test_free(old.held);
}

/* What a target has, in further copies, of another's first copy; in parts of one copy. */
static double backing(const struct cluster *cluster, size_t target, size_t owner)
{
    uint64_t bytes = 0;
    for (size_t copy = 1; copy < cluster->n_copies; copy++)
        for (size_t cell = 0; cell < cluster->n_cells; cell++)
            bytes += slice_records_bytes(cluster->banks, held(cluster, copy, target)[cell] &
                                                             held(cluster, 0, owner)[cell]);
    return (double)bytes / cluster->total_bytes;
}

static uint64_t stored_bytes(const struct cluster *cluster, size_t target)
{
    uint64_t bytes = 0;
    for (size_t copy = 0; copy < cluster->n_copies; copy++)
        for (size_t cell = 0; cell < cluster->n_cells; cell++)
            bytes += slice_records_bytes(cluster->banks, held(cluster, copy, target)[cell]);
    return bytes;
}

/* The part of the further copies' runs that have a drive to themselves. */
static double lone_runs(const struct cluster *cluster)
{
    size_t n_runs = 0, n_alone = 0, n_targets = cluster->placement.n_targets;
    for (size_t copy = 1; copy < cluster->n_copies; copy++) {
        for (size_t at = 0; at < n_targets * cluster->n_cells; at++) {
            n_runs += cluster->held[at] != 0;
            for (size_t i = 0; cluster->held[at] && i < n_targets; i++)
                n_alone += held(cluster, copy, i)[at % cluster->n_cells] == cluster->held[at];
        }
    }
    return (double)n_alone / (double)n_runs;
}

static void check(const struct cluster *cluster)
{
    const struct placement *placement = &cluster->placement;
    for (size_t cell = 0; cell < cluster->n_cells; cell++) {
        uint64_t by_worker[MOST_TARGETS] = {0};
        for (size_t copy = 0; copy < cluster->n_copies; copy++) {
            uint64_t seen = 0;
            for (size_t i = 0; i < placement->n_targets; i++) {
                uint64_t slices = held(cluster, copy, i)[cell];
                assert_int_equal(slices & (seen | by_worker[placement->targets[i].worker]), 0);
                by_worker[placement->targets[i].worker] |= slices;
                seen |= slices;
            }
            assert_int_equal(seen, bank_all_slices(cluster->banks));
        }
    }
    for (size_t i = 0; i < placement->n_targets; i++)
        assert_true(stored_bytes(cluster, i) <= placement->targets[i].room_bytes);
}

/* Returns what had to be sent, in parts of one copy. */
static double deal(struct cluster *cluster)
{
    struct error err;
    size_t size = cluster->n_cells * MOST_TARGETS * MOST_COPIES;
    uint64_t *wanted = test_calloc(size, sizeof *wanted), sent = 0;
    if (!copies_deal(&cluster->placement, cluster->banks, N_BANKS, 0, cluster->n_copies,
                     cluster->held, wanted, &err))
        fail_msg("%s", err.message);
    for (size_t at = 0; at < size; at++)
        sent += slice_records_bytes(cluster->banks, wanted[at] & ~cluster->held[at]);
    test_free(cluster->held);
    cluster->held = wanted;
    check(cluster);
    return (double)sent / cluster->total_bytes;
}

static double spread(struct cluster *cluster)
{
    struct error err;
    struct placement *placement = &cluster->placement;
    if (!copies_check_room(placement, cluster->banks, N_BANKS, cluster->n_copies, &err) ||
        !placement_choose(placement, cluster->banks, N_BANKS, 8, &err))
        fail_msg("%s", err.message);
    copies_choose(placement, cluster->banks, N_BANKS, cluster->n_copies);
    return deal(cluster);
}

#define assert_near(value, expected, slack)                                                        \
    do {                                                                                           \
        double actual = (value);                                                                   \
        if (!(fabs(actual - (expected)) <= (slack)))                                               \
            fail_msg("%s is %g, not %g", #value, actual, (double)(expected));                      \
    } while (0)

static void test_equal_workers_back_each_other_evenly_with_one_run_each(void **state)
{
    (void)state;
    static const uint32_t cases[][3] = {{2, 2, 2048}, {3, 2, 2304}, {4, 2, 2048}, {4, 2, 1440},
                                        {4, 2, 256},  {8, 2, 2304}, {4, 3, 2048}, {4, 4, 2048}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        size_t n_workers = cases[i][0], n_copies = cases[i][1];
        struct cluster cluster = cluster_new(256, cases[i][2], n_copies);
        add(&cluster, n_workers, FAST, ROOMY);
        assert_true(spread(&cluster) == (double)n_copies);
        double even = (double)(n_copies - 1) / (double)(n_workers * (n_workers - 1));
        for (size_t a = 0; a < n_workers; a++)
            for (size_t b = 0; b < n_workers; b++)
                assert_near(backing(&cluster, a, b), a == b ? 0 : even, 0.04 * even);
        assert_near(lone_runs(&cluster), 1, 0.01);
        assert_true(deal(&cluster) == 0);
        test_free(cluster.held);
    }
}

static void test_a_lost_workers_part_falls_on_the_others_by_their_speed(void **state)
{
    (void)state;
    struct cluster cluster = cluster_new(256, 2048, 2);
    add(&cluster, 2, FAST / 2, ROOMY);
    add(&cluster, 3, FAST, ROOMY);
    spread(&cluster);
    for (size_t lost = 1; lost < 4; lost++)
        assert_near(backing(&cluster, 4, lost) / backing(&cluster, 0, lost), 2, 0.3);
    test_free(cluster.held);
}

static void test_a_worker_without_a_share_gets_only_copies_that_fit_nowhere_else(void **state)
{
    (void)state;
    for (size_t n_fast = 1; n_fast <= 3; n_fast++) {
        struct cluster cluster = cluster_new(64, 768, 2);
        add(&cluster, n_fast + 1, FAST, ROOMY);
        for (size_t i = 0; i < n_fast; i++)
            cluster.placement.targets[i].share = 1 / (double)n_fast;
        copies_choose(&cluster.placement, cluster.banks, N_BANKS, 2);
        deal(&cluster);
        assert_int_equal(stored_bytes(&cluster, n_fast), n_fast == 1 ? cluster.total_bytes : 0);
        test_free(cluster.held);
    }
}

static void test_nearly_full_drives_are_enough(void **state)
{
    (void)state;
    static const double rooms[][4] = {
        {0.51, 0.51, 0.51, 0.51}, {9, 0.51, 0.26, 0.26}, {0.1, 0.3, 0.8, 0.85}, {1, 0, 0, 1}};
    for (size_t i = 0; i < COUNT_OF(rooms); i++) {
        struct cluster cluster = cluster_new(64, 1440, 2);
        for (size_t target = 0; target < 4; target++)
            add(&cluster, 1, FAST, rooms[i][target]);
        spread(&cluster);
        assert_true(deal(&cluster) == 0);
        test_free(cluster.held);
    }
}

static void test_one_large_worker_does_not_make_up_for_small_ones(void **state)
{
    (void)state;
    struct error err;
    struct cluster cluster = cluster_new(256, 2048, 2);
    add(&cluster, 1, FAST, 10);
    add(&cluster, 2, FAST, 0.25);
    assert_false(copies_check_room(&cluster.placement, cluster.banks, N_BANKS, 2, &err));
    assert_int_equal(err.kind, ERROR_NO_SPACE);
    assert_non_null(strstr(err.message, "free 19.3 GB"));
    test_free(cluster.held);
}

/* The least is what the one worker holds. More moves so that runs stay whole and apart. */
static void test_a_worker_that_comes_or_goes_moves_little_more_than_its_part(void **state)
{
    (void)state;
    static const size_t counts[] = {3, 4, 5, 6, 5, 4, 3};
    struct cluster cluster = cluster_new(256, 2304, 2);
    for (size_t step = 0; step < COUNT_OF(counts); step++) {
        resize(&cluster, counts[step]);
        double sent = spread(&cluster);
        if (step > 0)
            assert_true(sent < 1.5 * 2 / (double)max_size(counts[step], counts[step - 1]));
        for (size_t i = 0; i < counts[step]; i++)
            assert_near((double)stored_bytes(&cluster, i) / cluster.total_bytes,
                        2 / (double)counts[step], 0.01);
        assert_near(lone_runs(&cluster), 1, 0.05);
    }
    test_free(cluster.held);
}

static void test_any_cluster_keeps_copies_apart_and_resumes(void **state)
{
    (void)state;
    srand48(5);
    for (size_t run = 0; run < 60; run++) {
        size_t n_copies = 2 + random_below(3), n_drives = 1 + run % 2;
        size_t n_targets = n_drives * (n_copies + random_below(6 - n_copies));
        struct cluster cluster =
            cluster_new(8 + random_below(30), 1 + random_below(8192), n_copies);
        cluster.placement.link_bytes_per_s = pow(10, 6 + 4 * drand48());
        for (size_t i = 0; i < n_targets; i++) {
            add(&cluster, 1, FAST / (double)(1 + random_below(4)),
                (1.25 + drand48()) * (double)n_copies / (double)n_targets);
            cluster.placement.targets[i].worker = i / n_drives;
        }
        spread(&cluster);
        uint64_t lost = 0;
        for (size_t at = 0; at < n_copies * n_targets * cluster.n_cells; at++) {
            if (drand48() < 0.3) {
                lost += slice_records_bytes(cluster.banks, cluster.held[at]);
                cluster.held[at] = 0;
            }
        }
        assert_true(deal(&cluster) == (double)lost / cluster.total_bytes);
        for (size_t at = 0; at < n_copies * n_targets * cluster.n_cells; at++)
            cluster.held[at] = (uint64_t)mrand48() & bank_all_slices(cluster.banks);
        deal(&cluster);
        assert_true(deal(&cluster) == 0);
        test_free(cluster.held);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_equal_workers_back_each_other_evenly_with_one_run_each),
        cmocka_unit_test(test_a_lost_workers_part_falls_on_the_others_by_their_speed),
        cmocka_unit_test(test_a_worker_without_a_share_gets_only_copies_that_fit_nowhere_else),
        cmocka_unit_test(test_nearly_full_drives_are_enough),
        cmocka_unit_test(test_one_large_worker_does_not_make_up_for_small_ones),
        cmocka_unit_test(test_a_worker_that_comes_or_goes_moves_little_more_than_its_part),
        cmocka_unit_test(test_any_cluster_keeps_copies_apart_and_resumes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
