/* Experts served from the checkpoint's own files. Tensors there are not aligned, so each read is
 * widened to whole blocks, and the weights start somewhere inside the first. */
#include "engine/formats/model_path.h"
#include "engine/models/model.h"
#include "worker/shelf.h"

#include <malloc.h>
#include <stdlib.h>
#include <string.h>

struct part {
    struct extent extent;
    size_t size;
    size_t *at;
};

static int compare_parts(const void *a, const void *b)
{
    return extent_compare(&((const struct part *)a)->extent, &((const struct part *)b)->extent);
}

/* Finds the spans of a piece, joining planes that are neighbours in their file, and where in the
 * piece's data each plane starts. */
static size_t lay_out(const struct piece *piece, struct span spans[PIECE_MAX_SPANS],
                      size_t starts[EXPERT_MATRIX_COUNT][PLANE_COUNT])
{
    const struct shelf *shelf = piece->shelf;
    const struct bank *bank = &shelf->banks[piece->bank];
    const struct expert_place *place =
        (struct expert_place *)shelf->layout + (piece - shelf->pieces);
    struct part parts[PIECE_MAX_SPANS];
    size_t n_parts = 0, n_spans = 0;
    for (int which = 0; which < EXPERT_MATRIX_COUNT; which++) {
        for (int plane = 0; plane < PLANE_COUNT; plane++) {
            size_t size = bank_plane_bytes(bank, which, plane, bank->width);
            starts[which][plane] = 0;
            if (size > 0)
                parts[n_parts++] =
                    (struct part){place->planes[which][plane], size, &starts[which][plane]};
        }
    }
    qsort(parts, n_parts, sizeof *parts, compare_parts);
    struct span *span = NULL;
    for (const struct part *part = parts; part < parts + n_parts; part++) {
        const struct drive_file *file = &shelf->files[part->extent.file];
        uint64_t offset = part->extent.offset;
        if (!span || span->file != file || offset > span->offset + span->needed) {
            spans[n_spans] = (struct span){
                .file = file,
                .offset = offset - offset % DRIVE_ALIGNMENT,
                .at = span ? span->at + span->size : 0,
            };
            span = &spans[n_spans++];
        }
        *part->at = span->at + (offset - span->offset);
        span->needed = max_size(span->needed, offset - span->offset + part->size);
        span->size = round_up(span->needed, DRIVE_ALIGNMENT);
    }
    return n_spans;
}

static size_t locate(const struct piece *piece, struct span spans[PIECE_MAX_SPANS])
{
    size_t starts[EXPERT_MATRIX_COUNT][PLANE_COUNT];
    return lay_out(piece, spans, starts);
}

static size_t view(const struct piece *piece, uint64_t slices,
                   struct expert_run runs[BANK_MAX_SLICES])
{
    const struct bank *bank = &piece->shelf->banks[piece->bank];
    struct span spans[PIECE_MAX_SPANS];
    size_t starts[EXPERT_MATRIX_COUNT][PLANE_COUNT], n_runs = 0;
    lay_out(piece, spans, starts);
    for (; slices; n_runs++) {
        size_t first = slices_pop(&slices), count = 1;
        for (; first + count < BANK_MAX_SLICES && (slices >> (first + count) & 1); count++)
            slices_pop(&slices);
        for (int which = 0; which < EXPERT_MATRIX_COUNT; which++) {
            struct matrix whole = bank_matrix(bank, which, bank->width);
            for (int plane = 0; plane < PLANE_COUNT; plane++)
                whole.planes[plane] = piece->data + starts[which][plane];
            runs[n_runs].matrices[which] = bank_window(bank, which, &whole, first, count);
        }
    }
    return n_runs;
}

static void locate_row(const struct piece *piece, size_t row, struct row_place *place)
{
    const struct shelf *shelf = piece->shelf;
    const struct expert_place *stripe =
        (struct expert_place *)shelf->layout + (piece - shelf->pieces);
    *place = (struct row_place){0};
    for (size_t plane = 0, at = 0; plane < PLANE_COUNT; plane++) {
        size_t size = bank_plane_bytes(&shelf->banks[piece->bank], EXPERT_GATE, (int)plane, 1);
        if (size == 0)
            return;
        const struct extent *extent = &stripe->planes[EXPERT_GATE][plane];
        uint64_t offset = extent->offset + row * size, skipped = offset % DRIVE_ALIGNMENT;
        place->spans[place->n_spans++] =
            (struct span){&shelf->files[extent->file], offset - skipped, at,
                          round_up(skipped + size, DRIVE_ALIGNMENT), skipped + size};
        place->starts[plane] = at + skipped;
        at += place->spans[plane].size;
    }
}

static const struct shelf_kind in_place = {
    .locate = locate, .view = view, .locate_row = locate_row};

/* The same for all experts of a bank, wherever they lie, so that they can reuse each other's
 * memory. */
static size_t piece_bytes(const struct bank *bank)
{
    size_t bytes = 0;
    for (int which = 0; which < EXPERT_MATRIX_COUNT; which++) {
        for (int plane = 0; plane < PLANE_COUNT; plane++) {
            size_t size = bank_plane_bytes(bank, which, plane, bank->width);
            bytes += size ? round_up(size, DRIVE_ALIGNMENT) + DRIVE_ALIGNMENT : 0;
        }
    }
    return bytes;
}

static bool open_files(struct shelf *shelf, const struct source *source, const struct piece *piece,
                       struct error *err)
{
    struct span spans[PIECE_MAX_SPANS];
    size_t n_spans = locate(piece, spans);
    for (size_t i = 0; i < n_spans; i++) {
        size_t file = (size_t)(spans[i].file - shelf->files);
        struct path path;
        if (!shelf->files[file].path &&
            !(source_path(source, source->files[file].name, &path, err) &&
              drive_file_open(&shelf->files[file], path.text, err)))
            return false;
    }
    return true;
}

static bool stock(struct shelf *shelf, const struct model *model, struct error *err)
{
    struct expert_place *places = arena_alloc(&shelf->arena, shelf->n_pieces, sizeof *places);
    if (!places)
        return error_no_memory(err, "the list of experts");
    shelf->kind = &in_place;
    shelf->layout = places;
    shelf->n_unasked_banks = model->n_draft_banks;
    for (size_t i = 0; i < shelf->n_pieces; i++) {
        struct piece *piece = &shelf->pieces[i];
        places[i] = model->places[piece->bank][piece->expert];
        piece->slices = bank_all_slices(&shelf->banks[piece->bank]);
        piece->entry.bytes = piece_bytes(&shelf->banks[piece->bank]);
        if (!open_files(shelf, model->source, piece, err))
            return false;
    }
    if (!model_fingerprint(model, &shelf->fingerprint, err))
        return false;
    shelf->handle = shelf->fingerprint;
    return true;
}

struct shelf *shelf_open_in_place(const char *folder, struct error *err)
{
    struct source *source = model_path_open(folder, err);
    struct model *model = source ? model_open(source, &(struct model_request){0}, err) : NULL;
    struct shelf *shelf =
        model ? shelf_new(folder, model->banks, model_bank_count(model), 1, source->n_files, err)
              : NULL;
    if (shelf && !stock(shelf, model, err)) {
        shelf_close(shelf);
        shelf = NULL;
    }
    model_close(model);
    source_close(source);
    malloc_trim(0); /* The headers of the largest models took tens of MB. */
    return shelf;
}
