#include "coordinator/cluster/dispatch.h"

#include "proto/sums.h"

#include <stdlib.h>
#include <string.h>

#define NOT_SENT UINT32_MAX
#define MAX_HINTS 64
#define TASK_ROWS 16

struct member {
    uint64_t handle;
    uint64_t *serves; /* for each expert of each bank, the slices that this worker is asked for */
};

/* One worker's part of a layer. */
struct part {
    uint64_t request_id; /* 0 unless its reply is awaited */
    size_t n_rows;
    uint32_t *rows; /* the step's rows in its request */
};

/* A layer that is with the workers. */
struct flight {
    struct part parts[MAX_WORKERS];
    size_t hidden, n_awaited;
    int64_t *sums;
};

struct dispatch {
    struct links *links;
    const struct step *step;
    size_t n_stored; /* banks and tables */
    size_t first_expert[MODEL_MAX_BANKS + 1];
    struct member members[MAX_WORKERS];
    struct worker_stats stats[MAX_WORKERS];
    struct flight flights[DISPATCH_LANES];

    /* The layer's routes by expert: those of expert e run from starts[e] to starts[e + 1]. */
    uint32_t *starts, *rows;
    float *weights;
    uint8_t *inputs, *payload;
    Wire__Compute request; /* its arrays serve one worker after another */
    uint32_t *request_row; /* of each of the step's rows, or NOT_SENT */
    struct arena arena;
};

static bool allocate(struct dispatch *dispatch, struct error *err)
{
    const struct step *step = dispatch->step;
    const struct model *model = step->model;
    size_t n_experts = 0, hidden = 0, n_routes = step->max_rows * model->top_k;
    for (size_t bank = 0; bank < model->n_banks; bank++) {
        n_experts = max_size(n_experts, model->banks[bank].n_experts);
        hidden = max_size(hidden, model->banks[bank].hidden);
    }
    dispatch->n_stored = model->n_banks + model->n_tables;
    for (size_t bank = 0; bank < dispatch->n_stored; bank++) {
        dispatch->first_expert[bank + 1] =
            dispatch->first_expert[bank] + model->banks[bank].n_experts;
    }
    struct arena *arena = &dispatch->arena;
    for (size_t i = 0; i < dispatch->links->count; i++) {
        struct member *member = &dispatch->members[i];
        member->serves =
            arena_alloc(arena, dispatch->first_expert[dispatch->n_stored], sizeof(uint64_t));
    }
    for (struct flight *flight = dispatch->flights; flight < dispatch->flights + DISPATCH_LANES;
         flight++) {
        flight->sums = arena_alloc(arena, step->max_rows, hidden * sizeof(int64_t));
        for (size_t i = 0; i < dispatch->links->count; i++)
            flight->parts[i].rows = arena_alloc(arena, step->max_rows, sizeof(uint32_t));
    }
    size_t row_bytes = 0;
    for (enum input_form form = 0; form < INPUT_FORM_COUNT; form++)
        row_bytes = max_size(row_bytes, input_bytes(form, hidden));
    dispatch->starts = arena_alloc(arena, n_experts + 2, sizeof(uint32_t));
    dispatch->rows = arena_alloc(arena, n_routes, sizeof(uint32_t));
    dispatch->weights = arena_alloc(arena, n_routes, sizeof(float));
    dispatch->inputs = arena_alloc(arena, step->max_rows, row_bytes);
    dispatch->payload = arena_alloc(arena, step->max_rows, row_bytes);
    dispatch->request_row = arena_alloc(arena, step->max_rows, sizeof(uint32_t));
    Wire__Compute *request = &dispatch->request;
    wire__compute__init(request);
    request->experts = arena_alloc(arena, n_experts, sizeof(uint32_t));
    request->slices = arena_alloc(arena, n_experts, sizeof(uint64_t));
    request->counts = arena_alloc(arena, n_experts, sizeof(uint32_t));
    request->rows = arena_alloc(arena, n_routes, sizeof(uint32_t));
    request->weights = arena_alloc(arena, n_routes, sizeof(float));
    return !arena->failed || error_no_memory(err, "the workers' requests");
}

