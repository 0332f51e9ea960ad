#include "coordinator/spread/transfer.h"

#include "coordinator/spread/expert_reader.h"
#include "engine/base/log.h"
#include "engine/base/progress.h"

/* In flight at once: as much as a batch of the source, so that the workers write one while the
 * next is read. */
#define WINDOW_BYTES (64 * MIB)
#define WINDOW_MESSAGES 128
#define MAX_TARGET_COPIES (MAX_TARGETS * MAX_COPIES)

/* Slices that a holder has been asked for. */
struct get {
    uint64_t request_id; /* 0 if the entry is free */
    size_t holder, expert;
    uint64_t slices;
};

struct transfer {
    struct transfer_request request;
    struct holders *holders;
    struct links *links;
    size_t n_targets;
    struct expert_reader reader;
    struct progress progress;
    uint64_t moved_bytes;

    size_t bank_id;
    const struct bank *bank;
    /* Each is [n_targets][the bank's experts]. */
    uint64_t *goal, *needed;
    uint64_t *unsent; /* [the bank's experts]: what any target needs */
    /* A get fails whole, so its slices are then asked for one by one. */
    uint64_t *suspect;    /* [the bank's experts] */
    uint64_t *unreadable; /* [all holders][the bank's experts] */
    bool a_get_failed, has_warned[MAX_WORKERS];
    struct get gets[WINDOW_MESSAGES + 1];
    bool rewriting[MAX_TARGET_COPIES];
    size_t n_in_flight, bytes_in_flight;
    struct buffer payload;
    struct arena arena;
};

static uint64_t *row(const struct transfer *transfer, uint64_t *table, size_t target)
{
    return table + target * transfer->bank->n_experts;
}

static size_t row_bytes(const struct transfer *transfer)
{
    return transfer->bank->n_experts * sizeof(uint64_t);
}

static bool ask(struct transfer *transfer, size_t holder, Wire__Request *request,
                const struct buffer *payload, size_t bytes, struct error *err)
{
    transfer->n_in_flight++;
    transfer->bytes_in_flight += bytes;
    return links_ask(transfer->links, transfer->holders->items[holder].worker, request,
                     payload ? payload->data : NULL, payload ? payload->size : 0, err);
}

/* Sends each of an expert's records to the target that needs it. */
static bool deliver(struct transfer *transfer, size_t expert, const struct records *records,
                    struct error *err)
{
    for (size_t target = 0; target < transfer->n_targets; target++) {
        uint64_t *needed = &row(transfer, transfer->needed, target)[expert];
        uint64_t slices = *needed & records->slices, checksums[BANK_MAX_SLICES];
        *needed &= ~slices;
        while (slices) {
            Wire__BankRef ref = holder_ref(transfer->holders, target, transfer->bank_id);
            Wire__Slices put = WIRE__SLICES__INIT;
            put.bank = &ref;
            put.expert = (uint32_t)expert;
            Wire__Request request = REQUEST_WITH(PUT, put, &put);
            if (!records_pack(records, transfer->bank, records_take(transfer->bank, &slices), &put,
                              checksums, &transfer->payload, err) ||
                !ask(transfer, target, &request, &transfer->payload, transfer->payload.size, err))
                return false;
            size_t bytes = slice_records_bytes(transfer->bank, put.slices);
            transfer->moved_bytes += bytes;
            progress_advance(&transfer->progress, bytes);
        }
    }
    return true;
}

static struct get *find_get(struct transfer *transfer, uint64_t request_id)
{
    for (struct get *get = transfer->gets; get < transfer->gets + COUNT_OF(transfer->gets); get++)
        if (get->request_id == request_id)
            return get;
    return NULL;
}

static void note_failed_get(struct transfer *transfer, const struct get *get,
                            const struct error *why)
{
    transfer->a_get_failed = true;
    transfer->suspect[get->expert] |= get->slices;
    if (slices_count(get->slices) == 1)
        row(transfer, transfer->unreadable, get->holder)[get->expert] |= get->slices;
    bool *has_warned = &transfer->has_warned[transfer->holders->items[get->holder].worker];
    log_line(*has_warned ? LOG_DEBUG : LOG_WARNING, "%s. Looking for another copy", why->message);
    *has_warned = true;
}

