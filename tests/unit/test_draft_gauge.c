/* How many drafts `auto` checks, against a simulated machine. */
#include "coordinator/scheduler/draft_gauge.h"
#include "tests/support/numbers.h"

/* Tokens a second against drafting nothing, where a further row costs `slope` of a token and a
 * guess is right with this chance, whatever its grade claims. */
static double speed(bool from_ram, double slope, double chance)
{
    struct draft_gauge gauge = {.share = 0.002};
    struct draft draft = {MAX_DRAFTS};
    memset(draft.grades, DRAFT_LEVELS - 1, sizeof draft.grades);
    double tokens = 0, seconds = 0;
    while (tokens < 3000) {
        size_t length;
        draft_gauge_choose(&gauge, from_ram, &(const struct draft *){&draft}, 1, MAX_DRAFTS,
                           &length);
        double step_s = 1 + slope * (double)length;
        draft_gauge_time(&gauge, from_ram, 1 + length, length > 0,
                         step_s * (1 + 0.1 * random_float()));
        seconds += step_s;
        tokens++;
        for (size_t i = 0; i <= length && i < MAX_DRAFTS; i++) {
            bool right = drand48() < chance;
            draft_gauge_judge(&gauge, &draft, i, right);
            if (!right)
                break;
            tokens += i < length;
        }
    }
    return tokens / seconds;
}

static void test_it_gains_where_it_can_and_loses_little_where_it_cannot(void **state)
{
    (void)state;
    assert_true(speed(true, 0.2, 0.95) > 2.4);
    assert_true(speed(false, 0.5, 0.95) > 1.3);
    for (int from_ram = 0; from_ram < 2; from_ram++)
        for (int percent = 0; percent <= 100; percent += 10) {
            assert_true(speed(from_ram, 1, percent / 100.0) > 0.97);
            assert_true(speed(from_ram, 0.6, percent / 100.0) > 0.97);
        }
}

/* The same with a head in place of the lookup, whose pass costs `pass_s` of a token. Its chance
 * becomes `later_chance` after a tenth of the tokens. */
static double head_speed(size_t block, double pass_s, double slope, double chance,
                         double later_chance)
{
    struct draft_gauge gauge = {.share = 0.002};
    const struct head_offer offer = {block, 5 / block, {true}};
    double tokens = 0, seconds = 0;
    while (tokens < 5000) {
        struct draft draft = {0};
        const struct draft *drafts[] = {&draft};
        size_t length, n_passes = draft_gauge_passes(&gauge, true, drafts, 1, MAX_DRAFTS, &offer);
        draft.count = n_passes * block;
        memset(draft.grades, HEAD_GRADES + DRAFT_LEVELS - 1, sizeof draft.grades);
        if (n_passes > 0)
            draft_gauge_time_pass(&gauge, true, pass_s);
        draft_gauge_choose(&gauge, true, drafts, 1, MAX_DRAFTS, &length);
        double step_s = 1 + slope * (double)length;
        draft_gauge_time(&gauge, true, 1 + length, length > 0, step_s * (1 + 0.1 * random_float()));
        seconds += step_s + (double)n_passes * pass_s;
        tokens++;
        for (size_t i = 0; i <= length && i < draft.count; i++) {
            bool right = drand48() < (tokens < 500 ? chance : later_chance);
            draft_gauge_judge(&gauge, &draft, i, right);
            if (!right)
                break;
            tokens += i < length;
        }
    }
    return tokens / seconds;
}

static void test_a_head_is_run_only_while_it_pays_for_itself(void **state)
{
    (void)state;
    for (size_t block = 1; block <= 5; block += 4) {
        double pass_s = 0.06 * (double)block;
        assert_true(head_speed(block, pass_s, 0.2, 0.9, 0.9) > 1.7);
        assert_true(head_speed(block, pass_s, 0.2, 0, 0.9) > 1.3);
        for (int percent = 0; percent <= 100; percent += 10) {
            double chance = percent / 100.0;
            assert_true(head_speed(block, pass_s, 1, chance, chance) > 0.97);
            assert_true(head_speed(block, pass_s, 0.6, chance, chance) > 0.97);
            assert_true(head_speed(block, 5, 0.2, chance, chance) > 0.97);
        }
    }
}