static bool shake_hands(struct dispatch *dispatch, const struct model_identity *identity,
                        struct error *err)
{
    struct links *links = dispatch->links;
    Wire__Open open = WIRE__OPEN__INIT;
    open.fingerprint = identity->fingerprint;
    open.has_spread_id = identity->spread_id != 0;
    open.spread_id = identity->spread_id;
    open.name = (char *)identity->name;
    open.seat_count = (uint32_t)links->count;
    for (; open.seat < links->count; open.seat++) {
        Wire__Request request = REQUEST_WITH(OPEN, open, &open);
        if (!links_ask(links, open.seat, &request, NULL, 0, err))
            return false;
    }
    size_t size = dispatch->first_expert[dispatch->n_stored] * sizeof(uint64_t);
    while (links_are_awaited(links)) {
        size_t worker;
        struct message *message = links_await(links, WIRE__REPLY__BODY_OPENED, &worker, err);
        if (!message)
            return false;
        bool fits = message->payload_size == size;
        if (fits)
            memcpy(dispatch->members[worker].serves, message->payload, size);
        dispatch->members[worker].handle = reply_of(message)->opened->handle;
        message_free(message);
        if (!fits)
            return links_refuse_reply(links, worker, err);
    }
    return true;
}

/* Narrows what each worker holds to what it is asked for. Where several hold a slice, as all do in
 * place, the choice rotates by expert but never changes, so that each cache keeps its own part. */
static bool assign_slices(struct dispatch *dispatch, const char *name, struct error *err)
{
    const struct model *model = dispatch->step->model;
    size_t n_workers = dispatch->links->count;
    for (size_t bank = 0; bank < dispatch->n_stored; bank++) {
        for (size_t expert = 0; expert < model->banks[bank].n_experts; expert++) {
            uint64_t missing = bank_all_slices(&model->banks[bank]);
            for (size_t turn = 0; turn < n_workers; turn++) {
                struct member *member = &dispatch->members[(bank + expert + turn) % n_workers];
                uint64_t *serves = &member->serves[dispatch->first_expert[bank] + expert];
                *serves &= missing;
                missing &= ~*serves;
            }
            if (missing)
                return error_set(err, ERROR_NOT_FOUND,
                                 "these workers lack part of %s (expert %zu of bank %zu, and maybe "
                                 "more); list every worker that it was spread over",
                                 name, expert, bank);
        }
    }
    return true;
}

