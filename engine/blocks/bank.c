#include "engine/blocks/bank.h"

#include "engine/base/hash.h"

#include <math.h>

#define BASE_SLICE_WIDTH 128

#define TABLE_STRIPE_SLICES 8
#define TABLE_SLICE_BYTES MIB
#define DRIVE_BLOCK_BYTES 4096

size_t table_row_bytes(const struct bank *table)
{
    return matrix_bytes(table->types[EXPERT_GATE], 1, table->hidden);
}

size_t table_block_bytes(const struct bank *table)
{
    return round_up(table_row_bytes(table) + sizeof(uint64_t), DRIVE_BLOCK_BYTES);
}

size_t table_block_rows(const struct bank *table)
{
    return (table_block_bytes(table) - sizeof(uint64_t)) / table_row_bytes(table);
}

/* Whole blocks, and few enough of them that a small table still has slices to deal. */
static size_t table_slice_rows(const struct bank *table)
{
    size_t n_blocks = table->table_rows / table_block_rows(table) / BANK_MAX_SLICES;
    return table_block_rows(table) *
           max_size(min_size(n_blocks, TABLE_SLICE_BYTES / table_block_bytes(table)), 1);
}

struct bank table_bank(enum weight_type type, uint64_t n_rows, uint32_t cols)
{
    struct bank table = {.hidden = cols, .types = {type, type, type}, .table_rows = n_rows};
    size_t slice_rows = table_slice_rows(&table);
    size_t n_slices =
        max_size(divide_up(divide_up(n_rows, slice_rows), BANK_MAX_EXPERTS), TABLE_STRIPE_SLICES);
    table.width = (uint32_t)min_size(n_rows, min_size(n_slices, BANK_MAX_SLICES) * slice_rows);
    table.n_experts = (uint32_t)min_size(divide_up(n_rows, table.width), UINT32_MAX);
    return table;
}

size_t bank_stored_channels(const struct bank *bank, size_t expert)
{
    return bank->table_rows ? min_size(bank->width, bank->table_rows - expert * bank->width)
                            : bank->width;
}

size_t banks_of_experts(const struct bank *banks, size_t count)
{
    size_t first = 0;
    while (first < count && !banks[first].table_rows)
        first++;
    return first;
}

static bool check_table(const struct bank *table, struct error *err)
{
    const struct weight_format *format = weight_format(table->types[EXPERT_GATE]);
    bool by_row = format->planes[PLANE_SCALES].block_bytes == 0 ||
                  format->planes[PLANE_SCALES].block_rows == 1;
    if (!by_row || table->hidden < 1 || table->width < 1 ||
        table_row_bytes(table) > TABLE_MAX_ROW_BYTES || table->n_experts > BANK_MAX_EXPERTS ||
        table->table_rows > UINT32_MAX ||
        table->n_experts != divide_up(table->table_rows, table->width))
        return error_set(err, ERROR_UNSUPPORTED,
                         "a table of %zu x %u in %s cannot be read by row: the limits are 16 KiB "
                         "for a row with scales of its own, and 1 TB in all",
                         (size_t)table->table_rows, table->hidden, format->name);
    return true;
}

