#include "coordinator/cluster/members.h"

#include "engine/base/log.h"

#include <math.h>
#include <stdlib.h>

#define RETRY_S 0.5
/* A drive that fails again as soon as it is back is left out for longer each time. */
#define LONGEST_PAUSE_S 30.0
#define PROVEN_S 5.0
#define MOST_DAMAGED 8
#define FORGIVE_S 5.0
#define WARN_S 60.0
/* Time is counted in waits, since a pause of this whole machine says nothing about a worker. */
#define WAIT_MS 50
#define CONNECT_WAITS 60
#define WAITS_BEFORE_KNOCKING 5
#define ANSWER_WAITS 100
#define STRAGGLER_WAITS 20 /* once the others are enough */

static const char *address_of(const struct members *members, size_t worker)
{
    return members->links->items[worker].address;
}

static void forgive(struct members *members, size_t worker)
{
    struct atlas *atlas = &members->atlas;
    for (size_t s = worker; s < atlas->n_sources; s += atlas->n_workers)
        memcpy(atlas->sources[s].sound, atlas->sources[s].held, atlas_bytes(atlas));
    members->items[worker].n_damaged = 0;
}

static void forgive_all(struct members *members)
{
    for (size_t worker = 0; worker < members->links->count; worker++)
        forgive(members, worker);
    atlas_assign(&members->atlas);
    members->forgive_s = 0;
    members->has_old_damage = false;
}

/* Damage from earlier steps may have been repaired, and where there is no other copy it has to be
 * tried. */
static void reassign(struct members *members)
{
    atlas_assign(&members->atlas);
    if (!members->atlas.is_whole && members->has_old_damage)
        forgive_all(members);
}

void members_drop(struct members *members, size_t worker, const struct error *why)
{
    struct member *member = &members->items[worker];
    if (!members->atlas.up[worker])
        return;
    double now_s = clock_now_s();
    bool again = why->kind != ERROR_NETWORK && now_s - member->joined_s < PROVEN_S;
    member->pause_s = again ? fmin(2 * fmax(member->pause_s, RETRY_S), LONGEST_PAUSE_S) : RETRY_S;
    member->retry_s = now_s + member->pause_s;
    member->fault = members->latest_fault = *why;
    member->ping_id = 0;
    member->n_failures++;
    links_abandon_one(members->links, worker);
    members->atlas.up[worker] = false;
    reassign(members);
    if (members->atlas.is_whole)
        log_warning("%s. Going on without it until it is back", why->message);
}

void members_avoid(struct members *members, size_t source, size_t bank, size_t expert,
                   const struct error *why)
{
    struct atlas *atlas = &members->atlas;
    size_t worker = source % atlas->n_workers;
    if (++members->items[worker].n_damaged > MOST_DAMAGED && atlas->expendable[worker]) {
        members_drop(members, worker, why);
        return;
    }
    members->latest_fault = *why;
    atlas->sources[source].sound[atlas->first_expert[bank] + expert] = 0;
    double now_s = clock_now_s();
    members->forgive_s = members->forgive_s ? members->forgive_s : now_s + FORGIVE_S;
    reassign(members);
    bool is_news = now_s >= members->items[worker].warn_s;
    if (atlas->is_whole)
        log_line(is_news ? LOG_WARNING : LOG_DEBUG, "%s. %s", why->message,
                 atlas->has_draft_banks || bank + atlas->n_draft_banks < atlas->n_banks
                     ? "Using another copy of that"
                     : "Going on without the model's own drafter");
    if (is_news)
        members->items[worker].warn_s = now_s + WARN_S;
}

static bool ask_ping(struct members *members, size_t worker)
{
    Wire__Ping ping = WIRE__PING__INIT;
    Wire__Request request = REQUEST_WITH(PING, ping, &ping);
    if (!links_tell(members->links, worker, &request))
        return false;
    members->items[worker].ping_id = request.id;
    members->items[worker].asked_s = clock_now_s();
    return true;
}

static bool ask_to_join(struct members *members, size_t worker)
{
    const struct model_identity *identity = &members->identity;
    for (size_t copy = 0; copy < identity->n_copies; copy++) {
        Wire__Open open = WIRE__OPEN__INIT;
        open.fingerprint = identity->fingerprint;
        open.spread_id = identity->spread_ids[copy];
        open.has_spread_id = open.spread_id != 0;
        open.name = (char *)identity->name;
        open.seat = (uint32_t)worker;
        open.seat_count = (uint32_t)members->links->count;
        open.has_draft_banks = open.draft_banks = members->atlas.n_draft_banks > 0;
        Wire__Request request = REQUEST_WITH(OPEN, open, &open);
        if (!links_tell(members->links, worker, &request))
            return false;
        members->items[worker].open_ids[copy] = request.id;
    }
    return ask_ping(members, worker);
}

