#include "engine/models/trunk.h"

#include "engine/base/log.h"
#include "engine/base/memory.h"
#include "engine/base/units.h"
#include "engine/models/layout.h"
#include "engine/models/trunk_blocks.h"
#include "engine/models/trunk_quantised.h"
#include "engine/models/trunk_stream.h"

#include <stdatomic.h>
#include <stdlib.h>

#define MAX_LOADING_THREADS 8
/* Less is loaded before a progress bar could be read. */
#define SLOW_LOAD_BYTES (2 * GIB)

struct trunk {
    const struct model *model;
    struct compute *compute;
    struct trunk_files *files;
    struct trunk_stream *stream; /* NULL if all is pinned */
    struct trunk_layout layout;
    uint8_t *memory;            /* of the pinned planes */
    struct trunk_place *places; /* by entry */
    bool *pinned;               /* by entry */
    uint8_t *drafter_memory;
    size_t drafter_bytes;
    struct arena arena;
};

static bool find_places(struct trunk *trunk, enum trunk_precision precision, struct error *err)
{
    for (size_t i = 0; i < trunk->model->n_entries; i++) {
        const struct trunk_entry *entry = &trunk->model->entries[i];
        struct trunk_place *place = &trunk->places[i];
        place->shape = trunk_entry_shape(trunk->model, entry, precision);
        place->quantised = place->shape.type != entry->shape.type;
        for (int plane = 0; plane < PLANE_COUNT && entry->tensors[plane]; plane++) {
            const struct tensor *tensor = entry->tensors[plane];
            place->planes[plane] = (struct extent){tensor->offset, tensor->file};
            if (entry->role != TRUNK_VECTOR && !trunk_files_open(trunk->files, tensor->file, err))
                return false;
        }
    }
    return true;
}

static bool is_pinned(const struct trunk *trunk, size_t entry, int plane)
{
    return trunk->model->entries[entry].role == TRUNK_MATRIX &&
           (trunk->pinned[entry] || plane == PLANE_SCALES);
}

struct loading {
    struct trunk *trunk;
    atomic_uint_fast64_t checksum;
};

static bool load_block(void *context, const struct trunk_block *block, uint8_t *scratch,
                       struct error *err)
{
    struct loading *loading = context;
    const struct trunk *trunk = loading->trunk;
    const struct trunk_place *place = &trunk->places[block->entry];
    struct extent extent = place->planes[block->plane];
    extent.offset += block->start;
    const uint8_t *bytes = trunk_files_read(trunk->files, extent, block->size, scratch, err);
    if (!bytes)
        return false;
    if (place->quantised)
        loading->checksum += quantised_block_hash(extent.offset, bytes, block->size);
    if (is_pinned(trunk, block->entry, block->plane))
        memcpy((uint8_t *)place->shape.planes[block->plane] + block->start, bytes, block->size);
    return true;
}

/* Reads the pinned planes, and for their checksum all the quantised ones. */
static bool load_pinned(struct trunk *trunk, uint64_t *checksum, struct error *err)
{
    struct loading loading = {trunk};
    struct trunk_work work = {.max_threads = MAX_LOADING_THREADS,
                              .task = load_block,
                              .context = &loading,
                              .label =
                                  trunk->layout.pinned_bytes > SLOW_LOAD_BYTES ? "loading" : NULL};
    uint8_t *next = trunk->memory;
    for (size_t i = 0; i < trunk->model->n_entries; i++) {
        struct trunk_place *place = &trunk->places[i];
        for (int plane = 0; plane < PLANE_COUNT; plane++) {
            size_t size = trunk_plane_bytes(&place->shape, plane);
            if (size > 0 && is_pinned(trunk, i, plane)) {
                place->shape.planes[plane] = next;
                next += round_up(size, TRUNK_ALIGNMENT);
            }
            if (is_pinned(trunk, i, plane) || place->quantised)
                trunk_blocks_add(&work.blocks, i, &place->shape, plane);
        }
    }
    const struct trunk_block *blocks = (const struct trunk_block *)work.blocks.data;
    for (size_t i = 0; i < work.blocks.size / sizeof *blocks; i++)
        work.scratch_bytes = max_size(work.scratch_bytes, drive_room(blocks[i].size));
    bool ok = trunk_work_run(&work, compute_pool(trunk->compute), err);
    *checksum = loading.checksum;
    return ok;
}

