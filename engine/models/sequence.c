#include "engine/models/sequence.h"

#include "engine/base/memory.h"
#include "engine/models/draft_head.h"

#include <assert.h>
#include <stdlib.h>
#include <unistd.h>

static bool is_fixed(const struct state_region *region)
{
    return region->page_positions == 0;
}

static size_t region_bytes(const struct state_region *region, size_t positions)
{
    size_t n_pages = is_fixed(region) ? 1 : divide_up(positions, region->page_positions);
    return round_up(n_pages * region->page_bytes, 4 * KIB);
}

static size_t notes_bytes(const struct model *model)
{
    return draft_head_of(model) ? round_up(draft_head_of(model)->notes_bytes, 4 * KIB) : 0;
}

uint64_t sequence_bytes(const struct model *model, size_t capacity)
{
    uint64_t bytes = notes_bytes(model);
    for (size_t i = 0; i < model->n_regions; i++) {
        size_t n_copies = is_fixed(&model->regions[i]) ? 1 + SEQUENCE_SNAPSHOTS : 1;
        bytes += n_copies * region_bytes(&model->regions[i], capacity);
    }
    return bytes;
}

/* Places the regions of one kind from `offset` on, and returns where they end. */
static size_t place_regions(struct sequence *sequence, bool fixed, size_t offset)
{
    const struct model *model = sequence->model;
    for (size_t i = 0; i < model->n_regions; i++) {
        if (is_fixed(&model->regions[i]) == fixed) {
            sequence->offsets[i] = offset;
            offset += region_bytes(&model->regions[i], sequence->capacity);
        }
    }
    return offset;
}

struct sequence *sequence_new(const struct model *model, size_t capacity, struct error *err)
{
    struct sequence *sequence = calloc(1, sizeof *sequence);
    if (sequence)
        *sequence = (struct sequence){
            .model = model,
            .capacity = capacity,
            .tokens = {.ids = calloc(capacity, sizeof(int32_t)), .capacity = capacity},
            .offsets = calloc(model->n_regions + 1, sizeof(size_t)),
            .state = pages_new(sequence_bytes(model, capacity)),
        };
    if (!sequence || !sequence->tokens.ids || !sequence->offsets || !sequence->state) {
        error_no_memory(err, "a conversation's state");
        sequence_free(sequence);
        return NULL;
    }
    sequence->fixed_bytes = place_regions(sequence, true, 0);
    for (size_t i = 0; i < SEQUENCE_SNAPSHOTS; i++)
        sequence->snapshots[i].bytes = sequence->state + (1 + i) * sequence->fixed_bytes;
    sequence->offsets[model->n_regions] =
        place_regions(sequence, false, (1 + SEQUENCE_SNAPSHOTS) * sequence->fixed_bytes);
    return sequence;
}

static void free_backups(struct sequence *sequence)
{
    pages_free(sequence->backups, sequence->n_backups * sequence->fixed_bytes);
    sequence->backups = NULL;
    sequence->n_backups = 0;
}

void sequence_free(struct sequence *sequence)
{
    if (!sequence)
        return;
    pages_free(sequence->state, sequence_bytes(sequence->model, sequence->capacity));
    free_backups(sequence);
    tokens_free(&sequence->tokens);
    free(sequence->offsets);
    free(sequence);
}

void sequence_copy(struct sequence *to, const struct sequence *from, size_t count)
{
    const struct model *model = from->model;
    assert(to != from && to->model == model);
    to->n_snapshots = 0;
    for (size_t i = 0; i < from->n_snapshots && from->snapshots[i].count <= count; i++) {
        to->snapshots[to->n_snapshots++].count = from->snapshots[i].count;
        memcpy(to->snapshots[i].bytes, from->snapshots[i].bytes, from->fixed_bytes);
    }
    to->tokens.count = from->tokens.count;
    to->first_wanted = from->first_wanted;
    if (count >= from->tokens.count)
        memcpy(to->state, from->state, from->fixed_bytes);
    sequence_rewind(to, count);
    assert(to->tokens.count <= to->capacity);
    memcpy(to->tokens.ids, from->tokens.ids, to->tokens.count * sizeof *to->tokens.ids);
    memcpy(sequence_notes(to), sequence_notes(from), notes_bytes(model));
    for (size_t i = 0; i < model->n_regions; i++)
        if (!is_fixed(&model->regions[i]))
            memcpy(sequence_region(to, i), sequence_region(from, i),
                   region_bytes(&model->regions[i], to->tokens.count));
}

