/* Carries work away from the event loop, and news of it back. Slow work goes to one thread, the
 * preparer, in the order that it came. News from any thread waits under a lock, and an eventfd
 * wakes the loop for it. Only relay_send may be called from outside the loop's thread. */
#pragma once

#include "engine/base/buffer.h"

struct event_base;

/* The owner fills the hooks and zeroes the rest. It may free a parcel only once it is back. */
struct parcel {
    /* On the preparer's thread. If it returns true, it is called again after the parcels that wait
     * now. Otherwise the parcel comes back. */
    bool (*prepare)(struct parcel *parcel);
    /* On the loop's thread. `news` has failed if any of it was lost. */
    void (*deliver)(struct parcel *parcel, const struct buffer *news, bool is_back);

    struct parcel *next;
    struct buffer news;
    bool is_posted, is_back;
};

struct relay;

/* `max_backlog` parcels may wait for the preparer. */
struct relay *relay_open(struct event_base *loop, size_t max_backlog, struct error *err);
/* Ends the preparer. Parcels that it had not finished come back as they are. */
void relay_stop(struct relay *relay);
/* After relay_stop, and once no thread sends: delivers what is left. */
void relay_close(struct relay *relay);

/* False if the backlog is full. */
bool relay_prepare(struct relay *relay, struct parcel *parcel);
/* Copies `news`, which may be NULL. After `is_back`, the sender must not touch the parcel. */
void relay_send(struct relay *relay, struct parcel *parcel, const struct buffer *news,
                bool is_back);
