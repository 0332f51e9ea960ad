#include "coordinator/cluster/discovery.h"

#include "coordinator/cluster/seeker.h"
#include "engine/base/common.h"
#include "engine/base/log.h"

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>

/* A broadcast is not sent again if it is lost, and nobody knows how many will answer. */
#define N_QUERIES 4
#define QUERY_PERIOD_S 0.15

bool discovery_is_asked_for(const char *workers_option)
{
    return workers_option && strcmp(workers_option, "auto") == 0;
}

static bool all_are_in_place(const struct seeker *seeker, const struct roster *roster)
{
    for (size_t i = 0; i < roster->count; i++) {
        const struct sighting *seen = seeker_find(seeker, roster->ids[i], roster->names[i]);
        if (roster->ids[i] && (!seen || strcmp(seen->address, roster->names[i]) != 0))
            return false;
    }
    return true;
}

/* Ends early once all who are `expected`, if that is given, have answered from where they were.
 * False if there was no network to ask. */
static bool search(struct seeker *seeker, const struct roster *expected)
{
    bool asked = false;
    for (size_t i = 0; i < N_QUERIES; i++) {
        asked |= seeker_ask(seeker);
        for (double end_s = clock_now_s() + QUERY_PERIOD_S; clock_now_s() < end_s;) {
            poll(&(struct pollfd){seeker->fd, POLLIN}, 1, 10);
            seeker_collect(seeker);
            if (expected && all_are_in_place(seeker, expected))
                return true;
        }
    }
    return asked;
}

static bool is_wanted(const struct beacon *answer, const struct discovery_filter *filter)
{
    bool wanted = !filter->store_ids;
    for (size_t i = 0; !wanted && i < filter->n_store_ids; i++)
        wanted = beacon_has_id(answer, filter->store_ids[i]);
    return wanted && (answer->has_stores || !filter->needs_stores);
}

static int by_address(const void *a, const void *b)
{
    return strverscmp(((const struct sighting *)a)->address, ((const struct sighting *)b)->address);
}

static bool check_unique(const struct seeker *seeker, const struct sighting *one, struct error *err)
{
    for (const struct sighting *other = seeker->items; other < seeker->items + seeker->count;
         other++)
        if (other->answer.process != one->answer.process &&
            beacon_has_id(&other->answer, one->answer.ids[0]))
            return error_set(err, ERROR_INVALID,
                             "workers %s and %s have the same id, so they use one store or copies "
                             "of one; give each its own --store, or delete shimmer-store.json in "
                             "the copy",
                             one->address, other->address);
    return true;
}

static bool list_sightings(struct seeker *seeker, const struct discovery_filter *filter,
                           struct roster *roster, struct error *err)
{
    qsort(seeker->items, seeker->count, sizeof *seeker->items, by_address);
    roster->count = 0;
    for (const struct sighting *each = seeker->items; each < seeker->items + seeker->count;
         each++) {
        if (!is_wanted(&each->answer, filter))
            continue;
        if (!check_unique(seeker, each, err))
            return false;
        if (seeker_find(seeker, each->answer.ids[0], NULL) != each)
            continue;
        if (!roster_add(roster, each->address, err))
            return false;
        roster->ids[roster->count - 1] = each->answer.ids[0];
    }
    if (roster->count == 0 && seeker->count > 0)
        return error_set(err, ERROR_NOT_FOUND,
                         "none of the workers that were found has %s; `shimmer status --workers "
                         "auto` lists them",
                         filter->store_ids ? "a store of this model" : "a --store");
    return roster->count > 0 ||
           error_set(err, ERROR_NETWORK,
                     "no worker was found; each needs --announce, the key %s, this machine's "
                     "subnet, and UDP port %d open in its firewall",
                     seeker->key->fingerprint, BEACON_PORT);
}

bool discovery_list(struct roster *roster, const struct discovery_filter *filter, struct error *err)
{
    struct seeker *seeker = seeker_new(err);
    bool ok = seeker &&
              (search(seeker, NULL) ||
               error_set(err, ERROR_NETWORK,
                         "this machine is on no IPv4 network where workers could be found; give "
                         "--workers HOST:PORT,...")) &&
              list_sightings(seeker, filter, roster, err);
    seeker_free(seeker);
    if (ok)
        log_info("found %zu worker%s", roster->count, roster->count == 1 ? "" : "s");
    return ok;
}

bool discovery_refresh(struct roster *roster, struct error *err)
{
    if (!roster_has_ids(roster))
        return true;
    struct seeker *seeker = seeker_new(err);
    if (!seeker)
        return false;
    search(seeker, roster);
    for (size_t i = 0; i < roster->count; i++) {
        const struct sighting *seen = seeker_find(seeker, roster->ids[i], roster->names[i]);
        if (seen)
            snprintf(roster->names[i], WORKER_NAME_SIZE, "%s", seen->address);
        else if (roster->ids[i] && seeker_is_taken(seeker, roster->ids[i], roster->names[i]))
            name_lost_worker(roster->names[i], roster->ids[i]);
    }
    seeker_free(seeker);
    return true;
}