static void turn_away(struct member *member)
{
    member->ping_id = 0;
    member->retry_s = clock_now_s() + RETRY_S;
    member->has_answered = true;
}

static void admit(struct members *members, size_t worker)
{
    struct member *member = &members->items[worker];
    *member = (struct member){.n_failures = member->n_failures,
                              .joined_s = clock_now_s(),
                              .pause_s = member->pause_s,
                              .has_answered = true};
    forgive(members, worker);
    members->atlas.up[worker] = true;
    atlas_assign(&members->atlas);
    if (members->is_open)
        log_info("worker %s is back", address_of(members, worker));
}

/* How much of a worker's list of slices is of use, or 0. In place its checkpoint may have another
 * drafter or none, since the fingerprint leaves that out. */
static size_t useful_bytes(const struct atlas *atlas, size_t size)
{
    size_t least = atlas->first_expert[atlas->n_banks - atlas->n_draft_banks] * sizeof(uint64_t);
    return size == atlas_bytes(atlas)                  ? size
           : atlas->n_draft_banks > 0 && size >= least ? least
                                                       : 0;
}

static void hear_applicant(struct members *members, size_t worker, const struct message *message)
{
    struct member *member = &members->items[worker];
    const Wire__Reply *reply = reply_of(message);
    size_t copy = 0, n_copies = members->identity.n_copies;
    while (reply && copy < n_copies && member->open_ids[copy] != reply->id)
        copy++;
    if (reply && reply->id == member->ping_id && reply->body_case == WIRE__REPLY__BODY_PONG) {
        /* One that still owes old work would make new work wait behind it. */
        if (reply->pong->owes_reply)
            turn_away(member);
        else
            admit(members, worker);
    } else if (reply && reply->id != 0 && copy == n_copies) {
        return; /* a late reply */
    } else if (!links_check_reply(members->links, worker, message, WIRE__REPLY__BODY_OPENED,
                                  &member->fault) ||
               ((copy == n_copies || useful_bytes(&members->atlas, message->payload_size) == 0) &&
                !links_refuse_reply(members->links, worker, &member->fault))) {
        turn_away(member);
    } else {
        size_t source = copy * members->links->count + worker;
        memset(members->atlas.sources[source].held, 0, atlas_bytes(&members->atlas));
        memcpy(members->atlas.sources[source].held, message->payload,
               useful_bytes(&members->atlas, message->payload_size));
        members->handles[source] = reply_of(message)->opened->handle;
    }
}

/* Moves a worker that is down one stage towards joining. */
static void court(struct members *members, size_t worker)
{
    struct member *member = &members->items[worker];
    for (struct message *message;
         !members->atlas.up[worker] && (message = links_take(members->links, worker));) {
        if (member->ping_id)
            hear_applicant(members, worker, message);
        message_free(message);
    }
    if (members->atlas.up[worker])
        return;
    if (members->links->items[worker].id)
        tracker_advance(&members->tracker, members);
    if (members->is_open)
        crew_revive(members->crew, worker);
    double now_s = clock_now_s();
    /* A stopped worker keeps its questions, but one that restarts has lost them. */
    if (member->ping_id && !links_can_send(members->links, worker))
        member->ping_id = 0;
    /* After an outage, TCP may wait two minutes before it tries an old connection again. */
    if (member->ping_id && now_s - member->asked_s > 2 * LINK_SILENCE_S) {
        member->ping_id = 0;
        links_redial(members->links, worker);
    }
    if (!member->ping_id && now_s >= member->retry_s && !ask_to_join(members, worker))
        links_redial_if_stale(members->links, worker);
}

static void court_all(struct members *members)
{
    for (size_t worker = 0; worker < members->links->count; worker++)
        if (!members->atlas.up[worker])
            court(members, worker);
}

static bool refuse_gap(const struct members *members, struct error *err)
{
    const struct atlas *atlas = &members->atlas;
    for (size_t worker = 0; worker < atlas->n_workers; worker++) {
        if (!atlas->up[worker]) {
            *err = members->items[worker].fault;
            return false;
        }
    }
    return error_set(err, ERROR_NOT_FOUND,
                     "these workers lack part of %s (expert %zu of bank %zu, and maybe more); list "
                     "every worker that it was spread over",
                     members->identity.name, atlas->gap_expert, atlas->gap_bank);
}

/* A worker with the wrong key is not worth waiting for. */
static void knock(struct members *members)
{
    for (size_t worker = 0; worker < members->links->count; worker++) {
        struct member *member = &members->items[worker];
        if (!member->has_answered && !member->ping_id)
            member->has_answered = links_blame_key(members->links, worker, &member->fault);
    }
}