/* On average its guesses would not be worth their rows. */
static void test_a_head_that_knows_when_it_is_right_is_run(void **state)
{
    (void)state;
    struct draft_gauge gauge = {0};
    const struct head_offer offer = {5, 1, {true}};
    double tokens = 0, seconds = 0;
    while (tokens < 3000) {
        struct draft draft = {0};
        const struct draft *drafts[] = {&draft};
        size_t length;
        draft.count = offer.block * draft_gauge_passes(&gauge, true, drafts, 1, MAX_DRAFTS, &offer);
        for (size_t i = 0; i < draft.count; i++)
            draft.grades[i] = drand48() < 0.75 ? DRAFT_GRADES - 1 : HEAD_GRADES;
        if (draft.count > 0)
            draft_gauge_time_pass(&gauge, true, 0.25);
        draft_gauge_choose(&gauge, true, drafts, 1, MAX_DRAFTS, &length);
        double step_s = 1 + 0.6 * (double)length;
        draft_gauge_time(&gauge, true, 1 + length, length > 0, step_s);
        seconds += step_s + (draft.count > 0 ? 0.25 : 0);
        tokens++;
        for (size_t i = 0, right = 1; right && i <= length && i < draft.count; i++) {
            right = draft.grades[i] > HEAD_GRADES;
            draft_gauge_judge(&gauge, &draft, i, right);
            tokens += right && i < length;
        }
    }
    assert_true(tokens / seconds > 1.15);
}

static const struct draft likely_guess = {1, .grades = {HEAD_GRADES + 5}}; /* right 4 times in 5 */

static void test_a_busy_moment_does_not_end_drafting_for_good(void **state)
{
    (void)state;
    struct draft_gauge gauge = {0};
    size_t n_drafted = 0;
    for (size_t step = 0; step < 1000; step++) {
        size_t length;
        draft_gauge_choose(&gauge, true, &(const struct draft *){&likely_guess}, 1, 1, &length);
        double slope = step < 10 ? 2 : 0.2;
        draft_gauge_time(&gauge, true, 1 + length, length > 0, 1 + slope * (double)length);
        n_drafted += length;
    }
    assert_true(n_drafted > 600);
}

static void test_later_passes_that_were_once_wrong_are_tried_again(void **state)
{
    (void)state;
    struct draft_gauge gauge = {0};
    const struct head_offer offer = {1, 5, {true}};
    size_t n_longest = 0;
    for (size_t step = 0; step < 1000; step++) {
        struct draft draft = {0};
        const struct draft *drafts[] = {&draft};
        size_t n_passes = draft.count =
            draft_gauge_passes(&gauge, true, drafts, 1, MAX_DRAFTS, &offer);
        memset(draft.grades, HEAD_GRADES + DRAFT_LEVELS - 1, sizeof draft.grades);
        if (n_passes > 0)
            draft_gauge_time_pass(&gauge, true, 0.06);
        draft_gauge_time(&gauge, true, 1 + n_passes, n_passes > 0, 1 + 0.2 * (double)n_passes);
        for (size_t i = 0; i < (step < 100 ? min_size(n_passes, 2) : n_passes); i++)
            draft_gauge_judge(&gauge, &draft, i, i == 0 || step >= 100);
        n_longest += n_passes == offer.max_passes;
    }
    assert_true(n_longest > 500);
}

int main(void)
{
    srand48(1);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_it_gains_where_it_can_and_loses_little_where_it_cannot),
        cmocka_unit_test(test_a_head_is_run_only_while_it_pays_for_itself),
        cmocka_unit_test(test_a_head_that_knows_when_it_is_right_is_run),
        cmocka_unit_test(test_a_busy_moment_does_not_end_drafting_for_good),
        cmocka_unit_test(test_later_passes_that_were_once_wrong_are_tried_again),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
