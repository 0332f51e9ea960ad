/* When a worker is given up on. */
#include "coordinator/cluster/vitals.h"
#include "tests/support/numbers.h"

#define START_S 1000.0
#define TICK_S 0.05

struct worker {
    double answer_s; /* to a ping */
    bool progresses;
};

/* The time after which a request begun at `*now_s` is given up on, or `limit_s`. */
static double patience(struct vitals *vitals, struct worker worker, bool expendable, double limit_s,
                       double *now_s)
{
    double began_s = *now_s, answer_at_s = INFINITY;
    vitals_begin(vitals, began_s);
    for (long tick = 0; tick < lround(limit_s / TICK_S); tick++) {
        *now_s += TICK_S;
        if (*now_s >= answer_at_s) {
            vitals_hear_pong(vitals, 1, vitals->progress + worker.progresses, *now_s);
            answer_at_s = INFINITY;
        }
        enum vitals_verdict verdict = vitals_judge(vitals, expendable, 0, *now_s);
        if (verdict == VITALS_SILENT || verdict == VITALS_STUCK)
            return *now_s - began_s;
        if (verdict == VITALS_PING && !vitals->ping_id) {
            vitals->ping_id = 1;
            answer_at_s = *now_s + worker.answer_s;
        }
        vitals->pinged_s = verdict == VITALS_PING ? *now_s : vitals->pinged_s;
    }
    return limit_s;
}

static void test_the_documented_deadlines(void **state)
{
    (void)state;
    static const struct {
        struct worker worker;
        bool expendable;
        double expected_s;
    } cases[] = {
        {{INFINITY}, true, 1}, {{INFINITY}, false, 5.25}, {{0}, true, 2.25},
        {{0}, false, 30.25},   {{0, true}, true, 100},    {{3, true}, false, 100},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        double now_s = START_S;
        double seconds =
            patience(&(struct vitals){0}, cases[i].worker, cases[i].expendable, 100, &now_s);
        assert_true(fabs(seconds - cases[i].expected_s) < 0.35);
    }
}

static void test_a_slow_worker_is_soon_waited_for_and_later_no_longer(void **state)
{
    (void)state;
    struct vitals vitals = {0};
    double now_s = START_S;
    size_t n_mistakes = 0;
    while (n_mistakes < 10 && patience(&vitals, (struct worker){1.5, true}, true, 60, &now_s) < 60)
        n_mistakes++;
    assert_in_range(n_mistakes, 1, 2);
    patience(&vitals, (struct worker){0, true}, true, 60, &now_s);
    assert_true(patience(&vitals, (struct worker){INFINITY}, true, 60, &now_s) < 1.2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_documented_deadlines),
        cmocka_unit_test(test_a_slow_worker_is_soon_waited_for_and_later_no_longer),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
