/* The payload of a Slices message. */
#pragma once

#include "engine/base/buffer.h"
#include "engine/formats/slice.h"
#include "wire.pb-c.h"

/* A message carries records up to this size, or one if that is larger. */
#define RECORDS_MESSAGE_BYTES (8 * MIB)

/* An expert's records, by slice. */
struct records {
    uint64_t slices;
    const uint8_t *data[BANK_MAX_SLICES]; /* NULL for a record of zeros */
    uint64_t checksums[BANK_MAX_SLICES];
};

/* Removes from `*slices` as many as one message should carry, and returns them. */
uint64_t records_take(const struct bank *bank, uint64_t *slices);

/* Fills in the message, with `checksums` as its array, and replaces the payload, for some of the
 * records' slices. */
bool records_pack(const struct records *records, const struct bank *bank, uint64_t slices,
                  Wire__Slices *message, uint64_t checksums[BANK_MAX_SLICES],
                  struct buffer *payload, struct error *err);
/* Points the records into the payload. False if the message does not fit the bank. */
bool records_unpack(const Wire__Slices *message, const uint8_t *payload, size_t payload_size,
                    const struct bank *bank, struct records *records);
