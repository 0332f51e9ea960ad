/* Integer sums on the wire. */
#include "proto/sums.h"
#include "tests/support/numbers.h"

static void test_the_documented_layout(void **state)
{
    (void)state;
    /* Zigzag gives 0, 1, 2, 3, 4: three bits each, lowest first. */
    const int64_t sums[] = {0, -1, 1, -2, 2};
    const uint8_t expected[1 + 32 * 3 / 8] = {3, 0x88, 0x46};
    uint8_t packed[300];
    assert_int_equal(sums_pack(sums, COUNT_OF(sums), packed), sizeof expected);
    assert_memory_equal(packed, expected, sizeof expected);
}

static bool add_row(struct pool *pool, const uint8_t *packed, size_t size, int64_t *sums,
                    size_t count)
{
    return sums_add_rows(pool, packed, size, (uint32_t[]){0}, 1, count, sums);
}

static void check_round_trip(struct pool *pool, size_t width, size_t count)
{
    int64_t sums[100], added[100];
    for (size_t i = 0; i < count; i++) {
        uint64_t bits = (uint64_t)mrand48() << 32 ^ (uint32_t)mrand48();
        /* Every group starts with the most negative value of this width. */
        sums[i] = width ? (i % 32 ? (int64_t)bits : INT64_MIN) >> (64 - width) : 0;
        added[i] = 1;
    }
    uint8_t *room = fenced_new(sums_packed_bound(count));
    size_t size = sums_pack(sums, count, room);
    assert_int_equal(size, divide_up(count, 32) * (1 + 4 * width));
    uint8_t *exact = memcpy(fenced_new(size), room, size);
    assert_true(add_row(pool, exact, size, added, count));
    for (size_t i = 0; i < count; i++)
        assert_int_equal(added[i], (uint64_t)sums[i] + 1);
    for (size_t cut = 0; cut < size; cut++)
        assert_false(add_row(pool, exact, cut, added, count));
    fenced_free(exact, size);
    fenced_free(room, sums_packed_bound(count));
}

static void test_every_width_comes_back_and_no_part_is_accepted(void **state)
{
    static const size_t counts[] = {1, 31, 32, 33, 100};
    for (size_t width = 0; width <= 64; width++)
        for (size_t i = 0; i < COUNT_OF(counts); i++)
            check_round_trip(*state, width, counts[i]);
}

static void test_an_impossible_width_is_refused(void **state)
{
    const uint8_t packed[1 + 32 * 65 / 8] = {65};
    assert_false(add_row(*state, packed, sizeof packed, (int64_t[32]){0}, 32));
}

static void test_rows_pack_on_a_pool_as_they_do_alone(void **state)
{
    enum {
        N_ROWS = 300,
        WIDTH = 40
    };
    static int64_t sums[N_ROWS][WIDTH], added[N_ROWS][WIDTH];
    static uint8_t alone[N_ROWS * 600], pooled[N_ROWS * 600];
    uint32_t backwards[N_ROWS];
    size_t size = 0;
    for (uint32_t row = 0; row < N_ROWS; row++) {
        for (size_t i = 0; i < WIDTH; i++)
            sums[row][i] = mrand48() >> row % 32;
        size += sums_pack(sums[row], WIDTH, alone + size);
        backwards[row] = N_ROWS - 1 - row;
    }
    struct pool *pool = *state;
    assert_int_equal(sums_pack_rows(pool, sums[0], N_ROWS, WIDTH, pooled), size);
    assert_memory_equal(pooled, alone, size);
    assert_false(sums_add_rows(pool, alone, size - 1, backwards, N_ROWS, WIDTH, added[0]));
    assert_false(sums_add_rows(pool, alone, size + 1, backwards, N_ROWS, WIDTH, added[0]));
    assert_true(sums_add_rows(pool, alone, size, backwards, N_ROWS, WIDTH, added[0]));
    for (size_t row = 0; row < N_ROWS; row++)
        assert_memory_equal(added[backwards[row]], sums[row], sizeof sums[row]);
}

static int start_pool(void **state)
{
    struct error err;
    *state = pool_new(3, &err);
    return *state ? 0 : -1;
}

static int end_pool(void **state)
{
    pool_free(*state);
    return 0;
}

int main(void)
{
    srand48(1);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_documented_layout),
        cmocka_unit_test(test_every_width_comes_back_and_no_part_is_accepted),
        cmocka_unit_test(test_an_impossible_width_is_refused),
        cmocka_unit_test(test_rows_pack_on_a_pool_as_they_do_alone),
    };
    return cmocka_run_group_tests(tests, start_pool, end_pool);
}
