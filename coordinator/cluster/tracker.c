#include "coordinator/cluster/tracker.h"

#include "coordinator/cluster/members.h"
#include "engine/base/log.h"

#define ANSWER_S 0.2
#define PAUSE_S 0.8

static void relocate(const struct seeker *seeker, struct members *members, size_t worker)
{
    const struct link *link = &members->links->items[worker];
    const struct sighting *seen = seeker_find(seeker, link->id, link->address);
    if (!seen || strcmp(seen->address, link->address) == 0)
        return;
    /* A link that is up may lead to the wrong worker, which has been given this one's address. */
    if (members->atlas.up[worker] && !seeker_is_taken(seeker, link->id, link->address))
        return;
    struct error why;
    error_set(&why, ERROR_NETWORK, "worker %s has moved to %s", link->address, seen->address);
    log_info("%s", why.message);
    members_drop(members, worker, &why);
    members->items[worker].ping_id = 0;
    members->items[worker].retry_s = 0;
    links_readdress(members->links, worker, seen->address);
}

void tracker_advance(struct tracker *tracker, struct members *members)
{
    if (clock_now_s() < tracker->due_s)
        return;
    struct error ignored;
    tracker->seeker = tracker->seeker ? tracker->seeker : seeker_new(&ignored);
    if (tracker->has_asked) {
        seeker_collect(tracker->seeker);
        for (size_t worker = 0; worker < members->links->count; worker++)
            relocate(tracker->seeker, members, worker);
        seeker_forget(tracker->seeker);
    }
    tracker->has_asked = !tracker->has_asked && tracker->seeker && seeker_ask(tracker->seeker);
    tracker->due_s = clock_now_s() + (tracker->has_asked ? ANSWER_S : PAUSE_S);
}

void tracker_free(struct tracker *tracker)
{
    seeker_free(tracker->seeker);
}
