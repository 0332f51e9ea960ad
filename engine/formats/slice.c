#include "engine/formats/slice.h"

#include "engine/base/hash.h"

#include <string.h>

#define PLANE_ALIGNMENT 64

size_t slice_record_bytes(const struct bank *bank, size_t slice)
{
    size_t bytes = 0, channels = bank_slice_channels(bank, slice);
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

void slice_cut(const struct bank *bank, const struct matrix whole[EXPERT_MATRIX_COUNT],
               size_t slice, uint8_t *record)
{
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