bool bank_check(const struct bank *bank, struct error *err)
{
    for (int which = 0; which < EXPERT_MATRIX_COUNT; which++)
        if ((unsigned)bank->types[which] >= WEIGHT_TYPE_COUNT)
            return error_set(err, ERROR_UNSUPPORTED,
                             "weight type %u is unknown to this version; upgrade it",
                             (unsigned)bank->types[which]);
    const struct activation *activation = &bank->activation;
    if ((unsigned)activation->kind >= ACTIVATION_KIND_COUNT || isnan(activation->gate_limit) ||
        isnan(activation->up_limit))
        return error_set(err, ERROR_UNSUPPORTED,
                         "activation %u is unknown to this version; upgrade it",
                         (unsigned)activation->kind);
    if (bank->table_rows && !check_table(bank, err))
        return false;
    if (bank->n_experts < 1 || bank->n_experts > BANK_MAX_EXPERTS || bank->hidden < 1 ||
        bank->hidden > BANK_MAX_HIDDEN || bank->width < 1 ||
        bank_slice_count(bank) > BANK_MAX_SLICES)
        return error_set(err, ERROR_UNSUPPORTED,
                         "a layer of %u experts of %u x %u is outside the limits of %d experts of "
                         "%zu x %d",
                         bank->n_experts, bank->width, bank->hidden, BANK_MAX_EXPERTS,
                         BANK_MAX_SLICES * bank_slice_width(bank), BANK_MAX_HIDDEN);
    if (bank_expert_bytes(bank) > BANK_MAX_EXPERT_BYTES)
        return error_set(err, ERROR_UNSUPPORTED, "an expert of %u x %u is above the limit of 1 GiB",
                         bank->width, bank->hidden);
    return true;
}

uint64_t bank_hash(uint64_t seed, const struct bank *bank)
{
    const uint32_t numbers[] = {bank->n_experts,      bank->hidden,   bank->width,
                                bank->types[0],       bank->types[1], bank->types[2],
                                bank->activation.kind};
    const float limits[] = {bank->activation.gate_limit, bank->activation.up_limit};
    return hash_bytes(hash_bytes(seed + bank->table_rows, numbers, sizeof numbers), limits,
                      sizeof limits);
}

size_t bank_slice_width(const struct bank *bank)
{
    if (bank->table_rows)
        return table_slice_rows(bank);
    /* Blocks are powers of two, so the largest is a multiple of the others. */
    size_t block = 1;
    for (int which = 0; which < EXPERT_MATRIX_COUNT; which++) {
        for (int plane = 0; plane < PLANE_COUNT; plane++) {
            const struct plane_format *format = &weight_format(bank->types[which])->planes[plane];
            block = max_size(block, which == EXPERT_DOWN ? format->block_cols : format->block_rows);
        }
    }
    return round_up(BASE_SLICE_WIDTH, block);
}

size_t bank_slice_count(const struct bank *bank)
{
    return divide_up(bank->width, bank_slice_width(bank));
}

size_t bank_slice_channels(const struct bank *bank, size_t slice)
{
    size_t width = bank_slice_width(bank);
    return min_size(width, bank->width - slice * width);
}

uint64_t bank_all_slices(const struct bank *bank)
{
    size_t count = bank_slice_count(bank);
    return count >= 64 ? UINT64_MAX : ((uint64_t)1 << count) - 1;
}

struct matrix bank_matrix(const struct bank *bank, int which, size_t channels)
{
    if (which == EXPERT_DOWN)
        return matrix_view(bank->types[which], bank->hidden, channels, NULL, NULL);
    return matrix_view(bank->types[which], channels, bank->hidden, NULL, NULL);
}

size_t bank_plane_bytes(const struct bank *bank, int which, int plane, size_t channels)
{
    if (bank->table_rows && which != EXPERT_GATE)
        return 0;
    struct matrix shape = bank_matrix(bank, which, channels);
    return plane_rows(shape.type, plane, shape.rows) *
           plane_row_bytes(shape.type, plane, shape.cols);
}

size_t bank_expert_bytes(const struct bank *bank)
{
    size_t bytes = 0;
    for (int which = 0; which < EXPERT_MATRIX_COUNT; which++)
        for (int plane = 0; plane < PLANE_COUNT; plane++)
            bytes += bank_plane_bytes(bank, which, plane, bank->width);
    return bytes;
}

struct matrix bank_window(const struct bank *bank, int which, const struct matrix *whole,
                          size_t first, size_t count)
{
    size_t width = bank_slice_width(bank);
    size_t start = first * width, channels = min_size(count * width, bank->width - start);
    if (which == EXPERT_DOWN)
        return matrix_window(whole, 0, whole->rows, start, channels);
    return matrix_window(whole, start, channels, 0, whole->cols);
}
