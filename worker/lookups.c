#include "worker/lookups.h"

#include "engine/base/memory.h"
#include "worker/reader.h"

#include <poll.h>
#include <stdlib.h>

#define N_SLOTS (READER_MAX_IN_FLIGHT / PLANE_COUNT)
/* A row's planes, each widened to whole blocks. */
#define SLOT_BYTES (TABLE_MAX_ROW_BYTES + 2 * PLANE_COUNT * DRIVE_ALIGNMENT)
/* Reads from memory end at once, and the server has pings to answer. */
#define TURN_S 0.02

/* One row on its way. */
struct slot {
    struct read reads[PLANE_COUNT];
    size_t n_in_flight, index;
    const struct piece *piece;
    size_t row; /* in the piece's stripe */
    struct row_place place;
};

struct lookups {
    struct catalog *catalog;
    struct reader *reader;
    struct errand_list queue;
    uint64_t n_rows_read;
    bool turn_ran_out;

    /* Of the first in the queue. */
    const struct shelf *shelf; /* NULL until it has begun */
    size_t bank, n_rows, n_started, n_busy_slots;
    struct slot slots[N_SLOTS];
    uint8_t *memory;
};

struct lookups *lookups_new(struct catalog *catalog, struct error *err)
{
    struct lookups *lookups = calloc(1, sizeof *lookups);
    if (lookups) {
        lookups->catalog = catalog;
        lookups->memory = pages_new(N_SLOTS * SLOT_BYTES);
    }
    if (lookups && lookups->memory)
        lookups->reader = reader_new(err);
    else
        error_no_memory(err, "reading tables");
    if (lookups && lookups->reader)
        return lookups;
    lookups_free(lookups);
    return NULL;
}

void lookups_free(struct lookups *lookups)
{
    if (!lookups)
        return;
    lookups_pause(lookups);
    errands_clear(&lookups->queue);
    reader_free(lookups->reader);
    pages_free(lookups->memory, N_SLOTS * SLOT_BYTES);
    free(lookups);
}

bool lookups_submit(struct lookups *lookups, struct message *message, struct error *err)
{
    return errands_add(&lookups->queue, message, err) != NULL;
}

int lookups_ready_fd(const struct lookups *lookups)
{
    return lookups->reader->ready_fd;
}

static bool begin(struct lookups *lookups, struct errand *errand)
{
    const Wire__Lookup *request = ((const Wire__Request *)errand->message->header)->lookup;
    const struct shelf *shelf = catalog_find(lookups->catalog, request->handle, &errand->err);
    if (!shelf)
        return false;
    size_t n_rows = errand->message->payload_size / sizeof(uint64_t);
    if (request->bank >= shelf->n_banks || !shelf->banks[request->bank].table_rows ||
        errand->message->payload_size % sizeof(uint64_t) != 0 ||
        n_rows * table_row_bytes(&shelf->banks[request->bank]) > MAX_PAYLOAD_BYTES)
        return error_set(&errand->err, ERROR_INVALID, "the request's table is out of range");
    buffer_truncate(&errand->payload, 0);
    if (!buffer_extend(&errand->payload, n_rows * table_row_bytes(&shelf->banks[request->bank])))
        return error_no_memory(&errand->err, "a reply");
    lookups->shelf = shelf;
    lookups->bank = request->bank;
    lookups->n_rows = n_rows;
    lookups->n_started = 0;
    return true;
}

static uint8_t *memory_of(const struct lookups *lookups, const struct slot *slot)
{
    return lookups->memory + (size_t)(slot - lookups->slots) * SLOT_BYTES;
}

static const struct piece *find_piece(const struct lookups *lookups, uint64_t row)
{
    const struct bank *table = &lookups->shelf->banks[lookups->bank];
    size_t slice = row % table->width / bank_slice_width(table);
    for (size_t drive = 0; row < table->table_rows && drive < lookups->shelf->n_drives; drive++) {
        const struct piece *piece =
            shelf_pieces(lookups->shelf, lookups->bank, row / table->width) + drive;
        if (piece->slices >> slice & 1)
            return piece;
    }
    return NULL;
}