struct dispatch *dispatch_open(struct links *links, const struct model_identity *identity,
                               const struct step *step, struct error *err)
{
    struct dispatch *dispatch = calloc(1, sizeof *dispatch);
    if (!dispatch) {
        error_no_memory(err, "the workers' requests");
        return NULL;
    }
    dispatch->links = links;
    dispatch->step = step;
    if (!allocate(dispatch, err) || !shake_hands(dispatch, identity, err) ||
        !assign_slices(dispatch, identity->name, err)) {
        dispatch_close(dispatch);
        return NULL;
    }
    return dispatch;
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

uint64_t dispatch_handle(const struct dispatch *dispatch, size_t worker)
{
    return dispatch->members[worker].handle;
}

size_t dispatch_owner(const struct dispatch *dispatch, size_t bank, size_t expert, size_t slice)
{
    size_t worker = 0;
    while (!(dispatch->members[worker].serves[dispatch->first_expert[bank] + expert] >> slice & 1))
        worker++;
    return worker;
}

/* How many of a row's routes count. */
static size_t count_routes(const struct routed *routed, size_t row)
{
    return routed->routes[row * routed->top_k].expert == NO_EXPERT ? 0 : routed->top_k;
}

static void sort_by_expert(struct dispatch *dispatch, const struct routed *routed, size_t n_experts)
{
    uint32_t *starts = memset(dispatch->starts, 0, (n_experts + 2) * sizeof(uint32_t));
    for (size_t row = 0; row < routed->n_rows; row++)
        for (size_t k = 0; k < count_routes(routed, row); k++)
            starts[routed->routes[row * routed->top_k + k].expert + 2]++;
    for (size_t expert = 0; expert < n_experts; expert++)
        starts[expert + 2] += starts[expert + 1];
    for (size_t row = 0; row < routed->n_rows; row++) {
        for (size_t k = 0; k < count_routes(routed, row); k++) {
            const struct route *route = &routed->routes[row * routed->top_k + k];
            uint32_t place = starts[route->expert + 1]++;
            dispatch->rows[place] = (uint32_t)row;
            dispatch->weights[place] = route->weight;
        }
    }
}

/* Fills the request and the payload with the worker's experts and only the rows that they need. */
static void build_request(struct dispatch *dispatch, const struct member *member, struct part *part,
                          const struct routed *routed, size_t row_bytes)
{
    Wire__Compute *request = &dispatch->request;
    const uint64_t *serves = member->serves + dispatch->first_expert[routed->bank];
    part->n_rows = 0;
    for (size_t row = 0; row < routed->n_rows; row++) {
        uint64_t any = 0;
        for (size_t k = 0; k < count_routes(routed, row); k++)
            any |= serves[routed->routes[row * routed->top_k + k].expert];
        dispatch->request_row[row] = any ? (uint32_t)part->n_rows : NOT_SENT;
        if (!any)
            continue;
        memcpy(dispatch->payload + part->n_rows * row_bytes, dispatch->inputs + row * row_bytes,
               row_bytes);
        part->rows[part->n_rows++] = (uint32_t)row;
    }
    size_t n_experts = 0, n_routes = 0;
    for (uint32_t expert = 0; expert < dispatch->step->model->banks[routed->bank].n_experts;
         expert++) {
        uint32_t first = dispatch->starts[expert], end = dispatch->starts[expert + 1];
        if (first == end || !serves[expert])
            continue;
        request->experts[n_experts] = expert;
        request->slices[n_experts] = serves[expert];
        request->counts[n_experts++] = end - first;
        for (uint32_t i = first; i < end; i++) {
            request->rows[n_routes] = dispatch->request_row[dispatch->rows[i]];
            request->weights[n_routes++] = dispatch->weights[i];
        }
    }
    request->handle = member->handle;
    request->bank = (uint32_t)routed->bank;
    request->precise = dispatch->step->precise;
    request->row_count = (uint32_t)part->n_rows;
    request->n_experts = request->n_slices = request->n_counts = n_experts;
    request->n_rows = request->n_weights = n_routes;
}

/* A layer's rows, for the pool. */
struct conversion {
    const struct dispatch *dispatch;
    const struct flight *flight;
    const struct routed *routed;
    enum input_form form;
};

static void prepare_rows(void *context, size_t index, size_t thread)
{
    (void)thread;
    const struct conversion *job = context;
    size_t hidden = job->flight->hidden, row_bytes = input_bytes(job->form, hidden);
    size_t end = min_size((index + 1) * TASK_ROWS, job->routed->n_rows);
    for (size_t row = index * TASK_ROWS; row < end; row++) {
        input_encode(job->dispatch->step->compute, job->form, job->routed->inputs + row * hidden,
                     hidden, job->dispatch->inputs + row * row_bytes);
        memset(job->flight->sums + row * hidden, 0, hidden * sizeof(int64_t));
    }
}

static void finish_rows(void *context, size_t index, size_t thread)
{
    (void)thread;
    const struct conversion *job = context;
    size_t first = index * TASK_ROWS, hidden = job->flight->hidden;
    fixed_to_float(job->dispatch->step->compute, job->flight->sums + first * hidden,
                   min_size(TASK_ROWS, job->routed->n_rows - first) * hidden,
                   job->routed->outputs + first * hidden);
}

void dispatch_reset(struct dispatch *dispatch)
{
    links_abandon(dispatch->links);
}

bool dispatch_submit(struct dispatch *dispatch, size_t lane, const struct routed *routed,
                     struct error *err)
{
    const struct step *step = dispatch->step;
    const struct bank *bank = &step->model->banks[routed->bank];
    enum input_form form =
        expert_input_form(bank->types[EXPERT_GATE], bank->types[EXPERT_UP], step->precise);
    size_t row_bytes = input_bytes(form, bank->hidden);
    struct flight *flight = &dispatch->flights[lane];
    flight->hidden = bank->hidden;
    flight->n_awaited = 0;
    pool_run(compute_pool(step->compute), divide_up(routed->n_rows, TASK_ROWS), prepare_rows,
             &(struct conversion){dispatch, flight, routed, form});
    /* A worker on this machine may take the core before this thread is back from sending. */
    pool_rest(compute_pool(step->compute));
    sort_by_expert(dispatch, routed, bank->n_experts);
    for (size_t worker = 0; worker < dispatch->links->count; worker++) {
        struct part *part = &flight->parts[worker];
        build_request(dispatch, &dispatch->members[worker], part, routed, row_bytes);
        Wire__Request request = REQUEST_WITH(COMPUTE, compute, &dispatch->request);
        if (part->n_rows > 0 && !links_ask(dispatch->links, worker, &request, dispatch->payload,
                                           part->n_rows * row_bytes, err))
            return false;
        part->request_id = request.id;
        flight->n_awaited += part->n_rows > 0;
    }
    return true;
}

void dispatch_hint(struct dispatch *dispatch, const struct routed *guessed, size_t n_routes)
{
    for (size_t worker = 0; worker < dispatch->links->count; worker++) {
        const struct member *member = &dispatch->members[worker];
        const uint64_t *serves = member->serves + dispatch->first_expert[guessed->bank];
        uint32_t experts[MAX_HINTS];
        Wire__Hint hint = WIRE__HINT__INIT;
        hint.handle = member->handle;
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

/* The reply may belong to either lane. */
static bool add_reply(struct dispatch *dispatch, size_t worker, const struct message *message)
{
    uint64_t id = reply_of(message)->id;
    struct flight *flight = dispatch->flights;
    while (flight < dispatch->flights + DISPATCH_LANES && flight->parts[worker].request_id != id)
        flight++;
    if (id == 0 || flight == dispatch->flights + DISPATCH_LANES)
        return false;
    struct part *part = &flight->parts[worker];
    part->request_id = 0;
    if (!sums_add_rows(compute_pool(dispatch->step->compute), message->payload,
                       message->payload_size, part->rows, part->n_rows, flight->hidden,
                       flight->sums))
        return false;
    const Wire__Sums *sums = reply_of(message)->sums;
    struct worker_stats *stats = &dispatch->stats[worker];
    stats->bytes_read += sums->bytes_read;
    stats->cache_hits += sums->cache_hits;
    stats->cache_misses += sums->cache_misses;
    stats->prefetched += sums->prefetched;
    stats->elapsed_s += (double)sums->elapsed_us * 1e-6;
    stats->compute_s += (double)sums->compute_us * 1e-6;
    stats->drive_busy_s += (double)sums->drive_busy_us * 1e-6;
    if (--flight->n_awaited == 0) {
        stats->critical_compute_s += (double)sums->compute_us * 1e-6;
        stats->critical_drive_s += ((double)sums->elapsed_us - (double)sums->compute_us) * 1e-6;
    }
    return true;
}

bool dispatch_collect(struct dispatch *dispatch, size_t lane, const struct routed *routed,
                      struct error *err)
{
    const struct step *step = dispatch->step;
    const struct flight *flight = &dispatch->flights[lane];
    while (flight->n_awaited > 0) {
        pool_rest(compute_pool(step->compute));
        size_t worker;
        struct message *message =
            links_await(dispatch->links, WIRE__REPLY__BODY_SUMS, &worker, err);
        if (!message)
            return false;
        if (flight->n_awaited == 1)
            pool_rouse(compute_pool(step->compute));
        bool ok = add_reply(dispatch, worker, message);
        message_free(message);
        if (!ok)
            return links_refuse_reply(dispatch->links, worker, err);
    }
    pool_run(compute_pool(step->compute), divide_up(routed->n_rows, TASK_ROWS), finish_rows,
             &(struct conversion){dispatch, flight, routed});
    return true;
}
