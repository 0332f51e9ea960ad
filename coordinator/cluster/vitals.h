/* When to ping a worker that owes a reply, and when to give up on it. Pure arithmetic on times.
 *
 * Giving up on the only copy ends an answer, so that takes long. Where there is another, a mistake
 * costs one request sent twice, and the deadlines follow what has been measured. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define VITALS_PERIOD_S 0.25
/* A worker answers pings between turns of a tenth of a second, so this much silence is a fault. */
#define LINK_SILENCE_S 5.0

/* The longest of some times, of late. */
struct peak {
    double seconds, at_s;
};

/* Start from {0}. */
struct vitals {
    uint64_t ping_id, pulse_id; /* on each connection, until it is answered */
    uint64_t progress;
    double heard_s, pinged_s, progressed_s;
    double unanswered_s;       /* since when a ping has been, with nothing heard; or 0 */
    double confirmed_s;        /* when the latest ping that was answered had been sent */
    double ordered_s;          /* when the connection for requests last carried anything */
    struct peak answer, stall; /* the time to answer a ping, and the time without progress */
};

enum vitals_verdict {
    VITALS_FINE,
    VITALS_PING, /* send one on each connection that has none, and set the ids and `pinged_s` */
    VITALS_SILENT,
    VITALS_STUCK,
};

/* The worker begins to owe a reply. */
void vitals_begin(struct vitals *vitals, double now_s);
void vitals_hear_reply(struct vitals *vitals, double now_s);
void vitals_hear_pong(struct vitals *vitals, uint64_t id, uint64_t progress, double now_s);
/* For a time in which this process did not run. */
void vitals_excuse(struct vitals *vitals, double seconds);
enum vitals_verdict vitals_judge(struct vitals *vitals, bool expendable, size_t bytes_in_flight,
                                 double now_s);