void sequence_trim(struct sequence *sequence)
{
    const struct model *model = sequence->model;
    free_backups(sequence);
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    for (size_t i = 0; i < model->n_regions; i++) {
        const struct state_region *region = &model->regions[i];
        size_t start =
            round_up(sequence->offsets[i] + region_bytes(region, sequence->tokens.count), page);
        size_t end =
            (sequence->offsets[i] + region_bytes(region, sequence->capacity)) / page * page;
        if (start < end)
            pages_discard(sequence->state + start, end - start);
    }
}

void *sequence_region(const struct sequence *sequence, size_t region)
{
    return sequence->state + sequence->offsets[region];
}

void *sequence_notes(const struct sequence *sequence)
{
    return sequence_region(sequence, sequence->model->n_regions);
}

size_t sequence_main_fixed_bytes(const struct sequence *sequence)
{
    const struct model *model = sequence->model;
    for (size_t i = model->n_main_regions; i < model->n_regions; i++)
        if (is_fixed(&model->regions[i]))
            return sequence->offsets[i];
    return sequence->fixed_bytes;
}

static size_t latest_snapshot_count(const struct sequence *sequence)
{
    return sequence->n_snapshots ? sequence->snapshots[sequence->n_snapshots - 1].count : 0;
}

void sequence_snapshot(struct sequence *sequence)
{
    struct snapshot *snapshots = sequence->snapshots;
    if (sequence->fixed_bytes == 0 || sequence->tokens.count == latest_snapshot_count(sequence))
        return;
    if (sequence->n_snapshots == SEQUENCE_SNAPSHOTS) {
        struct snapshot earliest = snapshots[0];
        memmove(snapshots, snapshots + 1, --sequence->n_snapshots * sizeof *snapshots);
        snapshots[sequence->n_snapshots] = earliest;
    }
    struct snapshot *snapshot = &snapshots[sequence->n_snapshots++];
    snapshot->count = sequence->tokens.count;
    memcpy(snapshot->bytes, sequence->state, sequence->fixed_bytes);
}

static void restore(struct sequence *sequence, size_t count)
{
    sequence->tokens.count = count;
    sequence->first_wanted = sequence->n_drafted = 0;
    if (sequence->fixed_bytes == 0)
        return;
    while (latest_snapshot_count(sequence) > count)
        sequence->n_snapshots--;
    sequence->tokens.count = latest_snapshot_count(sequence);
    if (sequence->n_snapshots > 0)
        memcpy(sequence->state, sequence->snapshots[sequence->n_snapshots - 1].bytes,
               sequence->fixed_bytes);
    else
        memset(sequence->state, 0, sequence->fixed_bytes);
}

void sequence_rewind(struct sequence *sequence, size_t count)
{
    if (count < sequence->tokens.count)
        restore(sequence, count);
}

void sequence_recover(struct sequence *sequence)
{
    restore(sequence, sequence->tokens.count);
}

bool sequence_begin_drafts(struct sequence *sequence, size_t first, size_t count, struct error *err)
{
    if (sequence->fixed_bytes > 0 && count > sequence->n_backups) {
        free_backups(sequence);
        sequence->backups = pages_new(count * sequence->fixed_bytes);
        if (!sequence->backups)
            return error_no_memory(err, "drafts");
        sequence->n_backups = count;
    }
    sequence->first_drafted = first;
    sequence->n_drafted = sequence->fixed_bytes > 0 ? count : 0;
    return true;
}

void *sequence_backup(const struct sequence *sequence, size_t region, size_t position)
{
    size_t index = position - sequence->first_drafted;
    return position >= sequence->first_drafted && index < sequence->n_drafted
               ? sequence->backups + index * sequence->fixed_bytes + sequence->offsets[region]
               : NULL;
}

void sequence_back_up(const struct sequence *sequence, size_t region, size_t position)
{
    void *backup = sequence_backup(sequence, region, position);
    if (backup)
        memcpy(backup, sequence_region(sequence, region),
               sequence->model->regions[region].page_bytes);
}

void sequence_end_drafts(struct sequence *sequence)
{
    size_t index = sequence->tokens.count - sequence->first_drafted;
    if (index < sequence->n_drafted)
        memcpy(sequence->state, sequence->backups + index * sequence->fixed_bytes,
               sequence->fixed_bytes);
    sequence->n_drafted = 0;
}