/* Waits until every worker that is down has answered, or has had its time. */
static void gather(struct members *members, size_t waits_when_whole)
{
    struct links *links = members->links;
    for (size_t worker = 0; worker < links->count; worker++) {
        members->items[worker].has_answered = members->atlas.up[worker];
        members->items[worker].retry_s = 0;
    }
    for (size_t n_waits = 0, n_whole_waits = 0;;) {
        court_all(members);
        bool awaited[MAX_WORKERS], asked[MAX_WORKERS], any = false;
        for (size_t worker = 0; worker < links->count; worker++) {
            const struct member *member = &members->items[worker];
            asked[worker] = member->ping_id != 0;
            awaited[worker] =
                !member->has_answered && n_waits < (asked[worker] ? ANSWER_WAITS : CONNECT_WAITS);
            any |= awaited[worker];
        }
        if (!any || (members->atlas.is_whole && n_whole_waits >= waits_when_whole))
            break;
        bool waited = !links_wait(links, awaited, asked, WAIT_MS);
        n_waits += waited;
        if (waited && n_waits == WAITS_BEFORE_KNOCKING)
            knock(members);
        n_whole_waits += waited && members->atlas.is_whole;
    }
    for (size_t worker = 0; worker < links->count; worker++) {
        struct member *member = &members->items[worker];
        if (!member->has_answered && member->ping_id)
            links_refuse_silence(links, worker, clock_now_s() - member->asked_s, &member->fault);
        else if (!member->has_answered)
            links_refuse_absence(links, worker, &member->fault);
    }
}

struct members *members_open(struct crew *crew, const struct model_identity *identity,
                             const struct model *model, struct error *err)
{
    struct members *members = calloc(1, sizeof *members);
    if (!members) {
        error_no_memory(err, "the list of workers");
        return NULL;
    }
    members->crew = crew;
    struct links *links = members->links = crew->links;
    members->identity = *identity;
    struct atlas *atlas = &members->atlas;
    bool ok = atlas_init(atlas, model->banks, model_bank_count(model), links->count,
                         identity->n_copies, err);
    if (ok) {
        atlas->n_draft_banks = model->n_draft_banks;
        atlas_assign(atlas);
        gather(members, identity->n_copies > 1 ? STRAGGLER_WAITS : SIZE_MAX);
        ok = (atlas->is_whole && (identity->n_copies > 1 || !atlas->is_degraded)) ||
             refuse_gap(members, err);
    }
    if (!ok) {
        members_close(members);
        return NULL;
    }
    for (size_t worker = 0; worker < links->count; worker++)
        if (!atlas->up[worker])
            log_warning("%s. Starting without it", members->items[worker].fault.message);
    links->expendable = atlas->expendable;
    members->is_open = true;
    return members;
}

void members_close(struct members *members)
{
    if (!members)
        return;
    members->links->expendable = NULL;
    tracker_free(&members->tracker);
    atlas_free(&members->atlas);
    free(members);
}

static void forgive_if_due(struct members *members)
{
    members->has_old_damage = members->forgive_s != 0;
    if (members->has_old_damage &&
        (!members->atlas.is_whole || clock_now_s() >= members->forgive_s))
        forgive_all(members);
}

bool members_prepare(struct members *members, struct error *err)
{
    links_abandon(members->links);
    for (size_t worker = 0; worker < members->links->count; worker++)
        if (members->atlas.up[worker])
            members->items[worker].ping_id = 0;
    forgive_if_due(members);
    court_all(members);
    if (!members->atlas.is_whole)
        gather(members, 0);
    return members->atlas.is_whole || refuse_gap(members, err);
}

static void check_on(struct members *members, size_t worker)
{
    struct member *member = &members->items[worker];
    for (struct message *message; (message = links_take(members->links, worker));) {
        if (reply_of(message) && reply_of(message)->id == member->ping_id)
            member->ping_id = 0;
        message_free(message);
    }
    struct error why;
    double silence_s = member->ping_id ? clock_now_s() - member->asked_s : 0;
    if (member->ping_id ? !links_can_send(members->links, worker) : !ask_ping(members, worker))
        links_refuse_closed(members->links, worker, &why);
    else if (silence_s > LINK_SILENCE_S)
        links_refuse_silence(members->links, worker, silence_s, &why);
    else
        return;
    members_drop(members, worker, &why);
}

bool members_watch(struct members *members, struct error *err)
{
    links_abandon(members->links);
    forgive_if_due(members);
    for (size_t worker = 0; worker < members->links->count; worker++)
        (members->atlas.up[worker] ? check_on : court)(members, worker);
    return members->atlas.is_whole || refuse_gap(members, err);
}

bool members_refuse(const struct members *members, struct error *err)
{
    *err = members->latest_fault;
    return false;
}
