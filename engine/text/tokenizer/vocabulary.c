#include "engine/text/tokenizer/vocabulary.h"

#include "engine/base/common.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

static struct vocabulary_entry *entries_of(const struct vocabulary *vocabulary)
{
    return (struct vocabulary_entry *)vocabulary->entries.data;
}

size_t vocabulary_size(const struct vocabulary *vocabulary)
{
    return vocabulary->entries.size / sizeof(struct vocabulary_entry);
}

struct vocabulary_entry *vocabulary_entry(const struct vocabulary *vocabulary, int64_t id)
{
    if (id < 0 || (size_t)id >= vocabulary_size(vocabulary))
        return NULL;
    struct vocabulary_entry *entry = &entries_of(vocabulary)[id];
    return entry->size > 0 ? entry : NULL;
}

/* The slot that holds these bytes, or the empty one where they belong. */
static int32_t *slot_of(const struct vocabulary *vocabulary, const char *bytes, size_t size)
{
    for (size_t at = XXH3_64bits(bytes, size);; at++) {
        int32_t *slot = &vocabulary->slots[at & (vocabulary->n_slots - 1)];
        if (*slot < 0)
            return slot;
        const struct vocabulary_entry *entry = &entries_of(vocabulary)[*slot];
        if (entry->size == size && memcmp(vocabulary->bytes.data + entry->offset, bytes, size) == 0)
            return slot;
    }
}

static void index_token(struct vocabulary *vocabulary, int32_t id)
{
    const struct vocabulary_entry *entry = &entries_of(vocabulary)[id];
    *slot_of(vocabulary, vocabulary->bytes.data + entry->offset, entry->size) = id;
}

static bool grow_index(struct vocabulary *vocabulary, struct error *err)
{
    int32_t *old = vocabulary->slots;
    size_t n_old = vocabulary->n_slots, n_slots = max_size(n_old * 4, 2048);
    int32_t *slots = malloc(n_slots * sizeof *slots);
    if (!slots)
        return error_no_memory(err, "the vocabulary");
    memset(slots, 0xFF, n_slots * sizeof *slots);
    vocabulary->slots = slots;
    vocabulary->n_slots = n_slots;
    for (size_t i = 0; i < n_old; i++)
        if (old[i] >= 0)
            index_token(vocabulary, old[i]);
    free(old);
    return true;
}

bool vocabulary_add(struct vocabulary *vocabulary, int64_t id, const char *bytes, size_t size,
                    bool findable, struct error *err)
{
    if (id < 0 || id >= VOCABULARY_MAX_IDS)
        return error_set(err, ERROR_INVALID, "a token's id must be a whole number from 0 to %d",
                         VOCABULARY_MAX_IDS - 1);
    if (vocabulary_entry(vocabulary, id))
        return error_set(err, ERROR_INVALID, "two tokens have the id %" PRId64, id);
    if (size > UINT32_MAX - vocabulary->bytes.size)
        return error_set(err, ERROR_INVALID, "the tokens are larger than the limit of 4 GiB");
    if ((size_t)id >= vocabulary_size(vocabulary)) {
        size_t gap = ((size_t)id + 1) * sizeof(struct vocabulary_entry) - vocabulary->entries.size;
        void *added = buffer_extend(&vocabulary->entries, gap);
        if (!added)
            return error_no_memory(err, "the vocabulary");
        memset(added, 0, gap);
    }
    size_t offset = vocabulary->bytes.size;
    buffer_append(&vocabulary->bytes, bytes, size);
    if (!buffer_check(&vocabulary->bytes, "the vocabulary", err))
        return false;
    entries_of(vocabulary)[id] =
        (struct vocabulary_entry){.offset = (uint32_t)offset, .size = (uint32_t)size};
    if (!findable || size == 0)
        return true;
    if (++vocabulary->n_findable * 2 > vocabulary->n_slots && !grow_index(vocabulary, err))
        return false;
    index_token(vocabulary, (int32_t)id);
    return true;
}

int32_t vocabulary_find(const struct vocabulary *vocabulary, const char *bytes, size_t size)
{
    return vocabulary->slots ? *slot_of(vocabulary, bytes, size) : -1;
}

void vocabulary_free(struct vocabulary *vocabulary)
{
    buffer_free(&vocabulary->bytes);
    buffer_free(&vocabulary->entries);
    free(vocabulary->slots);
    *vocabulary = (struct vocabulary){0};
}
