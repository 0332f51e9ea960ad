#include "coordinator/cluster/dispatch.h"

#include "coordinator/cluster/flight.h"
#include "proto/sums.h"

#include <stdlib.h>
#include <string.h>

#define MAX_HINTS 64
/* With more experts than this in a layer, a lost worker's part falls evenly by itself. */
#define MOST_LEVELLED 64

/* One request. Parts are made as they are needed, and then kept. */
struct part {
    struct part *next;
    uint64_t request_id; /* 0 unless its reply is awaited */
    size_t source, n_rows;
    double asked_s;
    uint64_t *slices; /* for each of the flight's experts */
    uint32_t *rows;   /* the step's rows in the request */
};

struct lane {
    struct flight flight;
    struct part *parts;
    size_t n_awaited;
    uint64_t *unasked; /* for each of the flight's experts */
    bool has_unasked;
};

struct dispatch {
    struct members *members;
    struct links *links;
    const struct atlas *atlas;
    const struct step *step;
    struct worker_stats stats[MAX_WORKERS];
    struct lane lanes[DISPATCH_LANES];
    uint64_t *dealt, *uses;
    bool drives_busy; /* the latest reply's experts were mostly read, not cached */
    struct arena arena;
};

struct dispatch *dispatch_open(struct members *members, const struct step *step, struct error *err)
{
    struct dispatch *dispatch = calloc(1, sizeof *dispatch);
    if (dispatch) {
        *dispatch = (struct dispatch){members, members->links, &members->atlas, step};
        struct arena *arena = &dispatch->arena;
        size_t sets_bytes = flight_max_experts(step->model) * sizeof(uint64_t);
        dispatch->dealt = arena_alloc(arena, members->atlas.n_sources, sets_bytes);
        dispatch->uses = arena_alloc(arena, 1, atlas_bytes(&members->atlas));
        for (size_t i = 0; i < DISPATCH_LANES; i++) {
            flight_init(&dispatch->lanes[i].flight, step, arena);
            dispatch->lanes[i].unasked = arena_alloc(arena, 1, sets_bytes);
        }
    }
    if (dispatch && !dispatch->arena.failed)
        return dispatch;
    error_no_memory(err, "the workers' requests");
    dispatch_close(dispatch);
    return NULL;
}

void dispatch_close(struct dispatch *dispatch)
{
    if (!dispatch)
        return;
    arena_free(&dispatch->arena);
    free(dispatch);
}

struct worker_stats *dispatch_stats(struct dispatch *dispatch)
{
    return dispatch->stats;
}

const uint64_t *dispatch_expert_uses(const struct dispatch *dispatch)
{
    return dispatch->uses;
}

bool dispatch_prepare(struct dispatch *dispatch, struct error *err)
{
    for (struct lane *lane = dispatch->lanes; lane < dispatch->lanes + DISPATCH_LANES; lane++) {
        lane->n_awaited = 0;
        lane->has_unasked = false;
        for (struct part *part = lane->parts; part; part = part->next)
            part->request_id = 0;
    }
    return members_prepare(dispatch->members, err);
}

static struct part *free_part(struct dispatch *dispatch, struct lane *lane)
{
    struct part *part = lane->parts;
    while (part && part->request_id)
        part = part->next;
    if (part || !(part = arena_alloc(&dispatch->arena, 1, sizeof *part)))
        return part;
    const struct step *step = dispatch->step;
    part->slices = arena_alloc(&dispatch->arena, flight_max_experts(step->model), sizeof(uint64_t));
    part->rows = arena_alloc(&dispatch->arena, step->max_rows, sizeof(uint32_t));
    if (!part->slices || !part->rows)
        return NULL;
    part->next = lane->parts;
    return lane->parts = part;
}

static size_t worker_of(const struct dispatch *dispatch, const struct part *part)
{
    return part->source % dispatch->links->count;
}

/* The part's slices have to be asked for again. */
static void take_back(struct lane *lane, struct part *part)
{
    for (size_t i = 0; i < lane->flight.n_experts; i++)
        lane->unasked[i] |= part->slices[i];
    lane->has_unasked = true;
    lane->n_awaited--;
    part->request_id = 0;
}

