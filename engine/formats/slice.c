#include "engine/formats/slice.h"

#include "engine/base/hash.h"

#include <string.h>

#define PLANE_ALIGNMENT 64

size_t slice_record_bytes(const struct bank *bank, size_t slice)
{
    size_t bytes = 0, channels = bank_slice_channels(bank, slice);
    if (bank->table_rows)
        return divide_up(channels, table_block_rows(bank)) * table_block_bytes(bank);
    for (int which = 0; which < EXPERT_MATRIX_COUNT; which++)
        for (int plane = 0; plane < PLANE_COUNT; plane++)
            bytes += round_up(bank_plane_bytes(bank, which, plane, channels), PLANE_ALIGNMENT);
    return round_up(bytes, SLICE_RECORD_ALIGNMENT);
}

size_t slice_records_bytes(const struct bank *bank, uint64_t slices)
{
    size_t last = bank_slice_count(bank) - 1, has_last = slices >> last & 1;
    return (slices_count(slices) - has_last) * slice_record_bytes(bank, 0) +
           has_last * slice_record_bytes(bank, last);
}

static uint64_t block_checksum(const struct bank *table, uint64_t first_row, const uint8_t *block)
{
    return hash_bytes(first_row, block, table_block_bytes(table) - sizeof(uint64_t));
}

bool table_block_is_sound(const struct bank *table, uint64_t first_row, const uint8_t *block)
{
    uint64_t checksum = block_checksum(table, first_row, block);
    return memcmp(block + table_block_bytes(table) - sizeof checksum, &checksum, sizeof checksum) ==
           0;
}

static void cut_table(const struct bank *table, const struct matrix *stripe, size_t stripe_id,
                      size_t slice, uint8_t *record)
{
    size_t first = slice * bank_slice_width(table), block_rows = table_block_rows(table);
    size_t end = min_size(first + bank_slice_width(table), bank_stored_channels(table, stripe_id));
    memset(record, 0, slice_record_bytes(table, slice));
    for (size_t row = first; row < end; row++) {
        uint8_t *out = record + (row - first) / block_rows * table_block_bytes(table) +
                       (row - first) % block_rows * table_row_bytes(table);
        for (int plane = 0; plane < PLANE_COUNT && stripe->strides[plane]; plane++)
            out = mempcpy(out, stripe->planes[plane] + row * stripe->strides[plane],
                          stripe->strides[plane]);
    }
    if (bytes_are_zero(record, slice_record_bytes(table, slice)))
        return;
    for (uint8_t *block = record; first < end; first += block_rows) {
        uint64_t checksum = block_checksum(table, stripe_id * table->width + first, block);
        block += table_block_bytes(table);
        memcpy(block - sizeof checksum, &checksum, sizeof checksum);
    }
}

void slice_cut(const struct bank *bank, const struct matrix whole[EXPERT_MATRIX_COUNT],
               size_t expert, size_t slice, uint8_t *record)
{
    if (bank->table_rows) {
        cut_table(bank, &whole[EXPERT_GATE], expert, slice, record);
        return;
    }
    uint8_t *out = record;
    for (int which = 0; which < EXPERT_MATRIX_COUNT; which++) {
        struct matrix part = bank_window(bank, which, &whole[which], slice, 1);
        for (int plane = 0; plane < PLANE_COUNT; plane++) {
            size_t n_rows = plane_rows(part.type, plane, part.rows);
            size_t row_bytes = plane_row_bytes(part.type, plane, part.cols);
            for (size_t row = 0; row < n_rows; row++)
                out = mempcpy(out, part.planes[plane] + row * part.strides[plane], row_bytes);
            while ((size_t)(out - record) % PLANE_ALIGNMENT)
                *out++ = 0;
        }
    }
    memset(out, 0, slice_record_bytes(bank, slice) - (size_t)(out - record));
}

void slice_view(const struct bank *bank, size_t slice, const uint8_t *record,
                struct matrix matrices[EXPERT_MATRIX_COUNT])
{
    size_t channels = bank_slice_channels(bank, slice);
    for (int which = 0; which < EXPERT_MATRIX_COUNT; which++) {
        matrices[which] = bank_matrix(bank, which, channels);
        for (int plane = 0; plane < PLANE_COUNT; plane++) {
            matrices[which].planes[plane] = record;
            record += round_up(bank_plane_bytes(bank, which, plane, channels), PLANE_ALIGNMENT);
        }
    }
}

uint64_t slice_record_hash(const uint8_t *record, size_t size)
{
    return hash_bytes(0, record, size);
}

uint64_t slice_checksum(uint64_t record_hash, size_t bank_id, size_t expert, size_t slice)
{
    const uint32_t owner[] = {(uint32_t)bank_id, (uint32_t)expert, (uint32_t)slice};
    return hash_bytes(record_hash, owner, sizeof owner) | 1;
}