/* Takes one reply: a put is done, the records of a get are passed on, or a get has failed. */
static bool take_reply(struct transfer *transfer, struct error *err)
{
    size_t worker;
    struct message *message = links_await(transfer->links, ANY_REPLY, &worker, err);
    uint64_t id = message ? reply_of(message)->id : transfer->links->refusal.id;
    struct get *get = id ? find_get(transfer, id) : NULL;
    if (!message && !get)
        return false;
    transfer->bytes_in_flight -= transfer->bytes_in_flight / transfer->n_in_flight--;
    if (get)
        get->request_id = 0;
    if (!message) {
        note_failed_get(transfer, get, err);
        return true;
    }
    const Wire__Reply *reply = reply_of(message);
    struct records records;
    bool ok = !get && reply->body_case == WIRE__REPLY__BODY_DONE;
    if (reply->body_case == WIRE__REPLY__BODY_GOT &&
        records_unpack(reply->got, message->payload, message->payload_size, transfer->bank,
                       &records))
        ok = deliver(transfer, reply->got->expert, &records, err);
    else if (!ok)
        links_refuse_reply(transfer->links, worker, err);
    message_free(message);
    return ok;
}

static bool await_window(struct transfer *transfer, size_t most_messages, struct error *err)
{
    while (transfer->n_in_flight > most_messages ||
           (transfer->n_in_flight > 1 && transfer->bytes_in_flight > WINDOW_BYTES))
        if (!take_reply(transfer, err))
            return false;
    return true;
}

static bool deliver_from_source(void *context, size_t expert, const struct records *records,
                                struct error *err)
{
    return await_window(context, WINDOW_MESSAGES, err) && deliver(context, expert, records, err);
}

static bool ask_for_slices(struct transfer *transfer, size_t holder, size_t expert, uint64_t slices,
                           struct error *err)
{
    Wire__BankRef ref = holder_ref(transfer->holders, holder, transfer->bank_id);
    Wire__Slices get = WIRE__SLICES__INIT;
    get.bank = &ref;
    get.expert = (uint32_t)expert;
    get.slices = slices;
    Wire__Request request = REQUEST_WITH(GET, get, &get);
    if (!await_window(transfer, WINDOW_MESSAGES, err))
        return false;
    struct get *entry = find_get(transfer, 0);
    if (!entry) /* Some get was answered under another's id. */
        return links_refuse_reply(transfer->links, transfer->holders->items[holder].worker, err);
    if (!ask(transfer, holder, &request, NULL, slice_records_bytes(transfer->bank, slices), err))
        return false;
    *entry = (struct get){request.id, holder, expert, slices};
    return true;
}

/* Leaves in `unsent` what is needed of the expert, and none of the first `n_holders` can give. */
static bool fetch_from_workers(struct transfer *transfer, size_t expert, size_t n_holders,
                               struct error *err)
{
    transfer->unsent[expert] = 0;
    for (size_t target = 0; target < transfer->n_targets; target++)
        transfer->unsent[expert] |= row(transfer, transfer->needed, target)[expert];
    for (size_t holder = 0; holder < n_holders; holder++) {
        uint64_t slices = transfer->unsent[expert] &
                          holder_bank(transfer->holders, holder, transfer->bank_id)[expert] &
                          ~row(transfer, transfer->unreadable, holder)[expert];
        /* A target that needs what it holds has it damaged. */
        if (holder < transfer->n_targets)
            slices &= ~row(transfer, transfer->needed, holder)[expert];
        transfer->unsent[expert] &= ~slices;
        while (slices) {
            uint64_t some = slices & transfer->suspect[expert]
                                ? (uint64_t)1 << slices_pop(&slices)
                                : records_take(transfer->bank, &slices);
            if (!ask_for_slices(transfer, holder, expert, some, err))
                return false;
        }
    }
    return true;
}

/* Each round with a failure makes more slices suspect or unreadable, so the rounds end. */
static bool fetch_all_from_workers(struct transfer *transfer, size_t n_holders, struct error *err)
{
    memset(transfer->suspect, 0, row_bytes(transfer));
    memset(transfer->unreadable, 0, transfer->holders->count * row_bytes(transfer));
    do {
        transfer->a_get_failed = false;
        for (size_t expert = 0; expert < transfer->bank->n_experts; expert++)
            if (!fetch_from_workers(transfer, expert, n_holders, err))
                return false;
        if (!await_window(transfer, 0, err))
            return false;
    } while (transfer->a_get_failed);
    return true;
}