static bool ask_source(struct dispatch *dispatch, struct lane *lane, size_t source,
                       const uint64_t *slices, struct error *err)
{
    struct flight *flight = &lane->flight;
    if (bytes_are_zero(slices, flight->n_experts * sizeof *slices))
        return true;
    struct part *part = free_part(dispatch, lane);
    if (!part)
        return error_no_memory(err, "the workers' requests");
    memcpy(part->slices, slices, flight->n_experts * sizeof *slices);
    flight_request(flight, slices, part->rows);
    flight->request.handle = dispatch->members->handles[source];
    part->source = source;
    part->n_rows = flight->request.row_count;
    part->asked_s = clock_now_s();
    lane->n_awaited++;
    size_t worker = worker_of(dispatch, part);
    Wire__Request request = REQUEST_WITH(COMPUTE, compute, &flight->request);
    if (dispatch->atlas->up[worker] &&
        links_ask(dispatch->links, worker, &request, flight->payload, flight->payload_size, err)) {
        part->request_id = request.id;
    } else {
        members_drop(dispatch->members, worker, err);
        take_back(lane, part);
    }
    return true;
}

/* Asks for whatever of a lane is with nobody, or with a worker that has been dropped. */
static bool ask_for_rest(struct dispatch *dispatch, struct lane *lane, struct error *err)
{
    const struct atlas *atlas = dispatch->atlas;
    const struct flight *flight = &lane->flight;
    size_t n_experts = flight->n_experts;
    for (;;) {
        for (struct part *part = lane->parts; atlas->is_degraded && part; part = part->next)
            if (part->request_id && !atlas->up[worker_of(dispatch, part)])
                take_back(lane, part);
        if (!lane->has_unasked)
            return true;
        if (!atlas_deal(atlas, flight->bank, flight->experts, lane->unasked, n_experts,
                        dispatch->dealt))
            return members_refuse(dispatch->members, err);
        if (atlas->is_degraded && dispatch->drives_busy && n_experts <= MOST_LEVELLED)
            atlas_level(atlas, flight->bank, flight->experts, n_experts, dispatch->dealt);
        memset(lane->unasked, 0, n_experts * sizeof *lane->unasked);
        lane->has_unasked = false;
        for (size_t source = 0; source < atlas->n_sources; source++)
            if (!ask_source(dispatch, lane, source, dispatch->dealt + source * n_experts, err))
                return false;
    }
}

bool dispatch_submit(struct dispatch *dispatch, size_t lane_id, const struct routed *routed,
                     struct error *err)
{
    struct lane *lane = &dispatch->lanes[lane_id];
    struct flight *flight = &lane->flight;
    flight_begin(flight, routed);
    /* A worker on this machine may take the core before this thread is back from sending. */
    pool_rest(compute_pool(dispatch->step->compute));
    uint64_t all = bank_all_slices(&dispatch->step->model->banks[flight->bank]);
    uint64_t *uses = dispatch->uses + dispatch->atlas->first_expert[flight->bank];
    for (size_t i = 0; i < flight->n_experts; i++) {
        lane->unasked[i] = all;
        uses[flight->experts[i]] += flight->starts[i + 1] - flight->starts[i];
    }
    lane->has_unasked = true;
    return ask_for_rest(dispatch, lane, err);
}

void dispatch_hint(struct dispatch *dispatch, const struct routed *guessed, size_t n_routes)
{
    const struct atlas *atlas = dispatch->atlas;
    /* A worker keeps only its latest hint, so it gets one, about the first copy. */
    for (size_t worker = 0; worker < dispatch->links->count; worker++) {
        const uint64_t *serves = atlas->sources[worker].serves + atlas->first_expert[guessed->bank];
        uint32_t experts[MAX_HINTS];
        Wire__Hint hint = WIRE__HINT__INIT;
        hint.handle = dispatch->members->handles[worker];
        hint.bank = (uint32_t)guessed->bank;
        hint.experts = experts;
        for (size_t k = 0; k < min_size(n_routes, guessed->top_k); k++) {
            for (size_t row = 0; row < guessed->n_rows && hint.n_experts < MAX_HINTS; row++) {
                uint32_t expert = guessed->routes[row * guessed->top_k + k].expert;
                if (serves[expert])
                    experts[hint.n_experts++] = expert;
            }
        }
        Wire__Request request = REQUEST_WITH(HINT, hint, &hint);
        if (hint.n_experts > 0)
            links_tell(dispatch->links, worker, &request);
    }
}

