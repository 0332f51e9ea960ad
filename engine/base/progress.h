/* The progress of a long copy, on stderr, with its rate and the time left: a bar on a terminal, a
 * plain line every few seconds elsewhere, and nothing with --quiet. One thread uses a progress. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct progress {
    char label[96];
    uint64_t total_bytes, done_bytes;
    uint64_t started_bytes, shown_bytes; /* done_bytes at the start, and at the last report */
    double started_s, shown_s;
    double bytes_per_s; /* smoothed; 0 before the first report */
    bool is_terminal;
    bool hides_sizes; /* set it after the start, for work whose units are not bytes */
};

/* Bytes that were already done count towards the total, but not towards the rate. */
void progress_start(struct progress *progress, const char *label, uint64_t total_bytes,
                    uint64_t already_done_bytes);
void progress_advance(struct progress *progress, uint64_t bytes);
/* Reports how far the copy got. Call it after a failure too. */
void progress_finish(struct progress *progress);
