/* The scheduler's thread and its queue. batch.c does the work. */
#include "coordinator/scheduler/scheduler.h"

#include "coordinator/scheduler/batch.h"
#include "engine/base/log.h"

#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

/* An agent's next request comes within this, and should not wait for the last one to be saved. */
#define SAVE_AFTER_S 2.0
#define WATCH_PERIOD_NS 250000000L
#define USES_PERIOD_S 0.2

struct scheduler {
    struct batch batch;
    size_t n_slots, most_waiting;
    pthread_t thread;

    pthread_mutex_t lock; /* for all that follows, and each request's `next` and `cancelled` */
    pthread_cond_t news;
    struct request *waiting;
    size_t n_waiting, n_running;
    bool closing;
    struct scheduler_status status;
    uint64_t *uses;
    double uses_due_s;
};

void scheduler_plan(const struct scheduler_options *options, struct runner_options *runner_options)
{
    runner_options->n_sequences = (size_t)options->parallel;
    runner_options->prefix_bytes = options->memory_bytes;
    /* A step has a row for each answer, and must still have room for a prompt. */
    if (runner_options->chunk && runner_options->chunk <= options->parallel)
        runner_options->chunk = options->parallel + 1;
}

static size_t uses_bytes(const struct runner *runner)
{
    return runner->members->atlas.first_expert[runner->model->n_banks] * sizeof(uint64_t);
}

/* With the lock held. */
static void publish(struct scheduler *scheduler)
{
    const struct batch *batch = &scheduler->batch;
    const struct runner *runner = batch->runner;
    struct scheduler_status *status = &scheduler->status;
    status->n_slots = scheduler->n_slots;
    status->context = runner->context;
    status->n_steps = batch->n_steps;
    status->n_prefilled = batch->n_prefilled;
    status->n_reused = batch->n_reused;
    status->n_decoded = batch->n_decoded;
    status->n_drafted = batch->n_drafted;
    status->n_accepted = batch->n_accepted;
    status->busy_s = batch->busy_s;
    status->experts_s = runner->experts_s;
    status->memory_bytes = prefix_cache_memory_bytes(batch->cache);
    status->disk_bytes = prefix_cache_disk_bytes(batch->cache);
    status->failure = batch->failure;
    status->n_workers = runner->links->count;
    for (size_t i = 0; i < status->n_workers; i++) {
        struct worker_status *worker = &status->workers[i];
        const struct member *member = &runner->members->items[i];
        memcpy(worker->address, runner->links->items[i].address, WORKER_NAME_SIZE);
        worker->stats = dispatch_stats(runner->dispatch)[i];
        worker->is_up = runner->members->atlas.up[i];
        worker->n_failures = member->n_failures;
        snprintf(worker->fault, sizeof worker->fault, "%.*s", (int)sizeof worker->fault - 1,
                 member->fault.message);
    }
    if (clock_now_s() >= scheduler->uses_due_s) {
        memcpy(scheduler->uses, dispatch_expert_uses(runner->dispatch), uses_bytes(runner));
        scheduler->uses_due_s = clock_now_s() + USES_PERIOD_S;
    }
}

/* The status is current before a client can hear that its request has ended. */
static void end_slots(struct scheduler *scheduler)
{
    struct batch *batch = &scheduler->batch;
    for (struct slot *slot = batch->slots; slot < batch->slots + scheduler->n_slots; slot++) {
        const struct slot ended = *slot;
        if (!ended.request || !(ended.is_over || ended.request->cancelled || scheduler->closing))
            continue;
        pthread_mutex_unlock(&scheduler->lock);
        batch_release(batch, slot);
        pthread_mutex_lock(&scheduler->lock);
        scheduler->n_running--;
        publish(scheduler);
        pthread_mutex_unlock(&scheduler->lock);
        enum request_end how = ended.is_over ? ended.how : REQUEST_CANCELLED;
        ended.request->end(ended.request, how, how == REQUEST_FAILED ? &batch->failure : NULL);
        pthread_mutex_lock(&scheduler->lock);
    }
}

/* Only this thread takes requests out of the queue, so its place stays valid without the lock. */
static void admit_waiting(struct scheduler *scheduler)
{
    for (struct request **place = &scheduler->waiting, *request; (request = *place);) {
        bool cancelled = request->cancelled || scheduler->closing;
        if (!cancelled && (scheduler->n_running == scheduler->n_slots ||
                           batch_is_computing(&scheduler->batch, request->prompt))) {
            place = &request->next;
            continue;
        }
        *place = request->next;
        scheduler->n_waiting--;
        scheduler->n_running += !cancelled;
        pthread_mutex_unlock(&scheduler->lock);
        struct error err;
        bool failed = !cancelled && !batch_admit(&scheduler->batch, request, &err);
        if (cancelled || failed)
            request->end(request, failed ? REQUEST_FAILED : REQUEST_CANCELLED,
                         failed ? &err : NULL);
        pthread_mutex_lock(&scheduler->lock);
        scheduler->n_running -= failed;
    }
}

static bool has_news(const struct scheduler *scheduler)
{
    return scheduler->waiting || scheduler->closing;
}

static void await_news(struct scheduler *scheduler)
{
    struct timespec due;
    clock_gettime(CLOCK_MONOTONIC, &due);
    due.tv_nsec += WATCH_PERIOD_NS;
    due.tv_sec += due.tv_nsec / 1000000000L;
    due.tv_nsec %= 1000000000L;
    pthread_cond_timedwait(&scheduler->news, &scheduler->lock, &due);
}

