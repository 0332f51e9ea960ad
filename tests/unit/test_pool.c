/* The thread pool. Worth running under ThreadSanitizer: the tasks use plain variables. */
#include "engine/base/common.h"
#include "engine/base/pool.h"

#include <fenv.h>
#include <sched.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>

#include <cmocka.h>

#define N_THREADS 4
#define MAX_TASKS 40

struct tally {
    int by_task[MAX_TASKS], by_thread[N_THREADS];
};

static void count_task(void *context, size_t index, size_t thread)
{
    struct tally *tally = context;
    tally->by_task[index]++;
    tally->by_thread[thread]++;
}

static void test_each_task_runs_once(void **state)
{
    (void)state;
    struct error err;
    for (size_t size = 1; size <= N_THREADS; size++) {
        struct pool *pool = pool_new(size, &err);
        assert_int_equal(pool_size(pool), size);
        for (size_t run = 0; run < 5000; run++) {
            struct tally tally = {0};
            size_t count = run % MAX_TASKS, total = 0;
            pool_run(pool, count, count_task, &tally);
            for (size_t i = 0; i < MAX_TASKS; i++)
                assert_int_equal(tally.by_task[i], i < count);
            for (size_t i = 0; i < size; i++)
                total += (size_t)tally.by_thread[i];
            assert_int_equal(total, count);
            if (run % 7 == 0)
                pool_rest(pool);
        }
        pool_free(pool);
    }
}

struct meeting {
    atomic_int n_arrived;
    bool blocks_signals[N_THREADS];
    int rounding[N_THREADS];
};

/* No task ends until all have begun, so each thread gets one, and a lost wake-up shows. */
static void meet_task(void *context, size_t index, size_t thread)
{
    (void)index;
    struct meeting *meeting = context;
    double deadline_s = clock_now_s() + 30;
    atomic_fetch_add(&meeting->n_arrived, 1);
    while (atomic_load(&meeting->n_arrived) < N_THREADS && clock_now_s() < deadline_s)
        sched_yield();
    sigset_t mask;
    pthread_sigmask(SIG_SETMASK, NULL, &mask);
    meeting->blocks_signals[thread] = sigismember(&mask, SIGINT) && sigismember(&mask, SIGTERM);
    meeting->rounding[thread] = fegetround();
}

static void test_resting_threads_wake_in_one_mode_and_take_no_signals(void **state)
{
    (void)state;
    struct error err;
    fesetround(FE_UPWARD);
    struct pool *pool = pool_new(N_THREADS, &err);
    for (int run = 0; run < 50; run++) {
        struct meeting meeting = {0};
        pool_run(pool, N_THREADS, meet_task, &meeting);
        pool_rest(pool);
        for (size_t thread = 0; thread < N_THREADS; thread++) {
            assert_int_equal(meeting.blocks_signals[thread], thread > 0);
            assert_int_equal(meeting.rounding[thread], FE_TONEAREST);
        }
    }
    pool_free(pool);
}

static void test_default_size_follows_affinity(void **state)
{
    (void)state;
    cpu_set_t before, one;
    assert_int_equal(sched_getaffinity(0, sizeof before, &before), 0);
    assert_in_range(pool_default_size(), 1, CPU_COUNT(&before));
    size_t cpu = (size_t)sched_getcpu();
    CPU_ZERO(&one);
    CPU_SET(cpu, &one);
    assert_int_equal(sched_setaffinity(0, sizeof one, &one), 0);
    size_t size = pool_default_size();
    assert_int_equal(sched_setaffinity(0, sizeof before, &before), 0);
    assert_int_equal(size, 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_each_task_runs_once),
        cmocka_unit_test(test_resting_threads_wake_in_one_mode_and_take_no_signals),
        cmocka_unit_test(test_default_size_follows_affinity),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
