/* Where the time of some steps went, and what would help. Pure arithmetic, which `shimmer bench`
 * and the dashboard share. */
#pragma once

#include "coordinator/cluster/dispatch.h"

enum time_part {
    TIME_TRUNK,
    TIME_NETWORK,
    TIME_DRIVE,
    TIME_COMPUTE,
    TIME_WAITING,
    TIME_PART_COUNT,
};

struct time_part_text {
    const char *key, *label, *remedy;
};
extern const struct time_part_text time_parts[TIME_PART_COUNT];

struct time_split {
    double seconds[TIME_PART_COUNT]; /* they add up to the steps' time */
    enum time_part largest;
};

/* `experts_s` is the part of `steps_s` that was spent asking and awaiting the workers. */
struct time_split split_time(double steps_s, double experts_s, const struct worker_stats *workers,
                             size_t n_workers);

/* 0 if there is no whole. */
static inline double ratio(double part, double whole)
{
    return whole > 0 ? part / whole : 0;
}

static inline double worker_hit_rate(const struct worker_stats *stats)
{
    return ratio((double)stats->cache_hits, (double)(stats->cache_hits + stats->cache_misses));
}

/* The mean, from a request to its reply. */
static inline double worker_latency_s(const struct worker_stats *stats)
{
    return ratio(stats->latency_s, (double)stats->n_replies);
}
