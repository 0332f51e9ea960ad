/* Routers, on cases small enough to work out by hand. */
#include "engine/blocks/router.h"
#include "tests/support/numbers.h"

static void assert_route(struct route route, uint32_t expert, double weight)
{
    assert_int_equal(route.expert, expert);
    assert_near(route.weight, weight, 1e-6);
}

static void test_the_bias_chooses_but_does_not_weigh(void **state)
{
    const struct router router = {4, 2, ROUTER_SIGMOID, (float[]){0, 0, 1, 0}, true, 0.5F, 3};
    for (struct compute **compute = *state; *compute; compute++) {
        float logits[] = {0, logf(3), -logf(3), -9}; /* scores 1/2, 3/4, 1/4 and next to 0 */
        struct route routes[2];
        router_choose(*compute, &router, logits, routes);
        assert_route(routes[0], 2, 3 * 0.25 / 1.5);
        assert_route(routes[1], 1, 3 * 0.75 / 1.5);
    }
}

static void test_experts_chosen_elsewhere_keep_their_order(void **state)
{
    const struct router router = {3, 2, ROUTER_SQRT_SOFTPLUS, .scale = 1.5F};
    for (struct compute **compute = *state; *compute; compute++) {
        float logits[] = {100, 200, -1};
        struct route routes[] = {{.expert = 2}, {.expert = 0}};
        router_weigh(*compute, &router, logits, routes);
        assert_route(routes[0], 2, 1.5 * sqrt(log1p(exp(-1))));
        assert_route(routes[1], 0, 15);
    }
}

static void test_a_group_counts_its_two_best_experts(void **state)
{
    /* The first group has the best expert, and the last the best total. Every merit is negative. */
    const float bias[] = {-1, -9, -9, -20, -3, -2, -3, -3, -3};
    const struct router router = {
        9, 2, ROUTER_SIGMOID, bias, .scale = 1, .n_groups = 3, .top_groups = 1};
    float logits[9] = {0};
    struct route routes[2];
    router_choose(*(struct compute **)*state, &router, logits, routes);
    assert_route(routes[0], 5, 0.5);
    assert_route(routes[1], 4, 0.5);
}

static void test_nan_still_gives_distinct_experts(void **state)
{
    const float bias[8] = {0};
    const struct router router = {8, 4, ROUTER_SIGMOID, bias, .n_groups = 4, .top_groups = 2};
    for (unsigned nans = 0; nans < 256; nans++) {
        float logits[8];
        for (size_t i = 0; i < 8; i++)
            logits[i] = nans >> i & 1 ? NAN : random_float();
        struct route routes[4];
        router_choose(*(struct compute **)*state, &router, logits, routes);
        unsigned chosen = 0;
        for (size_t k = 0; k < 4; k++)
            chosen |= 1U << routes[k].expert;
        assert_int_equal(__builtin_popcount(chosen & 255), 4);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_bias_chooses_but_does_not_weigh),
        cmocka_unit_test(test_experts_chosen_elsewhere_keep_their_order),
        cmocka_unit_test(test_a_group_counts_its_two_best_experts),
        cmocka_unit_test(test_nan_still_gives_distinct_experts),
    };
    return cmocka_run_group_tests(tests, computes_setup, computes_teardown);
}