static bool load_matrices(struct trunk *trunk, const struct trunk_request *request,
                          struct error *err)
{
    uint64_t checksum;
    if (trunk_quantised_bytes(trunk->model, request->precision) == 0) {
        if (request->precision != TRUNK_STORED)
            log_info("--trunk %s changes nothing: it would make none of this model's matrices "
                     "smaller",
                     trunk_precision_name(request->precision));
        return load_pinned(trunk, &checksum, err);
    }
    struct quantised_file file = {.model = trunk->model,
                                  .compute = trunk->compute,
                                  .files = trunk->files,
                                  .places = trunk->places,
                                  .precision = request->precision,
                                  .fingerprint = request->fingerprint,
                                  .budget_bytes = request->budget_bytes,
                                  .folder = request->folder};
    if (!quantised_open(&file, err))
        return false;
    bool ok = load_pinned(trunk, &checksum, err);
    if (ok && checksum != file.checksum) {
        pages_discard(trunk->memory, trunk->layout.pinned_bytes);
        ok = quantised_repair(&file, err) && load_pinned(trunk, &checksum, err);
    }
    if (ok && checksum != file.checksum)
        ok = error_set(err, ERROR_IO, "%s does not read back as it was written; check its drive",
                       file.path.text);
    quantised_close(&file);
    return ok;
}

static bool load_vector(struct trunk *trunk, const struct trunk_entry *entry, struct error *err)
{
    const struct tensor *tensor = entry->tensors[PLANE_CODES];
    float *values = arena_alloc(&trunk->arena, entry->shape.cols, sizeof *values);
    uint8_t *stored = malloc(tensor->size);
    bool ok = values && stored
                  ? checkpoint_read(trunk->model->checkpoint, tensor, 0, stored, tensor->size, err)
                  : error_no_memory(err, tensor->name);
    if (ok) {
        struct matrix row = matrix_view(entry->shape.type, 1, entry->shape.cols, stored, NULL);
        if (entry->integers)
            layout_widen_integers(tensor, stored, entry->shape.cols, values);
        else
            compute_decode_row(trunk->compute, &row, 0, values);
        for (size_t i = 0; entry->added != 0 && i < entry->shape.cols; i++)
            values[i] += entry->added;
        *entry->vector = values;
    }
    free(stored);
    return ok;
}

/* Maps the planes that are not pinned, and gives the family its matrix. */
static bool hand_over(struct trunk *trunk, size_t id, struct error *err)
{
    const struct trunk_entry *entry = &trunk->model->entries[id];
    struct trunk_place *place = &trunk->places[id];
    for (int plane = 0; plane < PLANE_COUNT; plane++) {
        size_t size = trunk_plane_bytes(&place->shape, plane);
        if (size == 0 || is_pinned(trunk, id, plane))
            continue;
        place->shape.planes[plane] = trunk_files_map(trunk->files, place->planes[plane], size,
                                                     entry->role != TRUNK_MATRIX, err);
        if (!place->shape.planes[plane])
            return false;
    }
    if (entry->role == TRUNK_MATRIX && !trunk->pinned[id])
        trunk_stream_add(trunk->stream, &place->shape, place->planes[PLANE_CODES]);
    *entry->matrix = place->shape;
    return true;
}

static bool load_extra_plane(struct trunk *trunk, const struct trunk_entry *entry, int plane,
                             uint8_t **room, struct error *err)
{
    const struct tensor *tensor = entry->tensors[plane];
    size_t size = trunk_plane_bytes(&entry->shape, plane);
    if (size == 0)
        return true;
    if (*room) {
        uint8_t *bytes = *room;
        entry->matrix->planes[plane] = bytes;
        *room += round_up(size, TRUNK_ALIGNMENT);
        return checkpoint_read(trunk->model->checkpoint, tensor, 0, bytes, size, err);
    }
    if (!trunk_files_open(trunk->files, tensor->file, err))
        return false;
    entry->matrix->planes[plane] = trunk_files_map(
        trunk->files, (struct extent){tensor->offset, tensor->file}, size, false, err);
    return entry->matrix->planes[plane] != NULL;
}

/* Into `room`, or mapped if that is NULL. */
static bool load_extra(struct trunk *trunk, enum extra_kind kind, uint8_t *room, struct error *err)
{
    const struct extra *extra = &trunk->model->extras[kind];
    const struct trunk_entry *entries = trunk->model->entries + extra->first;
    for (const struct trunk_entry *entry = entries; entry < entries + extra->n_entries; entry++) {
        if (entry->role == TRUNK_VECTOR && !load_vector(trunk, entry, err))
            return false;
        for (int plane = 0; entry->role != TRUNK_VECTOR && plane < PLANE_COUNT; plane++)
            if (!load_extra_plane(trunk, entry, plane, &room, err))
                return false;
    }
    return true;
}

