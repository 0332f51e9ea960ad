#include "coordinator/scheduler/state_file.h"

#include "engine/base/file.h"
#include "engine/base/hash.h"
#include "engine/models/draft_head.h"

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

#define N_FIXED_COPIES (1 + SEQUENCE_SNAPSHOTS)

static size_t count_main_parts(const struct sequence *sequence)
{
    return 1 + N_FIXED_COPIES + sequence->model->n_main_regions;
}

/* The ids; then the model's fixed regions, each snapshot of them, and its paged regions; then the
 * same of the drafter, and its notes. Each part has room to grow in, which is a hole until it does.
 * Start from {.offset = BLOCK}. */
static bool next_part(const struct sequence *sequence, size_t capacity, size_t n_same, size_t index,
                      struct part *part)
{
    const struct model *model = sequence->model;
    size_t count = sequence->tokens.count, n_main = count_main_parts(sequence);
    *part = (struct part){.offset = part->offset + round_up(part->room, BLOCK)};
    if (index == 0) {
        *part = (struct part){sequence->tokens.ids, part->offset, count * sizeof(int32_t),
                              capacity * sizeof(int32_t)};
        return true;
    }
    bool is_main = index < n_main;
    index -= is_main ? 1 : n_main;
    if (index < N_FIXED_COPIES) {
        size_t main_bytes = sequence_main_fixed_bytes(sequence);
        uint8_t *copy = index == 0 ? sequence->state : sequence->snapshots[index - 1].bytes;
        part->bytes = is_main ? copy : copy + main_bytes;
        part->room = is_main ? main_bytes : sequence->fixed_bytes - main_bytes;
        part->size = index <= sequence->n_snapshots ? part->room : 0;
        return true;
    }
    size_t region = index - N_FIXED_COPIES + (is_main ? 0 : model->n_main_regions);
    if (region >= model->n_regions) {
        part->bytes = sequence_notes(sequence);
        part->size = part->room = draft_head_of(model) ? draft_head_of(model)->notes_bytes : 0;
        return region == model->n_regions;
    }
    size_t positions = model->regions[region].page_positions;
    size_t bytes = model->regions[region].page_bytes;
    part->bytes = sequence_region(sequence, region);
    if (positions > 0) {
        part->room = divide_up(capacity, positions) * bytes;
        part->size = divide_up(count, positions) * bytes;
        part->same_bytes = is_main ? n_same / positions * bytes : 0;
    }
    return true;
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

/* `last_main` is the part before the drafter's. */
static void read_drafter(int fd, const struct state_header *header, struct sequence *sequence,
                         struct part last_main)
{
    uint64_t checksum = header->checksum;
    struct error ignored;
    bool ok = true;
    struct part part = last_main;
    size_t first = count_main_parts(sequence);
    for (size_t i = first; ok && next_part(sequence, header->capacity, 0, i, &part); i++) {
        ok = file_read_at(fd, "", part.offset, part.bytes, part.size, &ignored);
        checksum = hash_bytes(checksum, part.bytes, part.size);
    }
    if (ok && checksum == header->drafter_checksum)
        return;
    for (size_t i = first; next_part(sequence, header->capacity, 0, i, &part); i++)
        memset(part.bytes, 0, part.size);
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
    for (size_t i = 0; i < count_main_parts(sequence); i++) {
        next_part(sequence, header->capacity, 0, i, &part);
        if (!file_read_at(fd, path, part.offset, part.bytes, part.size, err))
            return false;
        checksum = hash_bytes(checksum, part.bytes, part.size);
    }
    read_drafter(fd, header, sequence, part);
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
    uint64_t checksum = 0;
    struct part part = {.offset = BLOCK};
    for (size_t i = 0; next_part(sequence, sequence->capacity, n_same, i, &part); i++) {
        if (!file_write_at(fd, path, part.offset + part.same_bytes,
                           (const uint8_t *)part.bytes + part.same_bytes,
                           part.size - part.same_bytes, err))
            return false;
        checksum = hash_bytes(checksum, part.bytes, part.size);
        *(i < count_main_parts(sequence) ? &header->checksum : &header->drafter_checksum) =
            checksum;
    }
    header->header_checksum = hash_header(header);
    return file_write_at(fd, path, 0, header, sizeof *header, err);
}
