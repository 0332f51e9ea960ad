#include "coordinator/scheduler/state_file.h"

#include "engine/base/file.h"
#include "engine/base/hash.h"

#include <assert.h>

#define MAGIC "SHMRPFX1"
#define BLOCK (4 * KIB)
#define MAX_POSITIONS ((uint64_t)1 << 31)

static_assert(SEQUENCE_SNAPSHOTS == 2, "the header has room for two");

/* A run of a sequence's memory and its place in the file. */
struct part {
    void *bytes;
    uint64_t offset;
    size_t size, room;
    size_t same_bytes; /* at its start, that need no writing */
};

/* The ids, then the fixed regions, each snapshot of them, and the paged regions. Each part has room
 * to grow in, which is a hole until it does. Start from {.offset = BLOCK}. */
static bool next_part(const struct sequence *sequence, size_t capacity, size_t n_same, size_t index,
                      struct part *part)
{
    const struct model *model = sequence->model;
    size_t count = sequence->tokens.count, first_region = 2 + SEQUENCE_SNAPSHOTS;
    *part = (struct part){.offset = part->offset + round_up(part->room, BLOCK)};
    if (index == 0) {
        *part = (struct part){sequence->tokens.ids, part->offset, count * sizeof(int32_t),
                              capacity * sizeof(int32_t)};
    } else if (index < first_region) {
        part->bytes = index == 1 ? sequence->state : sequence->snapshots[index - 2].bytes;
        part->room = sequence->fixed_bytes;
        part->size = index < 2 + sequence->n_snapshots ? part->room : 0;
    } else if (index < first_region + model->n_regions) {
        const struct state_region *region = &model->regions[index - first_region];
        size_t positions = region->page_positions, bytes = region->page_bytes;
        part->bytes = sequence_region(sequence, index - first_region);
        if (positions > 0) {
            part->room = divide_up(capacity, positions) * bytes;
            part->size = divide_up(count, positions) * bytes;
            part->same_bytes = n_same / positions * bytes;
        }
    }
    return index < first_region + model->n_regions;
}

static uint64_t hash_header(const struct state_header *header)
{
    return hash_bytes(0, header, offsetof(struct state_header, header_checksum));
}

static bool refuse_damaged(const char *path, struct error *err)
{
    return error_set(err, ERROR_INVALID, "%s is damaged", path);
}

bool state_file_read_header(int fd, const char *path, struct state_header *header,
                            struct error *err)
{
    if (!file_read_at(fd, path, 0, header, sizeof *header, err))
        return false;
    bool is_ours = memcmp(header->magic, MAGIC, sizeof header->magic) == 0;
    if (is_ours && header->version > STATE_FILE_VERSION)
        return error_set(err, ERROR_UNSUPPORTED, "%s is from a later release", path);
    return (is_ours && header->header_checksum == hash_header(header) && header->count > 0 &&
            header->count <= header->capacity && header->capacity <= MAX_POSITIONS &&
            header->snapshots[0] <= header->count && header->snapshots[1] <= header->count &&
            (header->snapshots[1] == 0 || header->snapshots[0] < header->snapshots[1])) ||
           refuse_damaged(path, err);
}

bool state_file_read_ids(int fd, const char *path, const struct state_header *header, int32_t *ids,
                         struct error *err)
{
    return file_read_at(fd, path, BLOCK, ids, header->count * sizeof *ids, err);
}

bool state_file_read(int fd, const char *path, const struct state_header *header,
                     struct sequence *sequence, struct error *err)
{
    assert(header->count <= sequence->capacity);
    sequence->tokens.count = header->count;
    sequence->first_wanted = header->first_wanted;
    sequence->n_snapshots = 0;
    for (size_t i = 0; i < SEQUENCE_SNAPSHOTS && header->snapshots[i] > 0; i++)
        sequence->snapshots[sequence->n_snapshots++].count = header->snapshots[i];
    uint64_t checksum = 0;
    struct part part = {.offset = BLOCK};
    for (size_t i = 0; next_part(sequence, header->capacity, 0, i, &part); i++) {
        if (!file_read_at(fd, path, part.offset, part.bytes, part.size, err))
            return false;
        checksum = hash_bytes(checksum, part.bytes, part.size);
    }
    return checksum == header->checksum || refuse_damaged(path, err);
}

bool state_file_write(int fd, const char *path, uint64_t key, const struct sequence *sequence,
                      size_t n_same, struct state_header *header, struct error *err)
{
    *header = (struct state_header){
        .version = STATE_FILE_VERSION,
        .key = key,
        .capacity = sequence->capacity,
        .count = sequence->tokens.count,
        .first_wanted = sequence->first_wanted,
    };
    memcpy(header->magic, MAGIC, sizeof header->magic);
    for (size_t i = 0; i < sequence->n_snapshots; i++)
        header->snapshots[i] = sequence->snapshots[i].count;
    struct part part = {.offset = BLOCK};
    for (size_t i = 0; next_part(sequence, sequence->capacity, n_same, i, &part); i++) {
        if (!file_write_at(fd, path, part.offset + part.same_bytes,
                           (const uint8_t *)part.bytes + part.same_bytes,
                           part.size - part.same_bytes, err))
            return false;
        header->checksum = hash_bytes(header->checksum, part.bytes, part.size);
    }
    header->header_checksum = hash_header(header);
    return file_write_at(fd, path, 0, header, sizeof *header, err);
}
