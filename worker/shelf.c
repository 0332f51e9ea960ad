#include "worker/shelf.h"

#include <stdlib.h>
#include <string.h>

static bool fill(struct shelf *shelf, const char *name, const struct bank *banks, size_t n_files)
{
    for (size_t bank = 0; bank < shelf->n_banks; bank++)
        shelf->n_pieces += banks[bank].n_experts * shelf->n_drives;
    shelf->name = arena_copy_text(&shelf->arena, name);
    shelf->banks = arena_alloc(&shelf->arena, shelf->n_banks, sizeof *banks);
    shelf->first_piece = arena_alloc(&shelf->arena, shelf->n_banks, sizeof(size_t));
    shelf->pieces = arena_alloc(&shelf->arena, shelf->n_pieces, sizeof *shelf->pieces);
    shelf->files = arena_alloc(&shelf->arena, n_files, sizeof *shelf->files);
    if (shelf->arena.failed)
        return false;
    shelf->n_files = n_files;
    size_t count = 0;
    for (size_t bank = 0; bank < shelf->n_banks; bank++) {
        shelf->banks[bank] = banks[bank];
        shelf->first_piece[bank] = count;
        for (size_t i = 0; i < banks[bank].n_experts * shelf->n_drives; i++)
            shelf->pieces[count++] = (struct piece){
                .shelf = shelf,
                .bank = (uint16_t)bank,
                .expert = (uint16_t)(i / shelf->n_drives),
                .drive = (uint16_t)(i % shelf->n_drives),
            };
    }
    return true;
}

struct shelf *shelf_new(const char *name, const struct bank *banks, size_t n_banks, size_t n_drives,
                        size_t n_files, struct error *err)
{
    struct shelf *shelf = calloc(1, sizeof *shelf);
    if (shelf) {
        shelf->n_banks = n_banks;
        shelf->n_drives = n_drives;
    }
    if (!shelf || !fill(shelf, name, banks, n_files)) {
        error_no_memory(err, "the list of experts");
        shelf_close(shelf);
        return NULL;
    }
    return shelf;
}

void shelf_close(struct shelf *shelf)
{
    if (!shelf)
        return;
    for (size_t i = 0; i < shelf->n_files; i++)
        drive_file_close(&shelf->files[i]);
    arena_free(&shelf->arena);
    free(shelf);
}

struct piece *shelf_pieces(const struct shelf *shelf, size_t bank, size_t expert)
{
    return &shelf->pieces[shelf->first_piece[bank] + expert * shelf->n_drives];
}

uint64_t shelf_slices(const struct shelf *shelf, size_t bank, size_t expert)
{
    uint64_t slices = 0;
    for (size_t drive = 0; drive < shelf->n_drives; drive++)
        slices |= shelf_pieces(shelf, bank, expert)[drive].slices;
    return slices;
}

bool shelf_is_direct(const struct shelf *shelf)
{
    for (size_t i = 0; i < shelf->n_files; i++)
        if (shelf->files[i].path && !shelf->files[i].direct)
            return false;
    return true;
}
