#include "coordinator/cluster/vitals.h"

#include <math.h>

/* A worker that answers pings and gets nowhere has a hung drive. */
#define STUCK_S 30.0
/* A slow link earns more time for the bytes that it has to carry first. */
#define SLOWEST_LINK_BYTES_PER_S 500e3
#define USUAL_LINK_BYTES_PER_S 10e6
/* With another copy: these at least, or so many times the recent peak. */
#define LEAST_SILENCE_S 0.75
#define LEAST_STUCK_S 2.0
#define PATIENCE 4.0
#define PEAK_HALF_LIFE_S 5.0

static double peak_now(const struct peak *peak, double now_s)
{
    return peak->seconds * exp2((peak->at_s - now_s) / PEAK_HALF_LIFE_S);
}

static void peak_add(struct peak *peak, double seconds, double now_s)
{
    *peak = (struct peak){fmax(peak_now(peak, now_s), seconds), now_s};
}

void vitals_begin(struct vitals *vitals, double now_s)
{
    *vitals = (struct vitals){.answer = vitals->answer, .stall = vitals->stall};
    vitals->pinged_s = now_s;
    vitals_hear_reply(vitals, now_s);
}

void vitals_hear_reply(struct vitals *vitals, double now_s)
{
    vitals->heard_s = vitals->progressed_s = vitals->ordered_s = now_s;
    vitals->unanswered_s = 0;
}

void vitals_hear_pong(struct vitals *vitals, uint64_t id, uint64_t progress, double now_s)
{
    if (vitals->unanswered_s) {
        peak_add(&vitals->answer, now_s - vitals->unanswered_s, now_s);
        vitals->confirmed_s = vitals->unanswered_s;
    }
    if (id == vitals->pulse_id)
        vitals->pulse_id = 0;
    else
        vitals->ordered_s = now_s;
    if (id == vitals->ping_id)
        vitals->ping_id = 0;
    if (progress != vitals->progress) {
        peak_add(&vitals->stall, vitals->confirmed_s - vitals->progressed_s, now_s);
        vitals->progressed_s = now_s;
    }
    vitals->progress = progress;
    vitals->heard_s = now_s;
    vitals->unanswered_s = 0;
}

void vitals_excuse(struct vitals *vitals, double seconds)
{
    vitals->heard_s += seconds;
    vitals->pinged_s += seconds;
    vitals->progressed_s += seconds;
    vitals->confirmed_s += seconds;
    vitals->ordered_s += seconds;
    vitals->unanswered_s += vitals->unanswered_s ? seconds : 0;
}

enum vitals_verdict vitals_judge(struct vitals *vitals, bool expendable, size_t bytes_in_flight,
                                 double now_s)
{
    if (now_s - vitals->heard_s < VITALS_PERIOD_S)
        return VITALS_FINE;
    double bytes = (double)bytes_in_flight, stuck_s = STUCK_S;
    double silence_s = fmin(LINK_SILENCE_S + bytes / SLOWEST_LINK_BYTES_PER_S, STUCK_S);
    if (expendable) {
        double carry_s = bytes / USUAL_LINK_BYTES_PER_S;
        silence_s = fmin(silence_s, carry_s + fmax(LEAST_SILENCE_S,
                                                   PATIENCE * peak_now(&vitals->answer, now_s)));
        stuck_s = fmin(stuck_s,
                       carry_s + fmax(LEAST_STUCK_S, PATIENCE * peak_now(&vitals->stall, now_s)));
    }
    /* Each verdict doubles the next deadline, so a worker that is merely slow is soon waited for.
     */
    if (vitals->unanswered_s && now_s - vitals->unanswered_s > silence_s) {
        peak_add(&vitals->answer, 2 * silence_s / PATIENCE, now_s);
        return VITALS_SILENT;
    }
    /* By the time of a ping: its answer may have lain here while this program was busy. The second
     * case is a connection that is dead while the other lives. */
    if (vitals->confirmed_s - vitals->progressed_s > stuck_s ||
        (vitals->ping_id && vitals->confirmed_s - vitals->ordered_s >
                                2 * STUCK_S + bytes / SLOWEST_LINK_BYTES_PER_S)) {
        peak_add(&vitals->stall, 2 * stuck_s / PATIENCE, now_s);
        return VITALS_STUCK;
    }
    if (now_s - vitals->pinged_s < VITALS_PERIOD_S)
        return VITALS_FINE;
    vitals->unanswered_s = vitals->unanswered_s ? vitals->unanswered_s : now_s;
    return VITALS_PING;
}
