#include "engine/models/trunk_stream.h"

#include "engine/base/memory.h"

#include <pthread.h>
#include <stdlib.h>

/* A drive is at its best with this many large reads in flight. */
#define N_READERS 4
#define TRIAL_S 0.5

struct piece {
    const uint8_t *mapped;
    struct extent extent;
    size_t size;
    struct piece *next;
    struct slot *slot; /* or NULL */
};

enum slot_state {
    SLOT_IDLE,
    SLOT_READING,
    SLOT_FULL,
};

struct slot {
    enum slot_state state;
    struct piece *piece;
    uint8_t *room;
    const uint8_t *bytes; /* in `room`, when full */
    uint64_t turn;        /* the last in which its piece was foreseen */
    size_t distance;      /* from the current piece, in that turn */
};

struct trunk_stream {
    struct weight_feed feed;
    const struct trunk_files *files;
    struct buffer piece_table;
    struct piece *pieces, **by_address, *current;
    size_t n_pieces, n_slots, slot_bytes, n_readers;
    uint8_t *window;
    pthread_t readers[N_READERS];

    pthread_mutex_t mutex; /* guards all below, and each piece's slot */
    pthread_cond_t wanted, filled;
    uint64_t turn;
    bool stopping, failed;
    struct error error;
    struct slot slots[];
};

static struct slot *most_urgent(struct trunk_stream *stream)
{
    struct slot *best = NULL;
    for (struct slot *slot = stream->slots; slot < stream->slots + stream->n_slots; slot++)
        if (slot->piece && slot->state == SLOT_IDLE && slot->turn == stream->turn &&
            (!best || slot->distance < best->distance))
            best = slot;
    return best;
}

static void *read_slots(void *context)
{
    struct trunk_stream *stream = context;
    pthread_mutex_lock(&stream->mutex);
    while (!stream->stopping) {
        struct slot *slot = most_urgent(stream);
        if (!slot) {
            pthread_cond_wait(&stream->wanted, &stream->mutex);
            continue;
        }
        slot->state = SLOT_READING;
        pthread_mutex_unlock(&stream->mutex);
        struct error err;
        const struct piece *piece = slot->piece;
        const uint8_t *bytes =
            trunk_files_read(stream->files, piece->extent, piece->size, slot->room, &err);
        slot->bytes = bytes ? bytes : memset(slot->room, 0, piece->size);
        pthread_mutex_lock(&stream->mutex);
        if (!bytes && !stream->failed) {
            stream->failed = true;
            stream->error = err;
        }
        slot->state = SLOT_FULL;
        pthread_cond_signal(&stream->filled);
    }
    pthread_mutex_unlock(&stream->mutex);
    return NULL;
}

/* Gives the piece the slot that was foreseen longest ago. There may be none while reads that turned
 * out to be needless are still under way. */
static void assign_slot(struct trunk_stream *stream, struct piece *piece)
{
    struct slot *oldest = NULL;
    for (struct slot *slot = stream->slots; slot < stream->slots + stream->n_slots; slot++)
        if (slot->state != SLOT_READING && slot->turn != stream->turn &&
            (!oldest || slot->turn < oldest->turn))
            oldest = slot;
    if (!oldest)
        return;
    if (oldest->piece)
        oldest->piece->slot = NULL;
    *oldest = (struct slot){.piece = piece, .room = oldest->room};
    piece->slot = oldest;
}

/* Marks the slots of the pieces that come next, and with `assign` finds one for those without. */
static void foresee(struct trunk_stream *stream, bool assign)
{
    struct piece *piece = stream->current;
    for (size_t distance = 0; distance < stream->n_slots; distance++, piece = piece->next) {
        if (!piece->slot && assign)
            assign_slot(stream, piece);
        if (piece->slot && piece->slot->turn != stream->turn) {
            piece->slot->turn = stream->turn;
            piece->slot->distance = distance;
        }
    }
}

static void advance_to(struct trunk_stream *stream, struct piece *piece)
{
    if (stream->current)
        stream->current->next = piece;
    stream->current = piece;
    pthread_mutex_lock(&stream->mutex);
    stream->turn++;
    foresee(stream, false);
    for (;;) {
        foresee(stream, true);
        pthread_cond_broadcast(&stream->wanted);
        if (piece->slot && piece->slot->state == SLOT_FULL)
            break;
        pthread_cond_wait(&stream->filled, &stream->mutex);
    }
    pthread_mutex_unlock(&stream->mutex);
}

static int compare_address(const void *key, const void *element)
{
    const struct piece *piece = *(struct piece *const *)element;
    uintptr_t address = (uintptr_t)key, start = (uintptr_t)piece->mapped;
    return (address >= start + piece->size) - (address < start);
}

static int compare_pieces(const void *a, const void *b)
{
    return compare_address((*(struct piece *const *)a)->mapped, b);
}

static struct piece *find_piece(const struct trunk_stream *stream, const struct matrix *matrix)
{
    struct piece **found = bsearch(matrix->planes[PLANE_CODES], stream->by_address,
                                   stream->n_pieces, sizeof *found, compare_address);
    return found ? *found : NULL;
}

static bool has(const struct weight_feed *feed, const struct matrix *matrix)
{
    return find_piece((const struct trunk_stream *)feed, matrix) != NULL;
}

