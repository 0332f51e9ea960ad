/* A shelf is one model's experts as this worker has them. A piece is what one drive holds of one
 * expert: the unit of reading and of caching. The server's thread owns both. */
#pragma once

#include "engine/base/arena.h"
#include "engine/base/drive_file.h"
#include "engine/base/file.h"
#include "engine/blocks/bank.h"
#include "proto/socket.h"
#include "worker/cache.h"

#define PIECE_MAX_SPANS (EXPERT_MATRIX_COUNT * PLANE_COUNT)

struct piece {
    struct cache_entry entry; /* first, so that an entry leads back to its piece */
    struct shelf *shelf;
    uint64_t slices; /* 0 if the drive has none of this expert */
    uint16_t bank, expert, drive;
    uint8_t *data;     /* entry.bytes of it, while the piece is cached or in use */
    struct load *load; /* while it is being read, or is in use without being cached */
};

/* A stretch of a file, and where in a piece's data it goes. All but `needed` are aligned. */
struct span {
    const struct drive_file *file;
    uint64_t offset;
    size_t at, size, needed;
};

/* The reads that get one row of a table, and where its planes then start in the data. */
struct row_place {
    size_t n_spans;
    struct span spans[PLANE_COUNT];
    size_t starts[PLANE_COUNT];
};

struct shelf_kind {
    /* Returns the number of spans. */
    size_t (*locate)(const struct piece *piece, struct span spans[PIECE_MAX_SPANS]);
    /* Optional: checks data that was just read. */
    bool (*check)(const struct piece *piece, struct pool *pool, struct error *err);
    /* Sets the matrices of runs that cover `slices` of the data, and returns their number. */
    size_t (*view)(const struct piece *piece, uint64_t slices,
                   struct expert_run runs[BANK_MAX_SLICES]);
    /* The same for a row, counted in a table's stripe. */
    void (*locate_row)(const struct piece *piece, size_t row, struct row_place *place);
    bool (*check_row)(const struct piece *piece, size_t row, const uint8_t *data,
                      struct error *err);
};

struct shelf {
    const struct shelf_kind *kind;
    void *layout; /* the kind's own, in the arena */
    const char *name;
    uint64_t handle, fingerprint;

    size_t n_banks, n_drives, n_pieces;
    size_t n_unasked_banks; /* the last ones, which are listed only on request */
    struct bank *banks;
    size_t *first_piece;  /* of each bank */
    struct piece *pieces; /* by bank, then expert, then drive */
    size_t n_files;
    struct drive_file *files;

    struct path hot_path; /* where its hot set is kept; empty until a coordinator opens it */
    struct arena arena;
    struct shelf *next;
};

/* For a kind to fill: its pieces are empty and its files closed. */
struct shelf *shelf_new(const char *name, const struct bank *banks, size_t n_banks, size_t n_drives,
                        size_t n_files, struct error *err);
void shelf_close(struct shelf *shelf);

/* The expert's pieces, one for each drive. */
struct piece *shelf_pieces(const struct shelf *shelf, size_t bank, size_t expert);
uint64_t shelf_slices(const struct shelf *shelf, size_t bank, size_t expert);
bool shelf_is_direct(const struct shelf *shelf);

/* Whole experts, read from an untouched checkpoint folder. */
struct shelf *shelf_open_in_place(const char *folder, struct error *err);
