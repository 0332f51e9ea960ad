/* What the scheduler has done of late. A window holds about the last ten seconds of work, and not
 * of the clock, so its rates stand still while the server is idle. It belongs to the event loop's
 * thread. */
#pragma once

#include "coordinator/scheduler/scheduler.h"

struct event_base;

/* The totals are sampled, so a sample in which any prompt was read counts as prefill throughout. */
enum recent_window {
    RECENT_ALL,
    RECENT_PREFILL,
    RECENT_DECODE,
    RECENT_WINDOW_COUNT,
};

struct work {
    double busy_s, experts_s;
    uint64_t n_tokens;
    struct worker_stats workers[MAX_WORKERS];
};

struct recent;

/* The loop and the scheduler must outlive it. */
struct recent *recent_open(struct event_base *loop, struct scheduler *scheduler, struct error *err);
void recent_close(struct recent *recent);

/* Takes a sample now, and returns the status in it, which lasts until the next. */
const struct scheduler_status *recent_sample(struct recent *recent);
void recent_read(const struct recent *recent, enum recent_window window, struct work *work);
