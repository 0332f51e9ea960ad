#include "engine/base/pool.h"

#include "engine/base/common.h"
#include "engine/base/cores.h"

#include <fenv.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Longer than the serial work between two products of a layer, or the wait for a slower thread. */
#define SPIN_S 200e-6
#define CACHE_LINE 64

struct member {
    alignas(CACHE_LINE) atomic_ptrdiff_t tickets; /* of its stretch; none are left at or below 0 */
    struct pool *pool;
    size_t index, core;
    pthread_t thread;
};

/* A run is a number of tickets, dealt in stretches. A thread reads the run's description only after
 * it has taken one, and the run cannot end before that ticket's task has. So the owner waits for
 * tasks and never for threads, and a thread that wakes late simply joins whichever run is under
 * way. */
struct pool {
    alignas(CACHE_LINE) atomic_size_t n_calls; /* runs and rousings */
    pool_task *task;
    void *context;
    size_t count;
    atomic_bool resting, stopping;

    alignas(CACHE_LINE) atomic_size_t unfinished;
    atomic_uint owner_asleep; /* a futex */

    alignas(CACHE_LINE) atomic_uint alarm; /* a futex: changes to wake the members */
    atomic_uint n_asleep;
    size_t size;
    struct member members[POOL_MAX_THREADS]; /* the first is the owner */
    struct cores cores;
};

static void futex_wait(atomic_uint *word, unsigned expected)
{
    syscall(SYS_futex, word, FUTEX_WAIT_PRIVATE, expected, NULL, NULL, 0);
}

static void futex_wake(atomic_uint *word, size_t n_threads)
{
    syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, (int)n_threads, NULL, NULL, 0);
}

/* One turn of a spin loop. False once it has lasted long enough. Start with a deadline of 0. */
static bool spin(double *deadline_s)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
    double now_s = clock_now_s();
    if (*deadline_s == 0)
        *deadline_s = now_s + SPIN_S;
    return now_s < *deadline_s;
}

static size_t stretch_start(const struct pool *pool, size_t thread)
{
    return divide_up(pool->count * thread, pool->size);
}

/* The thread's own stretch, and then what is left of the others'. */
static void work(struct pool *pool, size_t thread)
{
    size_t n_done = 0;
    for (size_t turn = 0; turn < pool->size; turn++) {
        size_t owner = (thread + turn) % pool->size;
        atomic_ptrdiff_t *tickets = &pool->members[owner].tickets;
        for (ptrdiff_t ticket;
             atomic_load(tickets) > 0 && (ticket = atomic_fetch_sub(tickets, 1)) > 0; n_done++)
            pool->task(pool->context, stretch_start(pool, owner + 1) - (size_t)ticket, thread);
    }
    if (n_done && atomic_fetch_sub(&pool->unfinished, n_done) == n_done &&
        atomic_exchange(&pool->owner_asleep, 0))
        futex_wake(&pool->owner_asleep, 1);
}

static bool has_news(struct pool *pool, size_t n_calls)
{
    return atomic_load(&pool->n_calls) != n_calls || atomic_load(&pool->stopping);
}

/* Returns the calls that have now been heard. */
static size_t await_news(struct pool *pool, size_t n_calls)
{
    double deadline_s = 0;
    while (!has_news(pool, n_calls)) {
        if (!atomic_load(&pool->resting) && spin(&deadline_s))
            continue;
        unsigned alarm = atomic_load(&pool->alarm);
        atomic_fetch_add(&pool->n_asleep, 1);
        if (!has_news(pool, n_calls))
            futex_wait(&pool->alarm, alarm);
        atomic_fetch_sub(&pool->n_asleep, 1);
        deadline_s = 0;
    }
    return atomic_load(&pool->n_calls);
}

static void wake_members(struct pool *pool, size_t n_wanted)
{
    if (atomic_load(&pool->n_asleep) == 0)
        return;
    atomic_fetch_add(&pool->alarm, 1);
    futex_wake(&pool->alarm, min_size(n_wanted, POOL_MAX_THREADS));
}

static void *member_main(void *argument)
{
    struct member *member = argument;
    struct pool *pool = member->pool;
    fesetenv(FE_DFL_ENV);
    for (size_t n_calls = await_news(pool, 0); !atomic_load(&pool->stopping);
         n_calls = await_news(pool, n_calls))
        work(pool, member->index);
    return NULL;
}

static void bind_to_core(struct member *member, size_t core)
{
    cpu_set_t cpus = cores_cpus(&member->pool->cores, core);
    member->core = core;
    pthread_setaffinity_np(member->thread, sizeof cpus, &cpus);
}