/* Watches the workers and saves the prefix cache, until there is a request. */
static void idle(struct scheduler *scheduler)
{
    struct batch *batch = &scheduler->batch;
    pool_rest(compute_pool(batch->runner->compute));
    double save_s = clock_now_s() + SAVE_AFTER_S;
    while (!has_news(scheduler)) {
        await_news(scheduler);
        if (has_news(scheduler))
            break;
        pthread_mutex_unlock(&scheduler->lock);
        bool was_well = batch->failure.kind == ERROR_NONE;
        batch->failure.kind = ERROR_NONE;
        if (!members_watch(batch->runner->members, &batch->failure) && was_well)
            log_error("%s", batch->failure.message);
        if (clock_now_s() >= save_s)
            prefix_cache_save_one(batch->cache);
        pthread_mutex_lock(&scheduler->lock);
        publish(scheduler);
    }
}

static void *scheduler_main(void *argument)
{
    struct scheduler *scheduler = argument;
    pthread_mutex_lock(&scheduler->lock);
    for (;;) {
        end_slots(scheduler);
        admit_waiting(scheduler);
        publish(scheduler);
        if (scheduler->n_running > 0 && !scheduler->closing) {
            pthread_mutex_unlock(&scheduler->lock);
            batch_step(&scheduler->batch);
            if (scheduler->batch.failure.kind != ERROR_NONE)
                log_error("%s", scheduler->batch.failure.message);
            pthread_mutex_lock(&scheduler->lock);
        } else if (!scheduler->closing) {
            idle(scheduler);
        } else if (scheduler->n_running == 0 && !scheduler->waiting) {
            break;
        }
    }
    pthread_mutex_unlock(&scheduler->lock);
    return NULL;
}

static void scheduler_free(struct scheduler *scheduler)
{
    prefix_cache_close(scheduler->batch.cache);
    pthread_cond_destroy(&scheduler->news);
    pthread_mutex_destroy(&scheduler->lock);
    free(scheduler->uses);
    free(scheduler);
}

static bool start_thread(struct scheduler *scheduler, struct error *err)
{
    /* Signals are for the main thread. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int code = pthread_create(&scheduler->thread, NULL, scheduler_main, scheduler);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return code == 0 || error_errno(err, code, "cannot start the scheduler");
}

struct scheduler *scheduler_open(struct runner *runner, const struct scheduler_options *options,
                                 struct error *err)
{
    struct scheduler *scheduler = calloc(1, sizeof *scheduler);
    if (!scheduler || !(scheduler->uses = malloc(uses_bytes(runner) + 1))) {
        error_no_memory(err, "the scheduler");
        free(scheduler);
        return NULL;
    }
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&scheduler->news, &attributes);
    pthread_condattr_destroy(&attributes);
    pthread_mutex_init(&scheduler->lock, NULL);
    scheduler->n_slots = (size_t)options->parallel;
    scheduler->most_waiting = (size_t)options->queue;
    scheduler->batch.runner = runner;
    scheduler->batch.cache = prefix_cache_open(runner, scheduler->n_slots, options->memory_bytes,
                                               options->disk_bytes, err);
    if (scheduler->batch.cache)
        publish(scheduler);
    if (scheduler->batch.cache && start_thread(scheduler, err))
        return scheduler;
    scheduler_free(scheduler);
    return NULL;
}

void scheduler_close(struct scheduler *scheduler)
{
    if (!scheduler)
        return;
    pthread_mutex_lock(&scheduler->lock);
    scheduler->closing = true;
    pthread_cond_signal(&scheduler->news);
    pthread_mutex_unlock(&scheduler->lock);
    pthread_join(scheduler->thread, NULL);
    scheduler_free(scheduler);
}

bool scheduler_submit(struct scheduler *scheduler, struct request *request)
{
    pthread_mutex_lock(&scheduler->lock);
    size_t n_wanted = scheduler->n_running;
    struct request **place = &scheduler->waiting;
    for (; *place; place = &(*place)->next)
        n_wanted += !(*place)->cancelled;
    bool fits = n_wanted < scheduler->n_slots + scheduler->most_waiting;
    if (fits) {
        *place = request;
        scheduler->n_waiting++;
        pthread_cond_signal(&scheduler->news);
    }
    pthread_mutex_unlock(&scheduler->lock);
    return fits;
}

void scheduler_cancel(struct scheduler *scheduler, struct request *request)
{
    pthread_mutex_lock(&scheduler->lock);
    request->cancelled = true;
    pthread_mutex_unlock(&scheduler->lock);
}

void scheduler_read_status(struct scheduler *scheduler, struct scheduler_status *status)
{
    pthread_mutex_lock(&scheduler->lock);
    *status = scheduler->status;
    status->n_running = scheduler->n_running;
    status->n_waiting = scheduler->n_waiting;
    pthread_mutex_unlock(&scheduler->lock);
}

void scheduler_read_expert_uses(struct scheduler *scheduler, uint64_t *uses)
{
    pthread_mutex_lock(&scheduler->lock);
    memcpy(uses, scheduler->uses, uses_bytes(scheduler->batch.runner));
    pthread_mutex_unlock(&scheduler->lock);
}
