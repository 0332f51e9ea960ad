/* The draw itself. tests/text/test_sampling.py checks the probabilities that it follows. */
#include "engine/base/common.h"
#include "engine/text/sampler.h"

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

enum {
    VOCAB = 8,
    N_DRAWS = 40000
};

static const float logits[VOCAB] = {0.5f, 2, -9, 1, 1, -0.5f, -8, 0};
static const struct sampling top_six = {
    .temperature = 0.8, .top_k = 6, .top_p = 1, .repetition_penalty = 1};

static int make_sampler(void **state)
{
    struct error err;
    *state = sampler_new(VOCAB, &err);
    return *state ? 0 : -1;
}

static int free_sampler(void **state)
{
    sampler_free(*state);
    return 0;
}

static int32_t draw(struct sampler *sampler, uint64_t seed, size_t position)
{
    static int32_t ids[N_DRAWS];
    struct sampling sampling = top_six;
    sampling.seed = seed;
    return sampler_draw(sampler, &sampling, logits, &(struct tokens){ids, position, N_DRAWS}, 0);
}

static void assert_follows_softmax(const int counts[VOCAB])
{
    double weights[VOCAB], total = 0, chi_squared = 0;
    for (int id = 0; id < VOCAB; id++) {
        weights[id] = logits[id] > -1 ? exp(logits[id] / top_six.temperature) : 0;
        total += weights[id];
    }
    for (int id = 0; id < VOCAB; id++) {
        double expected = N_DRAWS * weights[id] / total;
        if (expected == 0)
            assert_int_equal(counts[id], 0);
        else
            chi_squared += pow(counts[id] - expected, 2) / expected;
    }
    assert_true(chi_squared < 20.5); /* five degrees of freedom, at 0.1% */
}

static void test_positions_follow_the_distribution(void **state)
{
    int counts[VOCAB] = {0};
    for (size_t position = 0; position < N_DRAWS; position++)
        counts[draw(*state, 0, position)]++;
    assert_follows_softmax(counts);
}

static void test_seeds_follow_the_distribution(void **state)
{
    int counts[VOCAB] = {0};
    for (uint64_t seed = 0; seed < N_DRAWS; seed++)
        counts[draw(*state, seed, 3)]++;
    assert_follows_softmax(counts);
}

static void test_a_position_can_be_drawn_again(void **state)
{
    int32_t first[64];
    for (size_t position = 0; position < COUNT_OF(first); position++)
        first[position] = draw(*state, 7, position);
    size_t n_like_next_seed = 0;
    for (size_t position = COUNT_OF(first) - 1; position > 0; position--) {
        assert_int_equal(draw(*state, 7, position), first[position]);
        n_like_next_seed += draw(*state, 8, position - 1) == first[position];
    }
    /* The next seed is not this one's stream moved along. */
    assert_in_range(n_like_next_seed, 1, 40);
}

static void test_a_token_that_is_ruled_out_is_never_drawn(void **state)
{
    float masked[VOCAB];
    for (size_t id = 0; id < VOCAB; id++)
        masked[id] = id == 5 ? -2 : -INFINITY;
    int32_t ids[] = {0, 5};
    /* The penalty takes the one token that is left down to the lowest finite score. */
    for (uint64_t seed = 0; seed < 64; seed++) {
        struct sampling sampling = {.temperature = (double)(seed % 4),
                                    .top_k = (int64_t)(seed % 3),
                                    .top_p = seed % 5 ? 1 : 0.5,
                                    .repetition_penalty = seed % 7 ? 1e300 : 1,
                                    .seed = seed};
        assert_int_equal(sampler_draw(*state, &sampling, masked, &(struct tokens){ids, 2, 2}, 0),
                         5);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_positions_follow_the_distribution),
        cmocka_unit_test(test_seeds_follow_the_distribution),
        cmocka_unit_test(test_a_position_can_be_drawn_again),
        cmocka_unit_test(test_a_token_that_is_ruled_out_is_never_drawn),
    };
    return cmocka_run_group_tests(tests, make_sampler, free_sampler);
}
