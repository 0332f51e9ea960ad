#include "worker/store/shelf_stored.h"

#include "engine/base/log.h"
#include "engine/formats/slice.h"
#include "worker/store/bank_file.h"

#include <stdatomic.h>
#include <stdlib.h>

_Static_assert(SLICE_RECORD_ALIGNMENT % DRIVE_ALIGNMENT == 0, "a record can be read directly");

/* The shelf's layout is a bank_file for each of its files, by bank and then drive. */
static size_t file_index(const struct piece *piece)
{
    return piece->bank * piece->shelf->n_drives + piece->drive;
}

static const struct bank_file *file_of(const struct piece *piece)
{
    return (const struct bank_file *)piece->shelf->layout + file_index(piece);
}

static size_t record_start(const struct piece *piece, size_t slice)
{
    return slice_records_bytes(file_of(piece)->bank, piece->slices & (((uint64_t)1 << slice) - 1));
}

static const uint8_t *record_of(const struct piece *piece, size_t slice)
{
    return piece->data + record_start(piece, slice);
}

static size_t locate(const struct piece *piece, struct span spans[PIECE_MAX_SPANS])
{
    spans[0] = (struct span){
        .file = &piece->shelf->files[file_index(piece)],
        .offset = file_of(piece)->offsets[piece->expert],
        .size = piece->entry.bytes,
        .needed = piece->entry.bytes,
    };
    return 1;
}

struct checking {
    const struct piece *piece;
    uint8_t slices[BANK_MAX_SLICES];
    atomic_bool failed;
    struct error *err;
};

static void check_slice(void *context, size_t index, size_t thread)
{
    (void)thread;
    struct checking *checking = context;
    const struct piece *piece = checking->piece;
    size_t slice = checking->slices[index];
    struct error err;
    if (!bank_file_check(file_of(piece), piece->expert, slice, record_of(piece, slice), &err) &&
        !atomic_exchange(&checking->failed, true))
        *checking->err = err;
}

static bool check(const struct piece *piece, struct pool *pool, struct error *err)
{
    struct checking checking = {.piece = piece, .err = err};
    size_t count = 0;
    for (uint64_t slices = piece->slices; slices;)
        checking.slices[count++] = (uint8_t)slices_pop(&slices);
    pool_run(pool, count, check_slice, &checking);
    return !checking.failed;
}

static size_t view(const struct piece *piece, uint64_t slices,
                   struct expert_run runs[BANK_MAX_SLICES])
{
    size_t count = 0;
    while (slices) {
        size_t slice = slices_pop(&slices);
        slice_view(file_of(piece)->bank, slice, record_of(piece, slice), runs[count++].matrices);
    }
    return count;
}

static void locate_row(const struct piece *piece, size_t row, struct row_place *place)
{
    const struct bank *table = file_of(piece)->bank;
    size_t slice_rows = bank_slice_width(table), block_rows = table_block_rows(table);
    size_t size = table_block_bytes(table), start = row % block_rows * table_row_bytes(table);
    uint64_t offset = file_of(piece)->offsets[piece->expert] +
                      record_start(piece, row / slice_rows) + row % slice_rows / block_rows * size;
    *place = (struct row_place){
        .n_spans = 1,
        .spans = {{&piece->shelf->files[file_index(piece)], offset, 0, size, size}},
        .starts = {start, start + bank_plane_bytes(table, EXPERT_GATE, PLANE_CODES, 1)},
    };
}

static bool record_is_hole(const struct piece *piece, size_t slice)
{
    const struct bank_file *file = file_of(piece);
    uint64_t hash = file->hole_hashes[slice + 1 == bank_slice_count(file->bank)];
    return bank_file_checksum(file, piece->expert, slice) ==
           slice_checksum(hash, piece->bank, piece->expert, slice);
}

static bool check_row(const struct piece *piece, size_t row, const uint8_t *data, struct error *err)
{
    const struct bank *table = file_of(piece)->bank;
    uint64_t first = (uint64_t)piece->expert * table->width + row - row % table_block_rows(table);
    bool sound = record_is_hole(piece, row / bank_slice_width(table))
                     ? bytes_are_zero(data, table_block_bytes(table))
                     : table_block_is_sound(table, first, data);
    return sound ||
           error_set(err, ERROR_IO,
                     "%s is damaged: the block of row %zu fails its checksum; `shimmer verify "
                     "--repair` writes it again",
                     file_of(piece)->path.text, (size_t)first);
}

static const struct shelf_kind stored = {locate, check, view, locate_row, check_row};

static bool hash_holes(struct bank_file *file, struct error *err)
{
    size_t full = slice_record_bytes(file->bank, 0);
    size_t last = slice_record_bytes(file->bank, bank_slice_count(file->bank) - 1);
    uint8_t *zeros = calloc(1, full);
    if (!zeros)
        return error_no_memory(err, "a table's index");
    file->hole_hashes[0] = slice_record_hash(zeros, full);
    file->hole_hashes[1] = slice_record_hash(zeros, last);
    free(zeros);
    return true;
}

static bool stock_bank(struct shelf *shelf, const struct stored_model *model, size_t bank,
                       size_t drive, struct error *err)
{
    size_t index = bank * shelf->n_drives + drive;
    struct bank_file *file = (struct bank_file *)shelf->layout + index;
    if (!bank_file_open(file, model, bank, false, &shelf->arena, err)) {
        if (err->kind == ERROR_INVALID)
            log_warning("%s; `shimmer spread` writes it again", err->message);
        return err->kind == ERROR_INVALID || err->kind == ERROR_NOT_FOUND;
    }
    bank_file_close(file);
    for (size_t expert = 0; expert < file->bank->n_experts; expert++) {
        struct piece *piece = shelf_pieces(shelf, bank, expert) + drive;
        piece->slices = file->slices[expert];
        piece->entry.bytes = file->offsets[expert + 1] - file->offsets[expert];
    }
    return (!file->bank->table_rows || hash_holes(file, err)) &&
           drive_file_open(&shelf->files[index], file->path.text, err);
}

static bool stock(struct shelf *shelf, const struct store *store, struct stored_model *model,
                  struct error *err)
{
    shelf->kind = &stored;
    shelf->handle = model->spread_id;
    shelf->fingerprint = model->fingerprint;
    shelf->n_unasked_banks = model->n_added_banks;
    shelf->layout = arena_alloc(&shelf->arena, shelf->n_files, sizeof(struct bank_file));
    if (!shelf->layout)
        return error_no_memory(err, "the list of experts");
    model->banks = shelf->banks;
    bool ok = path_format(&shelf->hot_path, err, "%s/hot", model->folder.text);
    for (size_t drive = 0; ok && drive < store->n_drives; drive++) {
        ok = store_model_folder(store, drive, model->spread_id, &model->folder, err);
        for (size_t bank = 0; ok && bank < shelf->n_banks; bank++)
            ok = stock_bank(shelf, model, bank, drive, err);
    }
    return ok;
}

struct shelf *shelf_open_stored(const struct store *store, uint64_t spread_id, struct error *err)
{
    struct arena arena = {0};
    struct stored_model model;
    struct shelf *shelf = NULL;
    if (store_find_model(store, spread_id, &arena, &model, err))
        shelf = shelf_new(model.name, model.banks, model.n_banks, store->n_drives,
                          model.n_banks * store->n_drives, err);
    if (shelf && !stock(shelf, store, &model, err)) {
        shelf_close(shelf);
        shelf = NULL;
    }
    arena_free(&arena);
    return shelf;
}