static bool fill_needs(struct transfer *transfer, struct error *err)
{
    /* A download is slower than the workers' network, and a model is downloaded once. A repair
     * prefers the other copies, which it has just checked, but has not checked the leavers. */
    const struct model *model = transfer->request.model;
    size_t n_givers = transfer->holders->count;
    if (model && transfer->request.repair)
        n_givers = transfer->n_targets;
    else if (model && model->source->is_folder)
        n_givers = 0;
    if (!fetch_all_from_workers(transfer, n_givers, err))
        return false;
    bool any_left = !bytes_are_zero(transfer->unsent, row_bytes(transfer));
    if (any_left && !model)
        return error_set(err, ERROR_NOT_FOUND,
                         "slices of bank %zu are damaged, and only the checkpoint has them; run "
                         "`shimmer spread CHECKPOINT --name %s --repair`",
                         transfer->bank_id, transfer->holders->manifest->name);
    return (!any_left || expert_reader_run(&transfer->reader, transfer->bank_id, transfer->unsent,
                                           deliver_from_source, transfer, err)) &&
           await_window(transfer, 0, err);
}

static bool take_needs(struct transfer *transfer, size_t target, const struct message *message)
{
    if (message->payload_size != row_bytes(transfer))
        return false;
    uint64_t *needed =
        memcpy(row(transfer, transfer->needed, target), message->payload, row_bytes(transfer));
    for (size_t expert = 0; expert < transfer->bank->n_experts; expert++) {
        uint64_t goal = row(transfer, transfer->goal, target)[expert];
        uint64_t held = holder_bank(transfer->holders, target, transfer->bank_id)[expert];
        needed[expert] &= goal;
        /* What an interrupted run left is already done, and what is damaged is more to do. */
        transfer->progress.total_bytes += slice_records_bytes(transfer->bank, needed[expert]);
        transfer->progress.total_bytes -= slice_records_bytes(transfer->bank, goal & ~held);
    }
    return true;
}

static bool begin_rewrites(struct transfer *transfer, struct error *err)
{
    bool awaited[MAX_TARGET_COPIES] = {false};
    memset(transfer->needed, 0, transfer->n_targets * row_bytes(transfer));
    for (size_t target = 0; target < transfer->n_targets; target++) {
        Wire__BankRef ref = holder_ref(transfer->holders, target, transfer->bank_id);
        Wire__Request request = REQUEST_WITH(BEGIN, begin, &ref);
        awaited[target] = transfer->rewriting[target];
        if (awaited[target] &&
            !links_ask(transfer->links, transfer->holders->items[target].worker, &request,
                       row(transfer, transfer->goal, target), row_bytes(transfer), err))
            return false;
    }
    while (links_are_awaited(transfer->links)) {
        size_t worker;
        struct message *message =
            links_await(transfer->links, WIRE__REPLY__BODY_DONE, &worker, err);
        if (!message)
            return false;
        bool ok = take_needs(transfer, holders_next(transfer->holders, worker, awaited), message);
        message_free(message);
        if (!ok)
            return links_refuse_reply(transfer->links, worker, err);
    }
    return true;
}

/* Makes each target hold its `goal`. Those already marked as rewriting do so even if they do. */
static bool reach_goal(struct transfer *transfer, struct error *err)
{
    struct holders *holders = transfer->holders;
    for (size_t target = 0; target < transfer->n_targets; target++)
        transfer->rewriting[target] |=
            memcmp(holder_bank(holders, target, transfer->bank_id),
                   row(transfer, transfer->goal, target), row_bytes(transfer)) != 0;
    if (!begin_rewrites(transfer, err) || !fill_needs(transfer, err))
        return false;
    for (size_t target = 0; target < transfer->n_targets; target++) {
        Wire__BankRef ref = holder_ref(holders, target, transfer->bank_id);
        Wire__Request request = REQUEST_WITH(COMMIT, commit, &ref);
        if (transfer->rewriting[target] && !ask(transfer, target, &request, NULL, 0, err))
            return false;
        transfer->rewriting[target] = false;
        memcpy(holder_bank(holders, target, transfer->bank_id),
               row(transfer, transfer->goal, target), row_bytes(transfer));
    }
    return await_window(transfer, 0, err);
}