static bool start_row(struct lookups *lookups, struct errand *errand, struct slot *slot)
{
    uint64_t row;
    slot->index = lookups->n_started++;
    memcpy(&row, errand->message->payload + slot->index * sizeof row, sizeof row);
    slot->piece = find_piece(lookups, row);
    if (!slot->piece)
        return error_set(&errand->err, ERROR_NOT_FOUND, "it does not have row %zu of a table of %s",
                         (size_t)row, lookups->shelf->name);
    slot->row = row % lookups->shelf->banks[lookups->bank].width;
    lookups->shelf->kind->locate_row(slot->piece, slot->row, &slot->place);
    for (size_t i = 0; i < slot->place.n_spans; i++) {
        const struct span *span = &slot->place.spans[i];
        slot->reads[i] =
            (struct read){span->file->fd, span->offset, memory_of(lookups, slot) + span->at,
                          span->size, span->needed};
        lookups->reader->submit(lookups->reader, &slot->reads[i]);
    }
    slot->n_in_flight = slot->place.n_spans;
    lookups->n_busy_slots++;
    return true;
}

static bool finish_row(struct lookups *lookups, struct errand *errand, const struct slot *slot)
{
    const struct shelf *shelf = lookups->shelf;
    const struct bank *table = &shelf->banks[lookups->bank];
    const uint8_t *data = memory_of(lookups, slot);
    for (size_t i = 0; i < slot->place.n_spans; i++)
        if (!read_check(slot->reads[i].error, slot->place.spans[i].file->path, &errand->err))
            return false;
    if (shelf->kind->check_row &&
        !shelf->kind->check_row(slot->piece, slot->row, data, &errand->err))
        return false;
    char *out = errand->payload.data + slot->index * table_row_bytes(table);
    for (int plane = 0; plane < PLANE_COUNT; plane++)
        out = mempcpy(out, data + slot->place.starts[plane],
                      bank_plane_bytes(table, EXPERT_GATE, plane, 1));
    lookups->n_rows_read++;
    return true;
}

/* Returns a slot whose reads have all ended, or NULL. */
static struct slot *reap(struct lookups *lookups)
{
    for (struct read *read; (read = lookups->reader->reap(lookups->reader));) {
        size_t index = (size_t)((char *)read - (char *)lookups->slots) / sizeof(struct slot);
        if (--lookups->slots[index].n_in_flight == 0) {
            lookups->n_busy_slots--;
            return &lookups->slots[index];
        }
    }
    return NULL;
}

struct errand *lookups_advance(struct lookups *lookups)
{
    struct errand *errand = lookups->queue.first;
    lookups->turn_ran_out = false;
    if (!errand)
        return NULL;
    if (!lookups->shelf)
        errand->ok = begin(lookups, errand);
    for (double deadline = clock_now_s() + TURN_S;;) {
        for (struct slot *slot; (slot = reap(lookups));)
            errand->ok = errand->ok && finish_row(lookups, errand, slot);
        size_t before = lookups->n_started;
        for (size_t i = 0; i < N_SLOTS && errand->ok && lookups->n_started < lookups->n_rows; i++)
            if (lookups->slots[i].n_in_flight == 0)
                errand->ok = start_row(lookups, errand, &lookups->slots[i]);
        if (lookups->n_started == before)
            break;
        lookups->turn_ran_out = clock_now_s() > deadline;
        if (lookups->turn_ran_out)
            return NULL;
    }
    if (lookups->n_busy_slots > 0)
        return NULL;
    lookups->shelf = NULL;
    return errands_take(&lookups->queue);
}

bool lookups_are_ready(const struct lookups *lookups)
{
    return lookups->turn_ran_out;
}

void lookups_pause(struct lookups *lookups)
{
    while (lookups->n_busy_slots > 0)
        if (!reap(lookups))
            poll(&(struct pollfd){lookups->reader->ready_fd, POLLIN}, 1, 10);
    lookups->shelf = NULL;
}

bool lookups_owe(const struct lookups *lookups, const struct peer *peer)
{
    return errands_owe(&lookups->queue, peer);
}

uint64_t lookups_progress(const struct lookups *lookups)
{
    return lookups->n_rows_read;
}
