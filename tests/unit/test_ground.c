/* The memory of a worker's cache. */
#include "tests/support/numbers.h"
#include "worker/ground.h"

#define N_PLOTS 40

static void test_plots_never_overlap_and_are_joined_when_given_back(void **state)
{
    (void)state;
    struct ground ground = {0};
    uint8_t *first = ground_take(&ground, 1), *starts[N_PLOTS] = {0};
    ground_give_back(&ground, first, 1);
    size_t sizes[N_PLOTS] = {0};
    for (size_t turn = 0; turn < 2000; turn++) {
        size_t i = random_below(N_PLOTS);
        for (size_t at = 0; at < sizes[i]; at += 1000)
            assert_int_equal(starts[i][at], i + 1);
        ground_give_back(&ground, starts[i], sizes[i]);
        sizes[i] = 1 + random_below(50000);
        starts[i] = ground_take(&ground, sizes[i]);
        assert_int_equal((uintptr_t)starts[i] % (4 * KIB), 0);
        memset(starts[i], (int)i + 1, sizes[i]);
    }
    for (size_t i = 0; i < N_PLOTS; i++)
        ground_give_back(&ground, starts[i], sizes[i]);
    assert_ptr_equal(ground_take(&ground, 256 * MIB), first);
    uint8_t *large = ground_take(&ground, 300 * MIB);
    large[300 * MIB - 1] = 1;
    ground_free(&ground);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_plots_never_overlap_and_are_joined_when_given_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
