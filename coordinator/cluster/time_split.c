#include "coordinator/cluster/time_split.h"

#include <math.h>

const struct time_part_text time_parts[TIME_PART_COUNT] = {
    [TIME_TRUNK] = {"trunk", "trunk",
                    "a faster coordinator would help, and more workers would not"},
    [TIME_NETWORK] = {"network", "network", "a faster link at the coordinator would help"},
    [TIME_DRIVE] = {"drive", "drive", "more drives or a larger cache would help"},
    [TIME_COMPUTE] = {"compute", "expert compute", "more cores for the workers would help"},
    [TIME_WAITING] = {"waiting", "waiting",
                      "the workers' loads are uneven, which `shimmer spread` evens out"},
};

/* A layer lasts as long as its last worker. What the average worker spent of that is drive and
 * compute, and the rest is waiting. */
struct time_split split_time(double steps_s, double experts_s, const struct worker_stats *workers,
                             size_t n_workers)
{
    double last_s = 0, elapsed_s = 0, compute_s = 0, n_working = 0;
    for (const struct worker_stats *stats = workers; stats < workers + n_workers; stats++) {
        last_s += stats->critical_compute_s + stats->critical_drive_s;
        elapsed_s += stats->elapsed_s;
        compute_s += stats->compute_s;
        n_working += stats->cache_hits + stats->cache_misses > 0;
    }
    last_s = fmin(last_s, experts_s);
    double average_s = fmin(ratio(elapsed_s, n_working), last_s);
    struct time_split split = {0};
    double *seconds = split.seconds;
    seconds[TIME_TRUNK] = steps_s - experts_s;
    seconds[TIME_NETWORK] = experts_s - last_s;
    seconds[TIME_COMPUTE] = average_s * ratio(compute_s, elapsed_s);
    seconds[TIME_DRIVE] = average_s - seconds[TIME_COMPUTE];
    seconds[TIME_WAITING] = last_s - average_s;
    for (enum time_part part = 0; part < TIME_PART_COUNT; part++)
        split.largest = seconds[part] > seconds[split.largest] ? part : split.largest;
    return split;
}
