/* The prefetch governor, on a simulated clock. */
#include "coordinator/scheduler/hints.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#define N_LAYERS 24

struct world {
    struct hints hints;
    double now_s;
    double layer_s, drift; /* what a layer takes on average, and its factor with each token */
    double hinting_s;      /* added to the layer that sends hints */
    double hinted_s;       /* added to the one that follows it */
    bool cached;
};

/* Returns the share of layers that sent hints. */
static double decode(struct world *world, size_t n_tokens)
{
    size_t n_hinted = 0;
    for (size_t token = 0; token < n_tokens; token++) {
        hints_begin_step(&world->hints);
        bool before = false;
        for (size_t layer = 0; layer < N_LAYERS; layer++) {
            bool hinting = layer + 1 < N_LAYERS && hints_choose(&world->hints, 1, world->now_s);
            world->now_s += world->layer_s * (0.5 + drand48()) + hinting * world->hinting_s +
                            before * world->hinted_s;
            hints_layer_done(&world->hints, !world->cached, world->now_s);
            n_hinted += hinting;
            before = hinting;
        }
        world->layer_s *= 1 + world->drift;
        world->now_s += 100 * drand48(); /* A pause between tokens is no part of any trial. */
    }
    return (double)n_hinted / (double)(n_tokens * (N_LAYERS - 1));
}

static void test_hints_follow_what_pays(void **state)
{
    (void)state;
    struct world world = {.layer_s = 0.01, .hinted_s = -0.001};
    decode(&world, 40);
    assert_true(decode(&world, 200) > 0.85);
    world.hinted_s = 0.001;
    decode(&world, 200);
    assert_true(decode(&world, 200) < 0.15);
}

static void test_a_cost_in_the_sending_layer_counts(void **state)
{
    (void)state;
    struct world world = {.layer_s = 0.01, .hinting_s = 0.003, .hinted_s = -0.002};
    decode(&world, 40);
    assert_true(decode(&world, 200) < 0.15);
}

static void test_a_warming_cache_is_not_credited_to_hints(void **state)
{
    (void)state;
    struct world world = {.layer_s = 0.02, .drift = -0.004, .hinted_s = 0.002};
    decode(&world, 60);
    assert_true(decode(&world, 200) < 0.2);
}

static void test_nothing_is_guessed_while_all_is_cached(void **state)
{
    (void)state;
    struct world world = {.layer_s = 0.01, .hinted_s = -0.002, .cached = true};
    decode(&world, 1);
    assert_true(decode(&world, 20) == 0);
    world.cached = false;
    assert_true(decode(&world, 20) > 0.5);
}

static void test_forced_modes_and_large_steps(void **state)
{
    (void)state;
    struct world on = {.hints.mode = HINTS_ON, .layer_s = 0.01, .hinted_s = 0.01};
    struct world off = {.hints.mode = HINTS_OFF, .layer_s = 0.01, .hinted_s = -0.004};
    assert_true(decode(&on, 20) == 1);
    assert_true(decode(&off, 20) == 0);
    assert_false(hints_choose(&on.hints, HINT_MAX_ROWS + 1, 0));
}

int main(void)
{
    srand48(1);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_hints_follow_what_pays),
        cmocka_unit_test(test_a_cost_in_the_sending_layer_counts),
        cmocka_unit_test(test_a_warming_cache_is_not_credited_to_hints),
        cmocka_unit_test(test_nothing_is_guessed_while_all_is_cached),
        cmocka_unit_test(test_forced_modes_and_large_steps),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
