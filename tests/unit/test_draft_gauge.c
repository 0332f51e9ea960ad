/* How many drafts `auto` checks, against a simulated machine. */
#include "coordinator/scheduler/draft_gauge.h"
#include "tests/support/numbers.h"

/* Times are in plain tokens'. */
struct machine {
    bool from_drives;
    double share;         /* of the experts, that a token uses; 0 if rows share none */
    double slope;         /* what a further row costs */
    size_t block;         /* of the head; 0 for a lookup that always has a long match */
    double pass_s;        /* of the head */
    double chance;        /* that a guess is right, though all have the best grade */
    bool knows;           /* instead, the wrong ones have the worst */
    size_t n_wrong_first; /* tokens, before any guess is right */
};

static struct draft make_draft(const struct machine *machine, size_t count, double chance)
{
    struct draft draft = {count};
    for (size_t i = 0; i < count; i++) {
        draft.ids[i] = drand48() < chance;
        draft.grades[i] = (machine->block ? HEAD_GRADES : LOOKUP_GRADES) +
                          (draft.ids[i] || !machine->knows ? DRAFT_LEVELS - 1 : 0);
    }
    return draft;
}

/* Tokens a second against drafting nothing, for a new gauge and one answer. */
static double speed(struct machine machine, size_t length)
{
    struct draft_gauge gauge = {.share = fmax(machine.share, 0.002)};
    const struct head_offer offer = {machine.block, machine.block ? 5 / machine.block : 0, {true}};
    bool from_ram = !machine.from_drives;
    size_t n_tokens = 0;
    double seconds = 0;
    while (n_tokens < length) {
        struct draft draft = {0};
        const struct draft *drafts[] = {&draft};
        size_t n_passes =
            machine.block ? draft_gauge_passes(&gauge, from_ram, drafts, 1, MAX_DRAFTS, &offer) : 0;
        double head_s = (double)n_passes * machine.pass_s;
        if (n_passes > 0)
            draft_gauge_time_passes(&gauge, from_ram, n_passes, head_s);
        draft = make_draft(&machine, machine.block ? n_passes * machine.block : MAX_DRAFTS,
                           n_tokens < machine.n_wrong_first ? 0 : machine.chance);
        struct timed_step step = {.n_answers = 1};
        draft_gauge_choose(&gauge, from_ram, drafts, 1, MAX_DRAFTS, &step.n_drafted);
        for (size_t i = 0, right = 1; right && i <= step.n_drafted && i < draft.count; i++) {
            right = (size_t)draft.ids[i];
            draft_gauge_judge(&gauge, &draft, i, right);
            step.n_accepted += right && i < step.n_drafted;
        }
        double step_s = 1;
        for (size_t row = 1; row <= step.n_drafted; row++)
            step_s += machine.slope * pow(1 - machine.share, (double)row);
        step.seconds = step_s * (1 + 0.1 * random_float());
        draft_gauge_time(&gauge, from_ram, step);
        seconds += head_s + step_s;
        n_tokens += 1 + step.n_accepted;
    }
    return (double)n_tokens / seconds;
}

static void test_it_gains_where_it_can(void **state)
{
    (void)state;
    assert_true(speed((struct machine){.slope = 0.2, .chance = 0.95}, 3000) > 2.4);
    assert_true(speed((struct machine){.from_drives = true, .slope = 0.5, .chance = 0.95}, 3000) >
                1.3);
    /* Even a short answer gains, where its rows share their reads. */
    assert_true(speed((struct machine){.from_drives = true, .share = 0.25, .slope = 1, .chance = 1},
                      40) > 2.6);
    for (size_t block = 1; block <= 5; block += 4) {
        struct machine machine = {.slope = 0.2, block, 0.06 * (double)block, .chance = 0.9};
        assert_true(speed(machine, 5000) > 1.7);
        machine.n_wrong_first = 500;
        assert_true(speed(machine, 5000) > 1.3);
    }
}

/* On average its guesses would not be worth their rows. */
static void test_a_head_that_knows_when_it_is_right_is_run(void **state)
{
    (void)state;
    struct machine machine = {
        .slope = 0.6, .block = 5, .pass_s = 0.25, .chance = 0.75, .knows = true};
    assert_true(speed(machine, 3000) > 1.15);
}

static void test_it_loses_little_where_it_cannot_gain(void **state)
{
    (void)state;
    static const struct machine machines[] = {
        {.slope = 1},
        {.slope = 0.6},
        {.from_drives = true, .slope = 1},
        {.from_drives = true, .slope = 0.6},
        {.from_drives = true, .share = 0.25, .slope = 1},
        {.slope = 1, .block = 1, .pass_s = 0.06},
        {.slope = 0.6, .block = 1, .pass_s = 0.06},
        {.slope = 1, .block = 5, .pass_s = 0.3},
        {.slope = 0.6, .block = 5, .pass_s = 0.3},
        {.slope = 0.2, .block = 1, .pass_s = 5},
        {.slope = 0.2, .block = 5, .pass_s = 5},
    };
    const size_t n_answers = 40;
    for (size_t i = 0; i < COUNT_OF(machines); i++)
        for (int percent = 0; percent <= 100; percent += 10) {
            struct machine machine = machines[i];
            machine.chance = percent / 100.0;
            assert_true(speed(machine, 3000) > 0.97);
            /* A pass is timed once, whatever it costs. */
            if (machine.pass_s > 1)
                continue;
            double sum = 0;
            for (size_t answer = 0; answer < n_answers; answer++)
                sum += speed(machine, 120);
            assert_true(sum / (double)n_answers > 0.97);
        }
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
        draft_gauge_time(
            &gauge, true,
            (struct timed_step){1, length, step % 5 ? length : 0, 1 + slope * (double)length});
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
            draft_gauge_time_passes(&gauge, true, n_passes, 0.06 * (double)n_passes);
        size_t n_right = step < 100 ? min_size(n_passes, 1) : n_passes;
        draft_gauge_time(&gauge, true,
                         (struct timed_step){1, n_passes, n_right, 1 + 0.2 * (double)n_passes});
        for (size_t i = 0; i < min_size(n_right + 1, n_passes); i++)
            draft_gauge_judge(&gauge, &draft, i, i < n_right);
        n_longest += n_passes == offer.max_passes;
    }
    assert_true(n_longest > 500);
}

int main(void)
{
    srand48(1);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_it_gains_where_it_can),
        cmocka_unit_test(test_it_loses_little_where_it_cannot_gain),
        cmocka_unit_test(test_a_head_that_knows_when_it_is_right_is_run),
        cmocka_unit_test(test_a_busy_moment_does_not_end_drafting_for_good),
        cmocka_unit_test(test_later_passes_that_were_once_wrong_are_tried_again),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