static struct matrix fetch(struct weight_feed *feed, const struct matrix *matrix, size_t row)
{
    struct trunk_stream *stream = (struct trunk_stream *)feed;
    struct matrix rest = matrix_window(matrix, row, matrix->rows - row, 0, matrix->cols);
    struct piece *piece = find_piece(stream, &rest);
    if (!piece)
        return rest;
    /* The matrix may be a window of the one that was added, starting at any row and column. */
    size_t start = (size_t)(rest.planes[PLANE_CODES] - piece->mapped);
    size_t n_rows = divide_up(piece->size - start, rest.strides[PLANE_CODES]);
    if (piece != stream->current)
        advance_to(stream, piece);
    rest.rows = min_size(rest.rows, n_rows);
    rest.planes[PLANE_CODES] = piece->slot->bytes + start;
    return rest;
}

struct trunk_stream *trunk_stream_new(const struct trunk_files *files,
                                      const struct trunk_layout *layout, struct error *err)
{
    size_t n_slots = layout->n_slots, slot_bytes = layout->slot_bytes;
    size_t size = n_slots * slot_bytes + layout->gather_bytes;
    struct trunk_stream *stream = calloc(1, sizeof *stream + n_slots * sizeof *stream->slots);
    if (stream)
        *stream = (struct trunk_stream){
            .feed = {has, fetch},
            .files = files,
            .n_slots = n_slots,
            .slot_bytes = slot_bytes,
            .window = pages_new(size),
            .mutex = PTHREAD_MUTEX_INITIALIZER,
            .wanted = PTHREAD_COND_INITIALIZER,
            .filled = PTHREAD_COND_INITIALIZER,
        };
    if (!stream || !stream->window) {
        error_no_memory(err, "streaming the trunk");
        free(stream);
        return NULL;
    }
    pages_prefer_huge(stream->window, size);
    /* Touched now, so that timing the drive does not time page faults. */
    memset(stream->window, 0, n_slots * slot_bytes);
    stream->feed.room = stream->window + n_slots * slot_bytes;
    stream->feed.room_bytes = layout->gather_bytes;
    for (size_t i = 0; i < n_slots; i++)
        stream->slots[i].room = stream->window + i * slot_bytes;
    return stream;
}

void trunk_stream_free(struct trunk_stream *stream)
{
    if (!stream)
        return;
    pthread_mutex_lock(&stream->mutex);
    stream->stopping = true;
    pthread_cond_broadcast(&stream->wanted);
    pthread_mutex_unlock(&stream->mutex);
    for (size_t i = 0; i < stream->n_readers; i++)
        pthread_join(stream->readers[i], NULL);
    pages_free(stream->window, stream->n_slots * stream->slot_bytes + stream->feed.room_bytes);
    buffer_free(&stream->piece_table);
    free(stream->by_address);
    free(stream);
}

void trunk_stream_add(struct trunk_stream *stream, const struct matrix *matrix,
                      struct extent extent)
{
    size_t size = trunk_plane_bytes(matrix, PLANE_CODES);
    size_t step = trunk_part_rows(matrix, stream->slot_bytes - DRIVE_ALIGNMENT) *
                  matrix->strides[PLANE_CODES];
    for (size_t start = 0; start < size; start += step) {
        const struct piece piece = {.mapped = matrix->planes[PLANE_CODES] + start,
                                    .extent = {extent.offset + start, extent.file},
                                    .size = min_size(step, size - start)};
        buffer_append(&stream->piece_table, &piece, sizeof piece);
    }
}

static double time_drive(struct trunk_stream *stream)
{
    double started_s = clock_now_s(), bytes = 0;
    for (size_t i = 0; i < stream->n_pieces && clock_now_s() - started_s < TRIAL_S; i++) {
        advance_to(stream, &stream->pieces[i]);
        bytes += (double)stream->pieces[i].size;
    }
    double bytes_per_s = bytes / (clock_now_s() - started_s);
    stream->current = NULL;
    return bytes_per_s;
}

bool trunk_stream_start(struct trunk_stream *stream, double *bytes_per_s, struct error *err)
{
    size_t count = stream->n_pieces = stream->piece_table.size / sizeof *stream->pieces;
    stream->pieces = (struct piece *)stream->piece_table.data;
    stream->by_address = calloc(count + 1, sizeof(struct piece *));
    if (!stream->by_address || stream->piece_table.failed)
        return error_no_memory(err, "streaming the trunk");
    for (size_t i = 0; i < count; i++) {
        stream->by_address[i] = &stream->pieces[i];
        stream->pieces[i].next = &stream->pieces[(i + 1) % count];
    }
    qsort(stream->by_address, count, sizeof(struct piece *), compare_pieces);
    for (; stream->n_readers < N_READERS; stream->n_readers++) {
        int code = pthread_create(&stream->readers[stream->n_readers], NULL, read_slots, stream);
        if (code != 0)
            return error_errno(err, code, "cannot start a thread to read the trunk");
    }
    *bytes_per_s = time_drive(stream);
    return trunk_stream_check(stream, err);
}

struct weight_feed *trunk_stream_feed(struct trunk_stream *stream)
{
    return &stream->feed;
}

bool trunk_stream_check(struct trunk_stream *stream, struct error *err)
{
    pthread_mutex_lock(&stream->mutex);
    bool failed = stream->failed;
    if (failed)
        *err = stream->error;
    pthread_mutex_unlock(&stream->mutex);
    return !failed;
}
