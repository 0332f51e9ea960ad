/* Choosing shares and dealing slices. Speed-ups are measured here from the dealt sets, with a
 * simulation of the test's own. */
#include "coordinator/spread/placement.h"
#include "engine/formats/slice.h"
#include "tests/support/numbers.h"

#define N_BANKS 3
#define FAST 5e9
#define ROOMY UINT64_MAX

struct cluster {
    struct placement placement;
    struct bank banks[N_BANKS];
    size_t top_k, n_cells;
    uint64_t *held[N_BANKS]; /* [MAX_TARGETS][n_experts] */
    uint64_t total_bytes;
};

static struct cluster cluster_new(uint32_t n_experts, uint32_t hidden, uint32_t width, size_t top_k)
{
    struct cluster cluster = {.top_k = top_k, .n_cells = (size_t)MAX_TARGETS * n_experts};
    cluster.placement.link_bytes_per_s = 1e12;
    for (size_t i = 0; i < N_BANKS; i++) {
        struct bank *bank = &cluster.banks[i];
        *bank = (struct bank){n_experts, hidden, width, {WEIGHT_BF16, WEIGHT_BF16, WEIGHT_BF16}};
        cluster.held[i] = test_calloc(cluster.n_cells, sizeof(uint64_t));
        cluster.total_bytes += n_experts * slice_records_bytes(bank, bank_all_slices(bank));
    }
    return cluster;
}

static void cluster_free(struct cluster *cluster)
{
    for (size_t i = 0; i < N_BANKS; i++)
        test_free(cluster->held[i]);
}

static void add(struct cluster *cluster, size_t count, double speed, uint64_t room)
{
    struct placement *placement = &cluster->placement;
    for (; count; count--, placement->n_targets++)
        placement->targets[placement->n_targets] =
            (struct target){placement->n_targets, speed, room};
}

static double stored(const struct cluster *cluster, size_t target)
{
    uint64_t bytes = 0;
    size_t n_experts = cluster->banks[0].n_experts;
    for (size_t i = 0; i < N_BANKS; i++)
        for (size_t expert = 0; expert < n_experts; expert++)
            bytes += slice_records_bytes(&cluster->banks[i],
                                         cluster->held[i][target * n_experts + expert]);
    return (double)bytes;
}

/* Deals every bank and checks the result. Returns the part of all bytes that was copied. */
static double deal(struct cluster *cluster)
{
    struct error err;
    size_t n_experts = cluster->banks[0].n_experts, n_targets = cluster->placement.n_targets;
    uint64_t copied = 0, promised[MAX_TARGETS];
    for (size_t i = 0; i < N_BANKS; i++) {
        uint64_t *wanted = test_calloc(cluster->n_cells, sizeof *wanted);
        assert_true(
            placement_deal(&cluster->placement, cluster->banks, i, cluster->held[i], wanted, &err));
        for (size_t expert = 0; expert < n_experts; expert++) {
            uint64_t seen = 0;
            for (size_t at = expert; at < n_targets * n_experts; at += n_experts) {
                assert_int_equal(seen & wanted[at], 0);
                seen |= wanted[at];
                copied +=
                    slice_records_bytes(&cluster->banks[i], wanted[at] & ~cluster->held[i][at]);
            }
            assert_int_equal(seen, bank_all_slices(&cluster->banks[i]));
        }
        test_free(cluster->held[i]);
        cluster->held[i] = wanted;
    }
    placement_bytes(&cluster->placement, cluster->banks, N_BANKS, promised);
    for (size_t i = 0; i < n_targets; i++) {
        assert_int_equal(stored(cluster, i), promised[i]);
        assert_true(promised[i] <= cluster->placement.targets[i].room_bytes);
    }
    return (double)copied / (double)cluster->total_bytes;
}

static double spread(struct cluster *cluster)
{
    struct error err;
    if (!placement_choose(&cluster->placement, cluster->banks, N_BANKS, cluster->top_k, &err))
        fail_msg("%s", err.message);
    return deal(cluster);
}

