#include "coordinator/cluster/table_client.h"

#include "engine/base/hash.h"

#include <stdlib.h>

/* For each table. Text repeats its commonest n-grams, and little else. */
#define CACHE_BYTES (16 * MIB)
#define CACHED UINT8_MAX

struct table_state {
    const struct bank *table;
    size_t row_bytes, n_cached;
    uint64_t *cached_rows; /* each row has one possible place, which holds its number plus 1 */
    uint8_t *cached_data;

    /* The request under way. */
    bool pending;
    size_t count, n_awaited;
    uint64_t request_ids[MAX_WORKERS];
    struct buffer rows, owners, data; /* for each row: its number, a worker or CACHED, its bytes */
};

struct table_client {
    struct table_reader reader;
    const struct dispatch *dispatch;
    const struct step *step;
    struct links *links;
    struct table_state tables[MODEL_MAX_TABLES];
    struct buffer payload;
    struct arena arena;
};

static size_t cache_place(const struct table_state *state, uint64_t row)
{
    return hash_bytes(0, &row, sizeof row) % state->n_cached;
}

static bool give_up(struct table_client *client)
{
    links_abandon(client->links);
    for (size_t i = 0; i < MODEL_MAX_TABLES; i++)
        client->tables[i].pending = false;
    return false;
}

static bool ask_worker(struct table_client *client, int table, size_t worker, struct error *err)
{
    struct table_state *state = &client->tables[table];
    buffer_truncate(&client->payload, 0);
    for (size_t i = 0; i < state->count; i++)
        if ((uint8_t)state->owners.data[i] == worker)
            buffer_append(&client->payload, (uint64_t *)state->rows.data + i, sizeof(uint64_t));
    if (client->payload.size == 0 || client->payload.failed)
        return buffer_check(&client->payload, "a table's rows", err);
    Wire__Lookup lookup = WIRE__LOOKUP__INIT;
    lookup.handle = dispatch_handle(client->dispatch, worker);
    lookup.bank = (uint32_t)(client->step->model->n_banks + (size_t)table);
    Wire__Request request = REQUEST_WITH(LOOKUP, lookup, &lookup);
    if (!links_ask(client->links, worker, &request, client->payload.data, client->payload.size,
                   err))
        return false;
    state->request_ids[worker] = request.id;
    state->n_awaited++;
    return true;
}

static bool ask_workers(struct table_client *client, int table, struct error *err)
{
    client->tables[table].n_awaited = 0;
    for (size_t worker = 0; worker < client->links->count; worker++)
        if (!ask_worker(client, table, worker, err))
            return give_up(client);
    client->tables[table].pending = true;
    return true;
}

/* For a request that a failed step left. Links abandon all requests or none, and those of other
 * tables may be this step's, so they are made again. */
static bool drop_request(struct table_client *client, int table, struct error *err)
{
    links_abandon(client->links);
    client->tables[table].pending = false;
    for (int other = 0; other < MODEL_MAX_TABLES; other++)
        if (client->tables[other].pending && !ask_workers(client, other, err))
            return false;
    return true;
}

static bool request_rows(struct table_reader *reader, int table, const uint64_t *rows, size_t count,
                         struct error *err)
{
    struct table_client *client = (struct table_client *)reader;
    struct table_state *state = &client->tables[table];
    if (state->pending && !drop_request(client, table, err))
        return false;
    buffer_truncate(&state->rows, 0);
    buffer_truncate(&state->owners, 0);
    buffer_truncate(&state->data, 0);
    buffer_append(&state->rows, rows, count * sizeof *rows);
    uint8_t *owners = buffer_extend(&state->owners, count);
    uint8_t *data = buffer_extend(&state->data, count * state->row_bytes);
    if (!owners || !data || state->rows.failed)
        return error_no_memory(err, "a table's rows");
    size_t bank = client->step->model->n_banks + (size_t)table;
    size_t stripe_rows = state->table->width, slice_rows = bank_slice_width(state->table);
    for (size_t i = 0; i < count; i++) {
        if (rows[i] >= state->table->table_rows)
            return error_set(err, ERROR_INVALID, "row %zu is outside its table", (size_t)rows[i]);
        size_t place = cache_place(state, rows[i]);
        if (state->cached_rows[place] == rows[i] + 1) {
            owners[i] = CACHED;
            memcpy(data + i * state->row_bytes, state->cached_data + place * state->row_bytes,
                   state->row_bytes);
        } else {
            owners[i] = (uint8_t)dispatch_owner(client->dispatch, bank, rows[i] / stripe_rows,
                                                rows[i] % stripe_rows / slice_rows);
        }
    }
    state->count = count;
    return ask_workers(client, table, err);
}