/* The drafter runs for every token. The vision tower runs seldom, and for much longer than it takes
 * to read. Their files are opened last, since those of the trunk stamp its quantised copy. */
static bool load_extras(struct trunk *trunk, struct error *err)
{
    const struct model *model = trunk->model;
    trunk->drafter_bytes = model_extra_bytes(model, EXTRA_DRAFTER) +
                           model->extras[EXTRA_DRAFTER].n_entries * PLANE_COUNT * TRUNK_ALIGNMENT;
    trunk->drafter_memory = pages_new(trunk->drafter_bytes);
    if (!trunk->drafter_memory)
        return error_no_memory(err, "the drafter");
    pages_prefer_huge(trunk->drafter_memory, trunk->drafter_bytes);
    return load_extra(trunk, EXTRA_DRAFTER, trunk->drafter_memory, err) &&
           load_extra(trunk, EXTRA_VISION, NULL, err);
}

static bool start_stream(struct trunk *trunk, enum trunk_precision precision, struct error *err)
{
    double bytes_per_s;
    if (!trunk_stream_start(trunk->stream, &bytes_per_s, err))
        return false;
    compute_set_feed(trunk->compute, trunk_stream_feed(trunk->stream));
    const struct trunk_layout *layout = &trunk->layout;
    struct buffer advice = {0};
    trunk_write_advice(trunk->model, precision, layout, &advice);
    log_warning(
        "only %s of the trunk's %s fits in memory. The other %s is read from disk for every "
        "token, which takes %s at the measured %s/s. %s",
        size_text(layout->pinned_bytes).text,
        size_text(trunk_matrix_bytes(trunk->model, precision)).text,
        size_text(layout->streamed_bytes).text,
        duration_text((double)layout->streamed_bytes / bytes_per_s).text,
        size_text((uint64_t)bytes_per_s).text, buffer_text(&advice));
    buffer_free(&advice);
    return true;
}

static bool load(struct trunk *trunk, const struct trunk_request *request, struct error *err)
{
    const struct model *model = trunk->model;
    const struct trunk_layout *layout = &trunk->layout;
    trunk->places = arena_alloc(&trunk->arena, model->n_entries, sizeof *trunk->places);
    trunk->pinned = arena_alloc(&trunk->arena, model->n_entries, sizeof *trunk->pinned);
    if (trunk->arena.failed)
        return error_no_memory(err, "the trunk");
    trunk->layout = trunk_lay_out(model, request->precision, request->budget_bytes, trunk->pinned);
    trunk->memory = pages_new(layout->pinned_bytes);
    if (!trunk->memory)
        return error_no_memory(err, "the trunk");
    pages_prefer_huge(trunk->memory, layout->pinned_bytes);
    trunk->files = trunk_files_new(model->source, err);
    if (!trunk->files || !find_places(trunk, request->precision, err) ||
        !load_matrices(trunk, request, err))
        return false;
    if (layout->streamed_bytes > 0) {
        trunk->stream = trunk_stream_new(trunk->files, layout, err);
        if (!trunk->stream)
            return false;
    }
    for (size_t i = 0; i < model->n_entries; i++)
        if (!(model->entries[i].role == TRUNK_VECTOR ? load_vector(trunk, &model->entries[i], err)
                                                     : hand_over(trunk, i, err)))
            return false;
    return load_extras(trunk, err) &&
           (!trunk->stream || start_stream(trunk, request->precision, err));
}

struct trunk *trunk_load(const struct model *model, struct compute *compute,
                         const struct trunk_request *request, struct error *err)
{
    struct trunk *trunk = calloc(1, sizeof *trunk);
    if (!trunk) {
        error_no_memory(err, "the trunk");
        return NULL;
    }
    *trunk = (struct trunk){.model = model, .compute = compute};
    if (!load(trunk, request, err)) {
        trunk_free(trunk);
        return NULL;
    }
    return trunk;
}

void trunk_free(struct trunk *trunk)
{
    if (!trunk)
        return;
    compute_set_feed(trunk->compute, NULL);
    trunk_stream_free(trunk->stream);
    trunk_files_free(trunk->files);
    pages_free(trunk->memory, trunk->layout.pinned_bytes);
    pages_free(trunk->drafter_memory, trunk->drafter_bytes);
    arena_free(&trunk->arena);
    free(trunk);
}

bool trunk_check(const struct trunk *trunk, struct error *err)
{
    return trunk_files_check(trunk->files, err) &&
           (!trunk->stream || trunk_stream_check(trunk->stream, err));
}

bool trunk_is_streamed(const struct trunk *trunk)
{
    return trunk->stream != NULL;
}
