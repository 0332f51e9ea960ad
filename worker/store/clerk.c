#include "worker/store/clerk.h"

#include "engine/base/machine.h"
#include "worker/store/desk.h"
#include "worker/store/probe.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define MAX_PROBE_S 8

struct clerk {
    struct worker_facts facts;
    struct desk desk;
    atomic_uint_fast64_t progress;
    int ready_fd;
    pthread_t thread;

    /* One list, oldest first: those that are done, then `current` and those after it. */
    pthread_mutex_t lock;
    pthread_cond_t wake;
    struct errand_list errands;
    struct errand *current;
    bool stopping;
};

/* The body of an errand's reply lives in its arena. */
static void *new_body(struct errand *errand, const ProtobufCMessageDescriptor *type)
{
    void *body = arena_alloc(&errand->arena, 1, type->sizeof_message);
    if (body)
        protobuf_c_message_init(type, body);
    else
        error_no_memory(&errand->err, "a reply");
    return body;
}

static bool on_status(struct clerk *clerk, const Wire__Request *request, struct errand *errand)
{
    (void)request;
    const struct worker_facts *facts = &clerk->facts;
    Wire__Report *report = new_body(errand, &wire__report__descriptor);
    Wire__Drive **drives = arena_alloc(&errand->arena, MAX_DRIVES, sizeof(Wire__Drive *));
    if (!report || !drives)
        return error_no_memory(&errand->err, "a reply");
    report->release = SHIMMER_VERSION;
    report->machine = machine_id();
    report->isa = (char *)facts->isa;
    report->threads = (uint32_t)facts->n_threads;
    report->cache_bytes = facts->cache_bytes;
    report->in_place = (char *)facts->in_place;
    report->has_adds_banks = report->adds_banks = true;
    report->drives = drives;
    for (; report->n_drives < facts->store->n_drives; report->n_drives++) {
        drives[report->n_drives] =
            store_describe_drive(facts->store, report->n_drives, &errand->arena, &errand->err);
        if (!drives[report->n_drives])
            return false;
    }
    errand->reply = (Wire__Reply)REPLY_WITH(REPORT, report, report);
    return true;
}

static bool on_probe(struct clerk *clerk, const Wire__Request *request, struct errand *errand)
{
    const Wire__Probe *probe = request->probe;
    const struct worker_facts *facts = &clerk->facts;
    struct bank bank;
    if (probe->bank->table_rows || !(probe->seconds > 0 && probe->seconds <= MAX_PROBE_S) ||
        (probe->has_drive && probe->drive >= facts->store->n_drives))
        return error_set(&errand->err, ERROR_INVALID, "the probe's time or drive is out of range");
    Wire__Probed *probed = new_body(errand, &wire__probed__descriptor);
    if (!probed || !bank_from_wire(probe->bank, &bank, &errand->err))
        return false;
    errand->reply = (Wire__Reply)REPLY_WITH(PROBED, probed, probed);
    if (probe->has_drive)
        return probe_drive(facts->store->drives[probe->drive].path, probe->seconds, probed,
                           &errand->err);
    return probe_compute(facts->isa, facts->n_threads, &bank, probe->seconds, probed, &errand->err);
}

static bool on_create(struct clerk *clerk, const Wire__Request *request, struct errand *errand)
{
    return store_create_model(clerk->facts.store, request->create, &errand->err);
}

static bool on_inventory(struct clerk *clerk, const Wire__Request *request, struct errand *errand)
{
    return desk_inventory(&clerk->desk, request->inventory, &errand->payload, &errand->err);
}

static bool on_begin(struct clerk *clerk, const Wire__Request *request, struct errand *errand)
{
    return desk_begin(&clerk->desk, request->begin, errand->message, &errand->payload,
                      &errand->err);
}

static bool on_put(struct clerk *clerk, const Wire__Request *request, struct errand *errand)
{
    return desk_put(&clerk->desk, request->put, errand->message, &errand->err);
}

static bool on_commit(struct clerk *clerk, const Wire__Request *request, struct errand *errand)
{
    errand->changed_spread_id = request->commit->spread_id;
    return desk_commit(&clerk->desk, request->commit, &errand->err);
}

static bool on_get(struct clerk *clerk, const Wire__Request *request, struct errand *errand)
{
    Wire__Slices *got = new_body(errand, &wire__slices__descriptor);
    uint64_t *checksums = arena_alloc(&errand->arena, BANK_MAX_SLICES, sizeof *checksums);
    if (!got || !checksums)
        return error_no_memory(&errand->err, "a reply");
    *got = *request->get;
    errand->reply = (Wire__Reply)REPLY_WITH(GOT, got, got);
    return desk_get(&clerk->desk, got, checksums, &errand->payload, &errand->err);
}

static bool on_verify(struct clerk *clerk, const Wire__Request *request, struct errand *errand)
{
    Wire__Verified *verified = new_body(errand, &wire__verified__descriptor);
    struct error damage = {0};
    if (!verified || !desk_verify(&clerk->desk, request->verify, verified, &damage, &errand->err))
        return false;
    if (verified->damaged)
        verified->first_damage = arena_copy_text(&errand->arena, damage.message);
    errand->reply = (Wire__Reply)REPLY_WITH(VERIFIED, verified, verified);
    return true;
}

