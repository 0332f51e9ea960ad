#include "proto/records.h"

uint64_t records_take(const struct bank *bank, uint64_t *slices)
{
    size_t count = max_size(RECORDS_MESSAGE_BYTES / slice_record_bytes(bank, 0), 1);
    uint64_t taken = 0;
    for (; count > 0 && *slices; count--)
        taken |= (uint64_t)1 << slices_pop(slices);
    return taken;
}

bool records_pack(const struct records *records, const struct bank *bank, uint64_t slices,
                  Wire__Slices *message, uint64_t checksums[BANK_MAX_SLICES],
                  struct buffer *payload, struct error *err)
{
    message->slices = slices;
    message->has_zeros = true;
    message->zeros = 0;
    message->checksums = checksums;
    message->n_checksums = 0;
    buffer_truncate(payload, 0);
    while (slices) {
        size_t slice = slices_pop(&slices);
        checksums[message->n_checksums++] = records->checksums[slice];
        if (records->data[slice])
            buffer_append(payload, records->data[slice], slice_record_bytes(bank, slice));
        else
            message->zeros |= (uint64_t)1 << slice;
    }
    return buffer_check(payload, "slices", err);
}

bool records_unpack(const Wire__Slices *message, const uint8_t *payload, size_t payload_size,
                    const struct bank *bank, struct records *records)
{
    uint64_t slices = records->slices = message->slices;
    if (message->expert >= bank->n_experts || (slices & ~bank_all_slices(bank)) ||
        message->n_checksums != slices_count(slices) ||
        payload_size != slice_records_bytes(bank, slices & ~message->zeros))
        return false;
    for (size_t i = 0; slices; i++) {
        size_t slice = slices_pop(&slices);
        records->checksums[slice] = message->checksums[i];
        records->data[slice] = message->zeros >> slice & 1 ? NULL : payload;
        if (records->data[slice])
            payload += slice_record_bytes(bank, slice);
    }
    return true;
}
