/* What `shimmer bench` measured, turned into shares of the time and printed to stdout. */
#pragma once

#include "coordinator/scheduler/runner.h"

struct bench_worker {
    struct worker_stats stats;
    uint64_t bytes_sent, bytes_received; /* by the coordinator */
};

/* Prefill or decode. One that has no tokens is left out of the report. */
struct bench_phase {
    size_t n_tokens;
    double seconds, experts_s;
    struct bench_worker workers[MAX_WORKERS]; /* one for each of the runner's links */
};

void bench_print_table(const struct runner *runner, const char *title,
                       const struct bench_phase *phase);
bool bench_print_json(const struct runner *runner, const struct bench_phase *prefill,
                      const struct bench_phase *decode, struct error *err);