static bool on_remove(struct clerk *clerk, const Wire__Request *request, struct errand *errand)
{
    desk_clear(&clerk->desk);
    errand->changed_spread_id = request->remove->spread_id;
    return store_remove_model(clerk->facts.store, request->remove->spread_id, &errand->err);
}

static bool on_sweep(struct clerk *clerk, const Wire__Request *request, struct errand *errand)
{
    return desk_sweep(&clerk->desk, request->sweep, &errand->err);
}

static bool (*const handlers[])(struct clerk *, const Wire__Request *, struct errand *) = {
    [WIRE__REQUEST__BODY_STATUS] = on_status, [WIRE__REQUEST__BODY_PROBE] = on_probe,
    [WIRE__REQUEST__BODY_CREATE] = on_create, [WIRE__REQUEST__BODY_INVENTORY] = on_inventory,
    [WIRE__REQUEST__BODY_BEGIN] = on_begin,   [WIRE__REQUEST__BODY_PUT] = on_put,
    [WIRE__REQUEST__BODY_COMMIT] = on_commit, [WIRE__REQUEST__BODY_GET] = on_get,
    [WIRE__REQUEST__BODY_VERIFY] = on_verify, [WIRE__REQUEST__BODY_REMOVE] = on_remove,
    [WIRE__REQUEST__BODY_SWEEP] = on_sweep,
};

bool clerk_handles(const Wire__Request *request)
{
    return (size_t)request->body_case < COUNT_OF(handlers) && handlers[request->body_case];
}

static void *run_errands(void *context)
{
    struct clerk *clerk = context;
    pthread_mutex_lock(&clerk->lock);
    while (!clerk->stopping) {
        struct errand *errand = clerk->current;
        if (!errand) {
            pthread_cond_wait(&clerk->wake, &clerk->lock);
            continue;
        }
        pthread_mutex_unlock(&clerk->lock);
        const Wire__Request *request = (const Wire__Request *)errand->message->header;
        errand->ok = handlers[request->body_case](clerk, request, errand);
        clerk->progress++;
        pthread_mutex_lock(&clerk->lock);
        clerk->current = errand->next;
        eventfd_write(clerk->ready_fd, 1);
    }
    pthread_mutex_unlock(&clerk->lock);
    return NULL;
}

struct clerk *clerk_new(const struct worker_facts *facts, struct error *err)
{
    struct clerk *clerk = calloc(1, sizeof *clerk);
    if (!clerk) {
        error_no_memory(err, "the store's thread");
        return NULL;
    }
    clerk->facts = *facts;
    clerk->desk.store = facts->store;
    clerk->desk.progress = &clerk->progress;
    pthread_mutex_init(&clerk->lock, NULL);
    pthread_cond_init(&clerk->wake, NULL);
    clerk->ready_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    int code =
        clerk->ready_fd < 0 ? errno : pthread_create(&clerk->thread, NULL, run_errands, clerk);
    if (code == 0)
        return clerk;
    error_errno(err, code, "cannot start the store's thread");
    if (clerk->ready_fd >= 0)
        close(clerk->ready_fd);
    free(clerk);
    return NULL;
}

void clerk_free(struct clerk *clerk)
{
    if (!clerk)
        return;
    pthread_mutex_lock(&clerk->lock);
    clerk->stopping = true;
    pthread_cond_signal(&clerk->wake);
    pthread_mutex_unlock(&clerk->lock);
    pthread_join(clerk->thread, NULL);
    errands_clear(&clerk->errands);
    desk_clear(&clerk->desk);
    close(clerk->ready_fd);
    free(clerk);
}

bool clerk_submit(struct clerk *clerk, struct message *message, struct error *err)
{
    const Wire__Request *request = (const Wire__Request *)message->header;
    if (clerk->facts.in_place && request->body_case != WIRE__REQUEST__BODY_STATUS &&
        request->body_case != WIRE__REQUEST__BODY_PROBE)
        return error_set(err, ERROR_UNSUPPORTED, "it serves %s in place; start it with --store DIR",
                         clerk->facts.in_place);
    pthread_mutex_lock(&clerk->lock);
    struct errand *errand = errands_add(&clerk->errands, message, err);
    if (!clerk->current)
        clerk->current = errand;
    pthread_cond_signal(&clerk->wake);
    pthread_mutex_unlock(&clerk->lock);
    return errand != NULL;
}

int clerk_ready_fd(const struct clerk *clerk)
{
    return clerk->ready_fd;
}

struct errand *clerk_collect(struct clerk *clerk)
{
    pthread_mutex_lock(&clerk->lock);
    struct errand *errand =
        clerk->errands.first != clerk->current ? errands_take(&clerk->errands) : NULL;
    eventfd_t count;
    if (!errand)
        eventfd_read(clerk->ready_fd, &count);
    pthread_mutex_unlock(&clerk->lock);
    return errand;
}

/* Only the server's thread changes the list's links, so it may walk them without the lock. */
bool clerk_owes(const struct clerk *clerk, const struct peer *peer)
{
    return errands_owe(&clerk->errands, peer);
}

uint64_t clerk_progress(const struct clerk *clerk)
{
    return clerk->progress;
}