static size_t channels(const struct cluster *cluster, uint64_t slices)
{
    size_t width = cluster->banks[0].width;
    return 128 * slices_count(slices) - (slices >> (width / 128) & 1) * (128 - width % 128);
}

/* Against one FAST drive, with a free link. `n_asked` gets the mean number of targets per token. */
static double simulate(const struct cluster *cluster, double *n_asked)
{
    const size_t n_tokens = 4000, n_experts = cluster->banks[0].n_experts;
    double alone_s = 0, together_s = 0;
    *n_asked = 0;
    srand48(7);
    for (size_t token = 0; token < n_tokens; token++) {
        size_t counts[MAX_TARGETS] = {0};
        bool taken[1024] = {0};
        for (size_t k = 0; k < cluster->top_k;) {
            size_t expert = random_below(n_experts);
            if (taken[expert])
                continue;
            taken[expert] = true;
            k++;
            for (size_t i = 0; i < cluster->placement.n_targets; i++)
                counts[i] +=
                    channels(cluster, cluster->held[token % N_BANKS][i * n_experts + expert]);
        }
        double slowest_s = 0;
        for (size_t i = 0; i < cluster->placement.n_targets; i++) {
            slowest_s = fmax(slowest_s, counts[i] / cluster->placement.targets[i].bytes_per_s);
            alone_s += counts[i] / FAST;
            *n_asked += (counts[i] > 0) / (double)n_tokens;
        }
        together_s += slowest_s;
    }
    return alone_s / together_s;
}

static double speedup(const struct cluster *cluster)
{
    double n_asked;
    return simulate(cluster, &n_asked);
}

