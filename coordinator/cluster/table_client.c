#include "coordinator/cluster/table_client.h"

#include "engine/base/hash.h"

#include <stdlib.h>

/* For each table. Text repeats its commonest n-grams, and little else. */
#define CACHE_BYTES (16 * MIB)
#define PRESENT UINT16_MAX

struct table_state {
    const struct bank *table;
    size_t row_bytes, n_cached;
    uint64_t *cached_rows; /* each row has one possible place, which holds its number plus 1 */
    uint8_t *cached_data;

    /* The request under way. */
    bool pending;
    size_t count, n_awaited;
    uint64_t request_ids[MAX_SOURCES];
    struct buffer rows, owners, data; /* for each row: its number, a source or PRESENT, its bytes */
};

struct table_client {
    struct table_reader reader;
    struct members *members;
    size_t n_changes; /* of the atlas, when the requests under way were made */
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

static uint16_t *owners_of(const struct table_state *state)
{
    return (uint16_t *)state->owners.data;
}

static uint64_t row_at(const struct table_state *state, size_t index)
{
    return ((const uint64_t *)state->rows.data)[index];
}

static size_t bank_of(const struct table_client *client, const struct table_state *state)
{
    return client->step->model->n_banks + (size_t)(state - client->tables);
}

static bool give_up(struct table_client *client)
{
    links_abandon(client->links);
    for (size_t i = 0; i < MODEL_MAX_TABLES; i++)
        client->tables[i].pending = false;
    return false;
}

/* A worker that cannot be asked is dropped, which collect_rows will notice. */
static bool ask_source(struct table_client *client, struct table_state *state, size_t source,
                       struct error *err)
{
    state->request_ids[source] = 0;
    buffer_truncate(&client->payload, 0);
    for (size_t i = 0; i < state->count; i++)
        if (owners_of(state)[i] == source)
            buffer_append(&client->payload, &(uint64_t){row_at(state, i)}, sizeof(uint64_t));
    if (client->payload.size == 0 || client->payload.failed)
        return buffer_check(&client->payload, "a table's rows", err);
    Wire__Lookup lookup = WIRE__LOOKUP__INIT;
    lookup.handle = client->members->handles[source];
    lookup.bank = (uint32_t)bank_of(client, state);
    Wire__Request request = REQUEST_WITH(LOOKUP, lookup, &lookup);
    size_t worker = source % client->links->count;
    state->n_awaited++;
    links_follow(client->links, client->members->links, worker);
    if (client->members->atlas.up[worker] &&
        links_ask(client->links, worker, &request, client->payload.data, client->payload.size, err))
        state->request_ids[source] = request.id;
    else
        members_drop(client->members, worker, err);
    return true;
}

/* Asks for the rows that are not present yet. */
static bool ask_sources(struct table_client *client, struct table_state *state, struct error *err)
{
    const struct atlas *atlas = &client->members->atlas;
    size_t stripe_rows = state->table->width, slice_rows = bank_slice_width(state->table);
    for (size_t i = 0; i < state->count; i++) {
        if (owners_of(state)[i] == PRESENT)
            continue;
        size_t source = atlas_owner(atlas, bank_of(client, state), row_at(state, i) / stripe_rows,
                                    row_at(state, i) % stripe_rows / slice_rows);
        if (source == NO_SOURCE)
            return members_refuse(client->members, err) || give_up(client);
        owners_of(state)[i] = (uint16_t)source;
    }
    state->n_awaited = 0;
    for (size_t source = 0; source < atlas->n_sources; source++)
        if (!ask_source(client, state, source, err))
            return give_up(client);
    state->pending = true;
    return true;
}

/* Forgets the requests under way, and makes them again of the workers that now serve their rows. */
static bool ask_again(struct table_client *client, struct error *err)
{
    links_abandon(client->links);
    client->n_changes = client->members->atlas.n_changes;
    for (size_t i = 0; i < MODEL_MAX_TABLES; i++)
        if (client->tables[i].pending && !ask_sources(client, &client->tables[i], err))
            return false;
    return true;
}

static bool request_rows(struct table_reader *reader, int table, const uint64_t *rows, size_t count,
                         struct error *err)
{
    struct table_client *client = (struct table_client *)reader;
    struct table_state *state = &client->tables[table];
    /* A failed step may have left a request. */
    bool is_stale = state->pending || client->n_changes != client->members->atlas.n_changes;
    state->pending = false;
    if (is_stale && !ask_again(client, err))
        return false;
    buffer_truncate(&state->rows, 0);
    buffer_truncate(&state->owners, 0);
    buffer_truncate(&state->data, 0);
    buffer_append(&state->rows, rows, count * sizeof *rows);
    uint16_t *owners = buffer_extend(&state->owners, count * sizeof *owners);
    uint8_t *data = buffer_extend(&state->data, count * state->row_bytes);
    if (!owners || !data || state->rows.failed)
        return error_no_memory(err, "a table's rows");
    for (size_t i = 0; i < count; i++) {
        if (rows[i] >= state->table->table_rows)
            return error_set(err, ERROR_INVALID, "row %zu is outside its table", (size_t)rows[i]);
        size_t place = cache_place(state, rows[i]);
        owners[i] = state->cached_rows[place] == rows[i] + 1 ? PRESENT : 0;
        if (owners[i] == PRESENT)
            memcpy(data + i * state->row_bytes, state->cached_data + place * state->row_bytes,
                   state->row_bytes);
    }
    state->count = count;
    return ask_sources(client, state, err);
}

/* A reply may be about any table that has a request under way. */
static struct table_state *find_request(struct table_client *client, size_t worker, uint64_t id,
                                        size_t *source)
{
    for (struct table_state *state = client->tables; state < client->tables + MODEL_MAX_TABLES;
         state++)
        for (*source = worker; id && state->pending && *source < client->members->atlas.n_sources;
             *source += client->links->count)
            if (state->request_ids[*source] == id)
                return state;
    return NULL;
}

static bool take_rows(struct table_client *client, size_t worker, const struct message *message)
{
    size_t source, n_rows = 0;
    struct table_state *state = find_request(client, worker, reply_of(message)->id, &source);
    for (size_t i = 0; state && i < state->count; i++)
        n_rows += owners_of(state)[i] == source;
    if (!state || message->payload_size != n_rows * state->row_bytes)
        return false;
    state->request_ids[source] = 0;
    state->n_awaited--;
    size_t at = 0, size = state->row_bytes;
    for (size_t i = 0; i < state->count; i++) {
        if (owners_of(state)[i] != source)
            continue;
        size_t place = cache_place(state, row_at(state, i));
        state->cached_rows[place] = row_at(state, i) + 1;
        memcpy(state->cached_data + place * size, message->payload + at, size);
        memcpy(state->data.data + i * size, message->payload + at, size);
        owners_of(state)[i] = PRESENT;
        at += size;
    }
    return true;
}

static bool collect_rows(struct table_reader *reader, int table, float *out, struct error *err)
{
    struct table_client *client = (struct table_client *)reader;
    struct table_state *state = &client->tables[table];
    while (state->n_awaited > 0) {
        if (client->n_changes != client->members->atlas.n_changes) {
            if (!ask_again(client, err))
                return false;
            continue;
        }
        size_t worker;
        struct message *message = links_await(client->links, WIRE__REPLY__BODY_DONE, &worker, err);
        bool ok = message && (take_rows(client, worker, message) ||
                              links_refuse_reply(client->links, worker, err));
        message_free(message);
        if (!ok)
            members_drop(client->members, worker, err);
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
    client->links = links_open_twin(links, err);
    if (client->links)
        client->links->expendable = client->members->atlas.expendable;
    return client->links != NULL;
}

struct table_reader *table_client_open(struct members *members, const struct step *step,
                                       struct error *err)
{
    struct table_client *client = calloc(1, sizeof *client);
    if (!client) {
        error_no_memory(err, "the tables' cache");
        return NULL;
    }
    client->reader = (struct table_reader){request_rows, collect_rows};
    client->members = members;
    client->step = step;
    if (!connect_client(client, members->links, err)) {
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