/* The reply may be about any table that has a request under way. */
static bool take_rows(struct table_client *client, size_t worker, const struct message *message)
{
    struct table_state *state = client->tables, *end = state + MODEL_MAX_TABLES;
    while (state < end && !(state->pending && state->request_ids[worker] == reply_of(message)->id))
        state++;
    if (state == end)
        return false;
    state->request_ids[worker] = 0;
    state->n_awaited--;
    size_t at = 0, size = state->row_bytes;
    for (size_t i = 0; i < state->count; i++) {
        if ((uint8_t)state->owners.data[i] != worker)
            continue;
        if (message->payload_size - at < size)
            return false;
        uint64_t row = ((const uint64_t *)state->rows.data)[i];
        size_t place = cache_place(state, row);
        state->cached_rows[place] = row + 1;
        memcpy(state->cached_data + place * size, message->payload + at, size);
        memcpy(state->data.data + i * size, message->payload + at, size);
        at += size;
    }
    return at == message->payload_size;
}

static bool collect_rows(struct table_reader *reader, int table, float *out, struct error *err)
{
    struct table_client *client = (struct table_client *)reader;
    struct table_state *state = &client->tables[table];
    while (state->n_awaited > 0) {
        size_t worker;
        struct message *message = links_await(client->links, WIRE__REPLY__BODY_DONE, &worker, err);
        bool ok = message && (take_rows(client, worker, message) ||
                              links_refuse_reply(client->links, worker, err));
        message_free(message);
        if (!ok)
            return give_up(client);
    }
    state->pending = false;
    const struct bank *bank = state->table;
    size_t codes_bytes = bank_plane_bytes(bank, EXPERT_GATE, PLANE_CODES, 1);
    for (size_t i = 0; i < state->count; i++) {
        const char *bytes = state->data.data + i * state->row_bytes;
        struct matrix row =
            matrix_view(bank->types[EXPERT_GATE], 1, bank->hidden, bytes, bytes + codes_bytes);
        compute_decode_row(client->step->compute, &row, 0, out + i * bank->hidden);
    }
    return true;
}

static bool connect_client(struct table_client *client, const struct links *links,
                           struct error *err)
{
    const struct model *model = client->step->model;
    for (size_t i = 0; i < model->n_tables; i++) {
        struct table_state *state = &client->tables[i];
        state->table = &model->banks[model->n_banks + i];
        state->row_bytes = table_row_bytes(state->table);
        state->n_cached = min_size(CACHE_BYTES / (state->row_bytes + 8), state->table->table_rows);
        state->cached_rows = arena_alloc(&client->arena, state->n_cached, sizeof(uint64_t));
        state->cached_data = arena_alloc(&client->arena, state->n_cached, state->row_bytes);
    }
    if (client->arena.failed)
        return error_no_memory(err, "the tables' cache");
    struct roster addresses = {.count = links->count};
    for (size_t i = 0; i < links->count; i++)
        memcpy(addresses.names[i], links->items[i].address, WORKER_NAME_SIZE);
    client->links = links_open(&addresses, 0, err);
    return client->links != NULL;
}

struct table_reader *table_client_open(const struct links *links, const struct dispatch *dispatch,
                                       const struct step *step, struct error *err)
{
    struct table_client *client = calloc(1, sizeof *client);
    if (!client) {
        error_no_memory(err, "the tables' cache");
        return NULL;
    }
    client->reader = (struct table_reader){request_rows, collect_rows};
    client->dispatch = dispatch;
    client->step = step;
    if (!connect_client(client, links, err)) {
        table_client_close(&client->reader);
        return NULL;
    }
    return &client->reader;
}

void table_client_close(struct table_reader *reader)
{
    struct table_client *client = (struct table_client *)reader;
    if (!client)
        return;
    links_close(client->links);
    for (size_t i = 0; i < MODEL_MAX_TABLES; i++) {
        buffer_free(&client->tables[i].rows);
        buffer_free(&client->tables[i].owners);
        buffer_free(&client->tables[i].data);
    }
    buffer_free(&client->payload);
    arena_free(&client->arena);
    free(client);
}