/* A thread that is woken while another process is still leaving the cores gets queued behind the
 * owner, and stays there: a quarter of a local worker's layers ran on one core of two. So a pool
 * that fills the machine binds each member to a core. The owner stays free, since the threads and
 * programs that it starts would inherit a binding; when it moves, that core's member swaps. */
static void make_way_for_owner(struct pool *pool)
{
    int cpu = pool->size == pool->cores.count ? sched_getcpu() : -1;
    int core = cpu >= 0 && cpu < CPU_SETSIZE ? pool->cores.of_cpu[cpu] : -1;
    struct member *owner = pool->members;
    for (size_t i = 1; core >= 0 && (size_t)core != owner->core && i < pool->size; i++) {
        if (pool->members[i].core == (size_t)core) {
            bind_to_core(&pool->members[i], owner->core);
            owner->core = (size_t)core;
        }
    }
}

/* Returns 0 or an errno value. Threads inherit the signal mask, and signals are for the owner. */
static int start_members(struct pool *pool, size_t n_threads)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int code = 0;
    while (pool->size < n_threads && code == 0) {
        struct member *member = &pool->members[pool->size];
        *member = (struct member){.pool = pool, .index = pool->size};
        code = pthread_create(&member->thread, NULL, member_main, member);
        if (code == 0)
            pool->size++;
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return code;
}

struct pool *pool_new(size_t n_threads, struct error *err)
{
    if (n_threads > POOL_MAX_THREADS) {
        error_format(err, ERROR_USAGE, "%zu threads are too many; use at most %d", n_threads,
                     POOL_MAX_THREADS);
        return NULL;
    }
    if (n_threads == 0)
        n_threads = pool_default_size();
    struct pool *pool = aligned_alloc(alignof(struct pool), sizeof *pool);
    if (!pool) {
        error_format(err, ERROR_NO_MEMORY, "out of memory for a thread pool");
        return NULL;
    }
    memset(pool, 0, sizeof *pool);
    pool->size = 1;
    fesetenv(FE_DFL_ENV);
    int code = start_members(pool, n_threads);
    if (code != 0) {
        error_format_errno(err, code, "cannot start %zu threads (try a lower --threads)",
                           n_threads);
        pool_free(pool);
        return NULL;
    }
    cores_find(&pool->cores);
    for (size_t i = 1; pool->size == pool->cores.count && i < pool->size; i++)
        bind_to_core(&pool->members[i], i);
    return pool;
}

void pool_free(struct pool *pool)
{
    if (!pool)
        return;
    atomic_store(&pool->stopping, true);
    wake_members(pool, pool->size);
    for (size_t i = 1; i < pool->size; i++)
        pthread_join(pool->members[i].thread, NULL);
    free(pool);
}

size_t pool_size(const struct pool *pool)
{
    return pool->size;
}

static void await_tasks(struct pool *pool)
{
    double deadline_s = 0;
    while (atomic_load(&pool->unfinished) > 0) {
        if (spin(&deadline_s))
            continue;
        atomic_store(&pool->owner_asleep, 1);
        if (atomic_load(&pool->unfinished) > 0)
            futex_wait(&pool->owner_asleep, 1);
        atomic_store(&pool->owner_asleep, 0);
    }
}

static void call_members(struct pool *pool, size_t n_wanted)
{
    make_way_for_owner(pool);
    atomic_store(&pool->resting, false);
    atomic_fetch_add(&pool->n_calls, 1);
    wake_members(pool, n_wanted);
}

void pool_rouse(struct pool *pool)
{
    call_members(pool, pool->size - 1);
}

void pool_run(struct pool *pool, size_t count, pool_task *task, void *context)
{
    if (count <= 1 || pool->size == 1) {
        for (size_t i = 0; i < count; i++)
            task(context, i, 0);
        return;
    }
    pool->task = task;
    pool->context = context;
    pool->count = count;
    atomic_store(&pool->unfinished, count);
    for (size_t i = 0; i < pool->size; i++)
        atomic_store_explicit(&pool->members[i].tickets,
                              (ptrdiff_t)(stretch_start(pool, i + 1) - stretch_start(pool, i)),
                              memory_order_release);
    call_members(pool, count - 1);
    work(pool, 0);
    await_tasks(pool);
}

void pool_rest(struct pool *pool)
{
    atomic_store(&pool->resting, true);
}

size_t pool_default_size(void)
{
    struct cores cores;
    cores_find(&cores);
    return min_size(max_size(min_size(cores.count, cores_quota()), 1), POOL_MAX_THREADS);
}
