#include "engine/models/sequence.h"

#include "engine/base/memory.h"

#include <stdlib.h>

static size_t region_bytes(const struct state_region *region, size_t capacity)
{
    return round_up(divide_up(capacity, region->page_positions) * region->page_bytes, 4 * KIB);
}

uint64_t sequence_bytes(const struct model *model, size_t capacity)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < model->n_regions; i++)
        bytes += region_bytes(&model->regions[i], capacity);
    return bytes;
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
    for (size_t i = 0; i < model->n_regions; i++)
        sequence->offsets[i + 1] =
            sequence->offsets[i] + region_bytes(&model->regions[i], capacity);
    return sequence;
}

void sequence_free(struct sequence *sequence)
{
    if (!sequence)
        return;
    pages_free(sequence->state, sequence_bytes(sequence->model, sequence->capacity));
    tokens_free(&sequence->tokens);
    free(sequence->offsets);
    free(sequence);
}

void *sequence_region(const struct sequence *sequence, size_t region)
{
    return sequence->state + sequence->offsets[region];
}

void sequence_rewind(struct sequence *sequence, size_t count)
{
    sequence->tokens.count = min_size(sequence->tokens.count, count);
}