/* A reply may belong to either lane. */
static struct part *find_part(struct dispatch *dispatch, size_t worker, uint64_t id,
                              struct lane **lane)
{
    for (*lane = dispatch->lanes; id && *lane < dispatch->lanes + DISPATCH_LANES; ++*lane)
        for (struct part *part = (*lane)->parts; part; part = part->next)
            if (part->request_id == id && worker_of(dispatch, part) == worker)
                return part;
    return NULL;
}

static bool add_reply(struct dispatch *dispatch, size_t worker, const struct message *message)
{
    struct lane *lane;
    struct part *part = find_part(dispatch, worker, reply_of(message)->id, &lane);
    if (!part || !sums_add_rows(compute_pool(dispatch->step->compute), message->payload,
                                message->payload_size, part->rows, part->n_rows,
                                lane->flight.hidden, lane->flight.sums))
        return false;
    part->request_id = 0;
    const Wire__Sums *sums = reply_of(message)->sums;
    struct worker_stats *stats = &dispatch->stats[worker];
    stats->bytes_read += sums->bytes_read;
    stats->cache_hits += sums->cache_hits;
    stats->cache_misses += sums->cache_misses;
    stats->prefetched += sums->prefetched;
    stats->elapsed_s += (double)sums->elapsed_us * 1e-6;
    stats->compute_s += (double)sums->compute_us * 1e-6;
    stats->drive_busy_s += (double)sums->drive_busy_us * 1e-6;
    stats->n_replies++;
    stats->latency_s += clock_now_s() - part->asked_s;
    if (--lane->n_awaited == 0) {
        stats->critical_compute_s += (double)sums->compute_us * 1e-6;
        stats->critical_drive_s += ((double)sums->elapsed_us - (double)sums->compute_us) * 1e-6;
        dispatch->drives_busy = sums->cache_misses > sums->cache_hits;
    }
    return true;
}

/* False if no other worker could do better. */
static bool take_failure(struct dispatch *dispatch, size_t worker, const struct error *err)
{
    const struct refusal *refusal = &dispatch->links->refusal;
    struct lane *lane;
    struct part *part = find_part(dispatch, worker, refusal->id, &lane);
    for (size_t i = 0; part && refusal->has_expert && i < lane->flight.n_experts; i++) {
        if (lane->flight.experts[i] == refusal->expert && part->slices[i]) {
            members_avoid(dispatch->members, part->source, lane->flight.bank, refusal->expert, err);
            take_back(lane, part);
            return true;
        }
    }
    if (part && err->kind == ERROR_INVALID)
        return false;
    members_drop(dispatch->members, worker, err);
    return true;
}

bool dispatch_collect(struct dispatch *dispatch, size_t lane_id, const struct routed *routed,
                      struct error *err)
{
    struct lane *lane = &dispatch->lanes[lane_id];
    struct pool *pool = compute_pool(dispatch->step->compute);
    for (;;) {
        for (size_t i = 0; i < DISPATCH_LANES; i++)
            if (!ask_for_rest(dispatch, &dispatch->lanes[i], err))
                return false;
        /* Asking for the other lane may have dropped a worker that this one waits for. */
        if (!ask_for_rest(dispatch, lane, err))
            return false;
        if (lane->n_awaited == 0)
            break;
        pool_rest(pool);
        size_t worker;
        struct message *message =
            links_await(dispatch->links, WIRE__REPLY__BODY_SUMS, &worker, err);
        if (message && lane->n_awaited == 1)
            pool_rouse(pool);
        bool ok = message && (add_reply(dispatch, worker, message) ||
                              links_refuse_reply(dispatch->links, worker, err));
        message_free(message);
        if (!ok && !take_failure(dispatch, worker, err))
            return false;
    }
    flight_end(&lane->flight, routed);
    return true;
}