static void mark_damaged(void *context, size_t target, const Wire__Verified *verified)
{
    struct transfer *transfer = context;
    transfer->rewriting[target] = verified->damaged > 0;
}

static const uint64_t *wanted_of(const struct transfer *transfer, size_t target, size_t bank_id)
{
    const size_t *first_expert = transfer->holders->first_expert;
    return transfer->request.wanted + target * first_expert[transfer->holders->manifest->n_banks] +
           first_expert[bank_id];
}

/* Sets the goal to what is wanted, together with what is held if that is to be kept. */
static void set_goal(struct transfer *transfer, bool keep)
{
    for (size_t target = 0; target < transfer->n_targets; target++) {
        const uint64_t *held = holder_bank(transfer->holders, target, transfer->bank_id);
        const uint64_t *wanted = wanted_of(transfer, target, transfer->bank_id);
        for (size_t expert = 0; expert < transfer->bank->n_experts; expert++)
            row(transfer, transfer->goal, target)[expert] =
                wanted[expert] | (keep ? held[expert] : 0);
    }
}

static bool move_bank(struct transfer *transfer, size_t bank_id, struct error *err)
{
    transfer->bank_id = bank_id;
    transfer->bank = &transfer->holders->manifest->banks[bank_id];
    if (transfer->request.repair && !holders_verify(transfer->holders, transfer->n_targets, bank_id,
                                                    mark_damaged, transfer, err))
        return false;
    set_goal(transfer, true);
    if (!reach_goal(transfer, err))
        return false;
    set_goal(transfer, false);
    return reach_goal(transfer, err);
}

static bool move_banks(struct transfer *transfer, struct error *err)
{
    const struct manifest *manifest = transfer->holders->manifest;
    uint64_t total_bytes = 0;
    for (size_t id = transfer->request.first_bank; id < manifest->n_banks; id++)
        for (size_t target = 0; target < transfer->n_targets; target++)
            for (size_t expert = 0; expert < manifest->banks[id].n_experts; expert++)
                total_bytes += slice_records_bytes(
                    &manifest->banks[id], wanted_of(transfer, target, id)[expert] &
                                              ~holder_bank(transfer->holders, target, id)[expert]);
    progress_start(&transfer->progress, "experts", total_bytes, 0);
    bool ok = true;
    for (size_t id = transfer->request.first_bank; ok && id < manifest->n_banks; id++)
        ok = move_bank(transfer, id, err);
    if (transfer->progress.total_bytes > 0)
        progress_finish(&transfer->progress);
    return ok;
}

/* An earlier move may have begun banks that this one had no reason to write. */
static bool sweep(struct transfer *transfer, struct error *err)
{
    const struct manifest *manifest = transfer->holders->manifest;
    for (size_t copy = 0; copy < manifest->n_copies; copy++) {
        Wire__ModelRef model = holders_model_ref(transfer->holders, copy);
        Wire__Request request = REQUEST_WITH(SWEEP, sweep, &model);
        for (size_t worker = 0; worker < manifest->n_staying; worker++)
            if (!links_ask(transfer->links, worker, &request, NULL, 0, err))
                return false;
    }
    return links_await_all(transfer->links, WIRE__REPLY__BODY_DONE, err);
}

bool transfer_run(const struct transfer_request *request, uint64_t *moved_bytes, struct error *err)
{
    const struct manifest *manifest = request->holders->manifest;
    struct transfer transfer = {
        .request = *request,
        .holders = request->holders,
        .links = request->holders->links,
        .n_targets = request->n_targets,
        .reader = {request->model},
    };
    size_t n_experts = 0;
    for (size_t id = 0; id < manifest->n_banks; id++)
        n_experts = max_size(n_experts, manifest->banks[id].n_experts);
    uint64_t **tables[] = {&transfer.goal, &transfer.needed, &transfer.unsent, &transfer.suspect,
                           &transfer.unreadable};
    for (size_t i = 0; i < COUNT_OF(tables); i++)
        *tables[i] =
            arena_alloc(&transfer.arena, transfer.holders->count, n_experts * sizeof(uint64_t));
    bool ok = transfer.arena.failed ? error_no_memory(err, "the placement")
                                    : move_banks(&transfer, err) && sweep(&transfer, err);
    *moved_bytes += transfer.moved_bytes;
    expert_reader_free(&transfer.reader);
    buffer_free(&transfer.payload);
    arena_free(&transfer.arena);
    return ok;
}