#define assert_between(value, low, high)                                                           \
    do {                                                                                           \
        double actual = (value);                                                                   \
        if (!(actual >= (low) && actual <= (high)))                                                \
            fail_msg("%s is %g, outside %g to %g", #value, actual, (double)(low), (double)(high)); \
    } while (0)

static void test_equal_workers_reach_the_speedups_of_slicing(void **state)
{
    (void)state;
    static const struct {
        uint32_t n_experts, n_slices, top_k, n_workers;
        double speedup;
    } cases[] = {
        {384, 18, 6, 2, 2.0}, {384, 18, 6, 4, 3.9},  {384, 18, 6, 8, 7.3},  {256, 16, 8, 4, 4.0},
        {256, 16, 8, 8, 8.0}, {896, 24, 16, 4, 4.0}, {896, 24, 16, 8, 8.0}, {256, 2, 8, 4, 3.2},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct cluster cluster =
            cluster_new(cases[i].n_experts, 4096, 128 * cases[i].n_slices, cases[i].top_k);
        add(&cluster, cases[i].n_workers, FAST, ROOMY);
        assert_true(spread(&cluster) == 1);
        assert_between(speedup(&cluster), cases[i].speedup - 0.06, cases[i].speedup + 0.06);
        assert_true(spread(&cluster) == 0);
        cluster_free(&cluster);
    }
}

static void test_tiny_models_are_shared_evenly_whatever_the_last_slice(void **state)
{
    (void)state;
    for (uint32_t width = 32; width <= 800; width += 48) {
        struct cluster cluster = cluster_new(8, 64, width, 2);
        cluster.placement.link_bytes_per_s = 1e9;
        add(&cluster, 4, 1e9, ROOMY);
        spread(&cluster);
        for (size_t i = 0; i < 4; i++)
            assert_int_equal(4 * stored(&cluster, i), cluster.total_bytes);
        cluster_free(&cluster);
    }
}

static void test_a_new_worker_takes_only_its_share_and_a_lost_one_only_its_own(void **state)
{
    (void)state;
    static const uint32_t widths[] = {2304, 2048, 1440};
    for (size_t i = 0; i < COUNT_OF(widths); i++) {
        struct cluster grown = cluster_new(384, 4096, widths[i], 6);
        add(&grown, 1, FAST, ROOMY);
        spread(&grown);
        /* Up to eight workers one by one, and down again. */
        for (size_t step = 2; step < 15; step++) {
            size_t count = step <= 8 ? step : 16 - step;
            grown.placement.n_targets = 0;
            add(&grown, count, FAST, ROOMY);
            double moved = 1.0 / (double)(step <= 8 ? count : count + 1);
            assert_between(spread(&grown), moved - 0.003, moved + 0.003);
            assert_true(deal(&grown) == 0);

            struct cluster fresh = cluster_new(384, 4096, widths[i], 6);
            add(&fresh, count, FAST, ROOMY);
            spread(&fresh);
            assert_between(speedup(&grown) / speedup(&fresh), 0.95, 1.03);
            cluster_free(&fresh);
        }
        cluster_free(&grown);
    }
}

/* With fewer slices than workers, the least movement cannot also form groups. It must still keep
 * the slices of nearly every expert on different workers. */
static void test_narrow_experts_stay_apart_as_workers_come_and_go(void **state)
{
    (void)state;
    static const size_t counts[] = {2, 3, 4, 5, 8, 7, 4};
    struct cluster cluster = cluster_new(256, 2048, 256, 8);
    for (size_t step = 0; step < COUNT_OF(counts); step++) {
        cluster.placement.n_targets = 0;
        add(&cluster, counts[step], FAST, ROOMY);
        spread(&cluster);
        size_t n_together = 0;
        for (size_t at = 0; at < cluster.n_cells; at++)
            n_together += slices_count(cluster.held[0][at]) > 1;
        assert_in_range(n_together, 0, 256 * 3 / 100);
    }
    cluster_free(&cluster);
}

static void test_duplicates_of_an_interrupted_move_are_not_copied_again(void **state)
{
    (void)state;
    for (size_t n_copied = 0; n_copied <= 60; n_copied += 20) {
        struct cluster before = cluster_new(60, 256, 600, 4), after = cluster_new(60, 256, 600, 4);
        add(&before, 3, FAST, ROOMY);
        add(&after, 3, FAST, ROOMY);
        spread(&before);
        spread(&after);
        add(&after, 2, FAST, ROOMY);
        spread(&after);
        uint64_t missing = 0;
        for (size_t i = 0; i < N_BANKS; i++) {
            for (size_t at = 0; at < before.n_cells; at++) {
                before.held[i][at] |= at % 60 < n_copied ? after.held[i][at] : 0;
                missing +=
                    slice_records_bytes(before.banks, after.held[i][at] & ~before.held[i][at]);
            }
        }
        before.placement = after.placement;
        assert_true(deal(&before) == (double)missing / (double)before.total_bytes);
        cluster_free(&before);
        cluster_free(&after);
    }
}

static void test_a_slow_worker_costs_nothing_unless_its_room_is_needed(void **state)
{
    (void)state;
    for (size_t count = 1; count <= 8; count *= 2) {
        struct cluster cluster = cluster_new(384, 4096, 2304, 6);
        add(&cluster, count, FAST, ROOMY);
        spread(&cluster);
        double without = speedup(&cluster);
        add(&cluster, 1, FAST / 10, ROOMY);
        spread(&cluster);
        assert_between(speedup(&cluster) / without, 0.98, 1.1);

        for (size_t i = 0; i < count; i++)
            cluster.placement.targets[i].room_bytes = cluster.total_bytes / 10 * 8 / count;
        spread(&cluster);
        assert_between(stored(&cluster, count) / cluster.total_bytes, 0.2, 0.21);
        cluster_free(&cluster);
    }
}

static void test_shares_follow_speed(void **state)
{
    (void)state;
    struct cluster cluster = cluster_new(256, 4096, 2048, 8);
    add(&cluster, 2, FAST / 2, ROOMY);
    add(&cluster, 3, FAST, ROOMY);
    spread(&cluster);
    assert_between(speedup(&cluster), 3.99, 4.01);
    cluster_free(&cluster);
}

static void test_room_is_never_exceeded(void **state)
{
    (void)state;
    static const double rooms[][3] = {
        {0.4, 0.4, 0.4}, {0.64, 0.32, 0.16}, {0.16, 0.32, 0.64}, {0, 1, 0}};
    for (size_t i = 0; i < COUNT_OF(rooms); i++) {
        for (uint32_t width = 64; width <= 640; width += 96) {
            struct cluster cluster = cluster_new(8, 64, width, 2);
            for (size_t target = 0; target < 3; target++)
                add(&cluster, 1, FAST / (1 + width % 5 * target),
                    rooms[i][target] * cluster.total_bytes);
            spread(&cluster);
            cluster_free(&cluster);
        }
    }
}

static void test_too_little_room_is_refused_with_the_numbers(void **state)
{
    (void)state;
    struct error err;
    struct cluster cluster = cluster_new(256, 4096, 2048, 8);
    add(&cluster, 3, FAST, 10000000000);
    assert_false(placement_choose(&cluster.placement, cluster.banks, N_BANKS, 8, &err));
    assert_int_equal(err.kind, ERROR_NO_SPACE);
    assert_non_null(strstr(err.message, "38.7 GB"));
    assert_non_null(strstr(err.message, "8.65 GB"));
    cluster_free(&cluster);
}

static void test_a_thin_link_is_not_made_to_feed_every_worker(void **state)
{
    (void)state;
    struct cluster cluster = cluster_new(384, 4096, 2304, 6);
    add(&cluster, MAX_TARGETS, FAST, cluster.total_bytes / 200);
    double wide, thin;
    spread(&cluster);
    simulate(&cluster, &wide);
    for (size_t i = 0; i < N_BANKS; i++)
        memset(cluster.held[i], 0, cluster.n_cells * sizeof(uint64_t));
    cluster.placement.link_bytes_per_s = 117e6;
    spread(&cluster);
    simulate(&cluster, &thin);
    assert_between(wide, 80, 108);
    assert_between(thin, 6, 40);
    cluster_free(&cluster);
}

static void test_any_holdings_are_dealt_to_any_cluster(void **state)
{
    (void)state;
    srand48(11);
    for (int run = 0; run < 60; run++) {
        size_t n_experts = 8 + random_below(30), n_targets = 1 + random_below(9);
        struct cluster cluster =
            cluster_new(n_experts, 64, 1 + random_below(8192), 1 + random_below(8));
        cluster.placement.link_bytes_per_s = pow(10, 5 + 5 * drand48());
        for (size_t i = 0; i < n_targets; i++) {
            add(&cluster, 1, FAST / (1 + random_below(4)),
                (1.25 + drand48()) * cluster.total_bytes / n_targets);
            cluster.placement.targets[i].worker = i / (1 + run % 2);
        }
        for (size_t i = 0; i < N_BANKS; i++)
            for (size_t at = 0; at < n_targets * n_experts; at++)
                cluster.held[i][at] =
                    (uint64_t)mrand48() * (drand48() < 0.5) & bank_all_slices(cluster.banks);
        spread(&cluster);
        assert_true(deal(&cluster) == 0);
        cluster_free(&cluster);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_equal_workers_reach_the_speedups_of_slicing),
        cmocka_unit_test(test_tiny_models_are_shared_evenly_whatever_the_last_slice),
        cmocka_unit_test(test_a_new_worker_takes_only_its_share_and_a_lost_one_only_its_own),
        cmocka_unit_test(test_narrow_experts_stay_apart_as_workers_come_and_go),
        cmocka_unit_test(test_duplicates_of_an_interrupted_move_are_not_copied_again),
        cmocka_unit_test(test_a_slow_worker_costs_nothing_unless_its_room_is_needed),
        cmocka_unit_test(test_shares_follow_speed),
        cmocka_unit_test(test_room_is_never_exceeded),
        cmocka_unit_test(test_too_little_room_is_refused_with_the_numbers),
        cmocka_unit_test(test_a_thin_link_is_not_made_to_feed_every_worker),
        cmocka_unit_test(test_any_holdings_are_dealt_to_any_cluster),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
