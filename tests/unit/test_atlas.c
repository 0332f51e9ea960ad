/* Who is asked for which slice when a worker is lost. */
#include "coordinator/cluster/atlas.h"
#include "tests/support/numbers.h"

#define N_WORKERS 4
#define N_SOURCES (2 * N_WORKERS)
#define N_EXPERTS 48
#define TOP_K 8
#define ALL 15

static const struct bank bank = {.n_experts = N_EXPERTS, .hidden = 128, .width = 512};

/* Each worker has one slice of every expert, and in the second copy another worker's. */
static void fill(struct atlas *atlas)
{
    struct error err;
    assert_true(atlas_init(atlas, &bank, 1, N_WORKERS, 2, &err));
    for (size_t s = 0; s < N_SOURCES; s++) {
        atlas->up[s % N_WORKERS] = true;
        for (size_t e = 0; e < N_EXPERTS; e++)
            atlas->sources[s].held[e] = atlas->sources[s].sound[e] =
                1U << (s + (s >= N_WORKERS ? 1 + e % 3 : 0)) % N_WORKERS;
    }
    atlas_assign(atlas);
}

/* Checks that every slice is dealt once, to a source that is up and has it. */
static size_t busiest(const struct atlas *atlas, const uint32_t *experts, uint64_t dealt[][TOP_K])
{
    size_t loads[N_WORKERS] = {0}, most = 0;
    for (size_t i = 0; i < TOP_K; i++) {
        uint64_t sum = 0;
        for (size_t s = 0; s < N_SOURCES; s++) {
            uint64_t has = atlas->up[s % N_WORKERS] ? atlas->sources[s].sound[experts[i]] : 0;
            assert_int_equal(dealt[s][i] & (~has | sum), 0);
            sum |= dealt[s][i];
            most = max_size(most, loads[s % N_WORKERS] += slices_count(dealt[s][i]));
        }
        assert_int_equal(sum, ALL);
    }
    return most;
}

static void test_levelling_brings_survivors_near_an_even_share(void **state)
{
    (void)state;
    struct atlas atlas;
    fill(&atlas);
    assert_true(atlas.is_whole && atlas.expendable[2] && !atlas.is_degraded);
    atlas.up[2] = false;
    atlas_assign(&atlas);
    assert_true(atlas.is_whole && !atlas.expendable[0]);
    size_t plain = 0, levelled = 0;
    for (size_t round = 0; round < 1000; round++) {
        uint32_t experts[TOP_K];
        uint64_t wanted[TOP_K], dealt[N_SOURCES][TOP_K];
        for (size_t i = 0; i < TOP_K; i++) {
            experts[i] = (uint32_t)(6 * i + random_below(6));
            wanted[i] = ALL;
        }
        assert_true(atlas_deal(&atlas, 0, experts, wanted, TOP_K, dealt[0]));
        plain += busiest(&atlas, experts, dealt);
        atlas_level(&atlas, 0, experts, TOP_K, dealt[0]);
        levelled += busiest(&atlas, experts, dealt);
    }
    /* Three workers cannot share 32 slices with fewer than 11 on one. */
    assert_true(plain > 11900 && levelled < 11100);
    atlas.up[0] = false;
    atlas_assign(&atlas);
    assert_false(atlas.is_whole);
    atlas_free(&atlas);
}

int main(void)
{
    srand48(1);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_levelling_brings_survivors_near_an_even_share),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
