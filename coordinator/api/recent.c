#include "coordinator/api/recent.h"

#include <event2/event.h>
#include <stdlib.h>

/* Short, so that little of an answer shares a sample with its prompt. */
#define SAMPLE_PERIOD_US 200000
#define BUCKET_S 1.0
#define N_BUCKETS 10

struct window {
    struct work buckets[N_BUCKETS];
    size_t newest;
};

struct recent {
    struct scheduler *scheduler;
    struct event *timer;
    struct scheduler_status status;
    struct work totals; /* of that status */
    struct window windows[RECENT_WINDOW_COUNT];
};

/* Adds the difference between two totals. */
static void add_work(struct work *sum, const struct work *to, const struct work *from)
{
#define ADD(field) (sum->field += to->field - from->field)
    ADD(busy_s), ADD(experts_s), ADD(n_tokens);
    for (size_t i = 0; i < MAX_WORKERS; i++) {
        ADD(workers[i].bytes_read), ADD(workers[i].prefetched);
        ADD(workers[i].cache_hits), ADD(workers[i].cache_misses);
        ADD(workers[i].elapsed_s), ADD(workers[i].compute_s), ADD(workers[i].drive_busy_s);
        ADD(workers[i].critical_compute_s), ADD(workers[i].critical_drive_s);
        ADD(workers[i].n_replies), ADD(workers[i].latency_s);
    }
#undef ADD
}

static struct work *open_bucket(struct window *window)
{
    if (window->buckets[window->newest].busy_s >= BUCKET_S) {
        window->newest = (window->newest + 1) % N_BUCKETS;
        window->buckets[window->newest] = (struct work){0};
    }
    return &window->buckets[window->newest];
}

const struct scheduler_status *recent_sample(struct recent *recent)
{
    struct scheduler_status *status = &recent->status;
    uint64_t n_prefilled = status->n_prefilled;
    scheduler_read_status(recent->scheduler, status);
    struct work totals = {status->busy_s, status->experts_s,
                          status->n_prefilled + status->n_decoded};
    for (size_t i = 0; i < status->n_workers; i++)
        totals.workers[i] = status->workers[i].stats;
    /* The time of a step that failed is no token's. */
    if (totals.n_tokens > recent->totals.n_tokens) {
        enum recent_window phase =
            status->n_prefilled > n_prefilled ? RECENT_PREFILL : RECENT_DECODE;
        add_work(open_bucket(&recent->windows[RECENT_ALL]), &totals, &recent->totals);
        add_work(open_bucket(&recent->windows[phase]), &totals, &recent->totals);
    }
    recent->totals = totals;
    return status;
}

void recent_read(const struct recent *recent, enum recent_window window, struct work *work)
{
    static const struct work none;
    const struct window *from = &recent->windows[window];
    *work = none;
    /* A large model's step fills a bucket many times over, so fewer of them make the window. */
    for (size_t age = 0; age < N_BUCKETS && work->busy_s < N_BUCKETS * BUCKET_S; age++)
        add_work(work, &from->buckets[(from->newest + N_BUCKETS - age) % N_BUCKETS], &none);
}

static void on_timer(evutil_socket_t fd, short what, void *recent)
{
    (void)fd, (void)what;
    recent_sample(recent);
}

struct recent *recent_open(struct event_base *loop, struct scheduler *scheduler, struct error *err)
{
    struct recent *recent = calloc(1, sizeof *recent);
    if (recent) {
        recent->scheduler = scheduler;
        recent->timer = event_new(loop, -1, EV_PERSIST, on_timer, recent);
    }
    if (recent && recent->timer &&
        event_add(recent->timer, &(struct timeval){.tv_usec = SAMPLE_PERIOD_US}) == 0)
        return recent;
    error_no_memory(err, "the recent rates");
    recent_close(recent);
    return NULL;
}

void recent_close(struct recent *recent)
{
    if (recent && recent->timer)
        event_free(recent->timer);
    free(recent);
}
