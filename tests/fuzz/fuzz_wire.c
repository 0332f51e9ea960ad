/* A new worker for each input, with its real loop and threads, served over a pair of sockets. The
 * first byte chooses a worker with an empty store, one with a model in place, or the codec of sums.
 * Each request is then a byte of flags, a byte each for the sizes of its header and its payload,
 * and those two. Every request but a hint must get one reply. */
#include "engine/formats/slice.h"
#include "proto/pair.h"
#include "proto/sums.h"
#include "tests/fuzz/fuzz.h"
#include "worker/server.h"

#include <poll.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#define MAX_REQUESTS 24
/* A worker would rightly take long over more. */
#define MAX_WORK_BYTES (2 * MIB)
#define MAX_WORK_EXPERTS 64

enum {
    FLAG_MEND = 1,  /* give it the payload's size, the handle and the checksums that it needs */
    FLAG_HURRY = 2, /* send the next without waiting for the reply */
};

static struct compute *compute;
static void *idle_socket; /* bound to nothing */

struct rig {
    struct path store_path;
    struct store store;
    struct prefetch prefetch;
    struct catalog catalog;
    struct clerk *clerk;
    struct shelf *in_place;
    int ends[2], stop_fd;
    pthread_t thread;
    size_t n_owed;
};

void fuzz_prepare(void)
{
    struct error err;
    MUST(compute = compute_new(NULL, 1, &err), &err);
    REQUIRE(idle_socket = zmq_socket(zmq_ctx_new(), ZMQ_ROUTER));
}

static void *serve(void *context)
{
    struct rig *rig = context;
    struct error err;
    MUST(server_run(idle_socket, rig->ends[1], rig->stop_fd, &rig->catalog, rig->clerk, compute,
                    &err),
         &err);
    return NULL;
}

static void start(struct rig *rig, bool in_place, size_t cache_bytes)
{
    struct error err;
    rig->prefetch = (struct prefetch){loader_new(cache_bytes, &err), compute_pool(compute)};
    MUST(rig->prefetch.loader && pair_open(rig->ends, &err), &err);
    rig->store_path = scratch_path("home/store");
    struct text_list paths = {.items = {rig->store_path.text}, .count = 1};
    if (in_place)
        MUST(rig->in_place = shelf_open_in_place(fixture_path("granitemoe-fused").text, &err),
             &err);
    else
        MUST(store_open(&rig->store, &paths, -1, &err), &err);
    rig->catalog = (struct catalog){&rig->prefetch, &rig->store, rig->in_place};
    const struct worker_facts facts = {&rig->store, in_place ? "model" : NULL, compute_isa(compute),
                                       1, cache_bytes};
    MUST(rig->clerk = clerk_new(&facts, &err), &err);
    rig->stop_fd = eventfd(0, EFD_CLOEXEC);
    REQUIRE(rig->stop_fd >= 0 && pthread_create(&rig->thread, NULL, serve, rig) == 0);
}

static void stop(struct rig *rig)
{
    struct error err;
    REQUIRE(eventfd_write(rig->stop_fd, 1) == 0 && pthread_join(rig->thread, NULL) == 0);
    clerk_free(rig->clerk);
    catalog_clear(&rig->catalog);
    loader_free(rig->prefetch.loader);
    close(rig->stop_fd);
    close(rig->ends[0]);
    close(rig->ends[1]);
    MUST(folder_remove(scratch_path("home").text, &err), &err);
}

/* A reply that never comes is reported by libFuzzer, as a timeout. */
static void await_replies(struct rig *rig)
{
    while (rig->n_owed > 0) {
        bool closed = false;
        poll(&(struct pollfd){rig->ends[0], POLLIN}, 1, -1);
        struct message *message = pair_receive(rig->ends[0], &wire__reply__descriptor, &closed);
        REQUIRE(!closed);
        if (!message)
            continue;
        const Wire__Reply *reply = (const Wire__Reply *)message->header;
        REQUIRE(reply && reply->body_case != WIRE__REPLY__BODY__NOT_SET);
        if (reply->body_case == WIRE__REPLY__BODY_FAILURE)
            REQUIRE(reply->failure->kind != ERROR_NONE && reply->failure->message[0]);
        message_free(message);
        rig->n_owed--;
    }
}

static bool is_large(const Wire__Bank *wire)
{
    struct bank bank;
    return bank_from_wire(wire, &bank, &(struct error){0}) &&
           (bank.n_experts > MAX_WORK_EXPERTS ||
            bank.n_experts * slice_records_bytes(&bank, bank_all_slices(&bank)) > MAX_WORK_BYTES);
}

static bool is_slow(const Wire__Request *request)
{
    if (request->body_case == WIRE__REQUEST__BODY_PROBE)
        return is_large(request->probe->bank) ||
               (request->probe->seconds > 1e-3f && request->probe->seconds < 60);
    bool slow = false;
    if (request->body_case == WIRE__REQUEST__BODY_CREATE)
        for (size_t i = 0; i < request->create->n_banks; i++)
            slow |= is_large(request->create->banks[i]);
    return slow;
}

static bool find_bank(const struct rig *rig, uint64_t spread_id, size_t id, struct bank *bank)
{
    struct arena arena = {0};
    struct stored_model model = {0};
    if (rig->in_place)
        model =
            (struct stored_model){.n_banks = rig->in_place->n_banks, .banks = rig->in_place->banks};
    else if (!store_find_model(&rig->store, spread_id, &arena, &model, &(struct error){0}))
        model.n_banks = 0;
    if (id < model.n_banks)
        *bank = model.banks[id];
    arena_free(&arena);
    return id < model.n_banks;
}

