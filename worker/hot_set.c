#include "worker/hot_set.h"

#include "engine/base/hash.h"
#include "engine/base/log.h"

#include <stdlib.h>
#include <string.h>

#define MAGIC "SHMRHOT1" /* the last character is the format's version */

struct hot_header {
    char magic[8];
    uint64_t checksum; /* of the records, seeded with the model's fingerprint */
};

struct hot_record {
    uint16_t bank, expert, drive, unused;
    float uses;
};

static int hottest_first(const void *a, const void *b)
{
    float x = ((const struct hot_record *)a)->uses, y = ((const struct hot_record *)b)->uses;
    return (x < y) - (x > y);
}

void hot_set_save(const struct shelf *shelf, const struct cache *cache)
{
    struct hot_header header = {0};
    struct buffer file = {0};
    buffer_append(&file, &header, sizeof header);
    for (const struct piece *piece = shelf->pieces; piece < shelf->pieces + shelf->n_pieces;
         piece++) {
        if (!piece->entry.slot)
            continue;
        /* A piece that has faded to nothing is still better than an empty place. */
        float uses = (float)cache_uses(cache, &piece->entry) + 1e-30f;
        const struct hot_record record = {piece->bank, piece->expert, piece->drive, 0, uses};
        buffer_append(&file, &record, sizeof record);
    }
    size_t size = file.failed ? 0 : file.size - sizeof header;
    if (size > 0 && shelf->hot_path.text[0]) {
        char *records = file.data + sizeof header;
        qsort(records, size / sizeof(struct hot_record), sizeof(struct hot_record), hottest_first);
        memcpy(header.magic, MAGIC, sizeof header.magic);
        header.checksum = hash_bytes(shelf->fingerprint, records, size);
        memcpy(file.data, &header, sizeof header);
        struct error err;
        if (!file_replace(shelf->hot_path.text, file.data, file.size, &err))
            log_debug("the hot set is not remembered: %s", err.message);
    }
    buffer_free(&file);
}

static size_t count_records(const struct shelf *shelf, const struct buffer *file)
{
    struct hot_header header;
    if (file->size < sizeof header)
        return 0;
    memcpy(&header, file->data, sizeof header);
    size_t size = file->size - sizeof header;
    bool sound =
        memcmp(header.magic, MAGIC, sizeof header.magic) == 0 &&
        header.checksum == hash_bytes(shelf->fingerprint, file->data + sizeof header, size);
    return sound ? size / sizeof(struct hot_record) : 0;
}

void hot_set_load(struct shelf *shelf, struct cache *cache, struct buffer *pieces)
{
    struct buffer file = {0};
    struct error ignored;
    size_t count = file_read(shelf->hot_path.text, 16 * MIB, &file, &ignored)
                       ? count_records(shelf, &file)
                       : 0;
    for (size_t i = 0; i < count; i++) {
        struct hot_record record;
        memcpy(&record, file.data + sizeof(struct hot_header) + i * sizeof record, sizeof record);
        if (record.bank >= shelf->n_banks || record.expert >= shelf->banks[record.bank].n_experts ||
            record.drive >= shelf->n_drives || !(record.uses > 0 && record.uses < 1e30f))
            continue;
        struct piece *piece = shelf_pieces(shelf, record.bank, record.expert) + record.drive;
        if (piece->slices) {
            cache_touch(cache, &piece->entry, record.uses);
            buffer_append(pieces, &piece, sizeof(struct piece *));
        }
    }
    buffer_free(&file);
}
