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

int main(void)
{
    srand48(1);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_it_gains_where_it_can_and_loses_little_where_it_cannot),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