/* Repeats the payload's bytes until it has this size. */
static void stretch(struct buffer *payload, size_t size)
{
    if (size > MAX_WORK_BYTES)
        return;
    size_t filled = payload->size;
    if (filled == 0)
        buffer_append(payload, "", ++filled);
    REQUIRE(buffer_extend(payload, size));
    for (; filled < size; filled *= 2)
        memcpy(payload->data + filled, payload->data, min_size(filled, size - filled));
    buffer_truncate(payload, size);
}

static void mend_put(const struct rig *rig, Wire__Slices *put, struct buffer *payload)
{
    struct bank bank;
    if (!find_bank(rig, put->bank->spread_id, put->bank->bank, &bank))
        return;
    uint64_t slices = put->slices & bank_all_slices(&bank) & ~put->zeros;
    stretch(payload, slice_records_bytes(&bank, slices));
    const uint8_t *record = (const uint8_t *)payload->data;
    while (slices) {
        size_t slice = slices_pop(&slices), size = slice_record_bytes(&bank, slice);
        size_t index = slices_count(put->slices & (((uint64_t)1 << slice) - 1));
        if (index < put->n_checksums)
            put->checksums[index] = slice_checksum(slice_record_hash(record, size), put->bank->bank,
                                                   put->expert, slice);
        record += size;
    }
}

static void mend_compute(const struct rig *rig, Wire__Compute *request, struct buffer *payload)
{
    struct bank bank;
    if (rig->in_place)
        request->handle = rig->in_place->handle;
    if (!find_bank(rig, request->handle, request->bank, &bank) || bank.table_rows)
        return;
    enum input_form form =
        expert_input_form(bank.types[EXPERT_GATE], bank.types[EXPERT_UP], request->precise);
    stretch(payload, request->row_count * input_bytes(form, bank.hidden));
}

static void mend(const struct rig *rig, Wire__Request *request, struct buffer *payload)
{
    request->version = PROTOCOL_VERSION;
    if (request->body_case == WIRE__REQUEST__BODY_PUT)
        mend_put(rig, request->put, payload);
    else if (request->body_case == WIRE__REQUEST__BODY_COMPUTE)
        mend_compute(rig, request->compute, payload);
    else if (request->body_case == WIRE__REQUEST__BODY_OPEN && rig->in_place)
        request->open->fingerprint = rig->in_place->fingerprint;
    else if (request->body_case == WIRE__REQUEST__BODY_HINT && rig->in_place)
        request->hint->handle = rig->in_place->handle;
}

static void send_request(struct rig *rig, struct input *input)
{
    unsigned flags = take_byte(input), header_size = take_byte(input), size = take_byte(input);
    struct input header = take_bytes(input, header_size), bytes = take_bytes(input, size);
    Wire__Request *request =
        wire__request__unpack(NULL, header.size, (const uint8_t *)header.bytes);
    struct buffer payload = {0};
    if (!request) {
        /* As a packet of pair.c, whose sizes need not be true. */
        buffer_append(&payload, (uint32_t[]){header_size, size}, 2 * sizeof(uint32_t));
        buffer_append(&payload, header.bytes, header.size + bytes.size);
        rig->n_owed += send(rig->ends[0], payload.data, payload.size, 0) > 0;
    } else if (!is_slow(request)) {
        buffer_append(&payload, bytes.bytes, bytes.size);
        if (flags & FLAG_MEND)
            mend(rig, request, &payload);
        rig->n_owed += pair_send(rig->ends[0], &request->base, payload.data, payload.size) &&
                       (request->body_case != WIRE__REQUEST__BODY_HINT ||
                        request->version != PROTOCOL_VERSION);
    }
    wire__request__free_unpacked(request, NULL);
    buffer_free(&payload);
    /* The worker drops replies that its channel has no room for. */
    if (!(flags & FLAG_HURRY) || rig->n_owed > 4)
        await_replies(rig);
}

/* A byte for the width, and rows of packed sums. What is accepted survives packing. */
static void try_sums(struct input *input)
{
    size_t width = 1 + take_byte(input), n_rows = 1 + take_byte(input) % 3;
    const uint32_t rows[] = {0, 1, 2};
    struct pool *pool = compute_pool(compute);
    int64_t *sums = calloc(n_rows * width, sizeof *sums);
    int64_t *again = calloc(n_rows * width, sizeof *again);
    uint8_t *packed = malloc(n_rows * sums_packed_bound(width));
    REQUIRE(sums && again && packed);
    const uint8_t *bytes = (const uint8_t *)input->bytes;
    if (sums_add_rows(pool, bytes, input->size, rows, n_rows, width, sums)) {
        size_t size = sums_pack_rows(pool, sums, n_rows, width, packed);
        REQUIRE(sums_add_rows(pool, packed, size, rows, n_rows, width, again));
    }
    REQUIRE(memcmp(sums, again, n_rows * width * sizeof *sums) == 0);
    /* Two workers' sums together may overflow. */
    sums_add_rows(pool, bytes, input->size, rows, n_rows, width, sums);
    free(packed);
    free(again);
    free(sums);
}

void fuzz_one(struct input *input)
{
    unsigned choice = take_byte(input);
    if (choice % 3 == 2) {
        try_sums(input);
        return;
    }
    struct rig rig = {0};
    start(&rig, choice % 3, choice / 3 * (8 * KIB));
    for (size_t i = 0; i < MAX_REQUESTS && input->size > 0; i++)
        send_request(&rig, input);
    await_replies(&rig);
    stop(&rig);
}
