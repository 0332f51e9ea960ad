#include "engine/text/grammar/intern.h"

#include "engine/base/hash.h"

#include <stdlib.h>
#include <string.h>

#define ALIGNMENT 16

struct intern_entry {
    size_t offset;
    uint32_t size;
    uint32_t hash;
};

/* A slot holds an id plus one. At most half of them are taken. */
static bool grow(struct intern *table)
{
    size_t n_slots = table->n_slots ? 2 * table->n_slots : 64;
    struct intern_entry *entries = realloc(table->entries, n_slots / 2 * sizeof *entries);
    if (!entries)
        return false;
    table->entries = entries;
    uint32_t *slots = calloc(n_slots, sizeof *slots);
    if (!slots)
        return false;
    for (uint32_t id = 0; id < table->count; id++) {
        size_t slot = entries[id].hash & (n_slots - 1);
        while (slots[slot])
            slot = (slot + 1) & (n_slots - 1);
        slots[slot] = id + 1;
    }
    free(table->slots);
    table->slots = slots;
    table->n_slots = n_slots;
    return true;
}

uint32_t intern_add(struct intern *table, const void *key, size_t size)
{
    if (table->count >= table->n_slots / 2 && !grow(table))
        return INTERN_FAILED;
    uint32_t hash = (uint32_t)hash_bytes(0, key, size);
    size_t slot = hash & (table->n_slots - 1);
    for (; table->slots[slot]; slot = (slot + 1) & (table->n_slots - 1)) {
        const struct intern_entry *entry = &table->entries[table->slots[slot] - 1];
        if (entry->hash == hash && entry->size == size &&
            memcmp(table->bytes.data + entry->offset, key, size) == 0)
            return table->slots[slot] - 1;
    }
    size_t offset = table->bytes.size;
    void *copy = buffer_extend(&table->bytes, (size / ALIGNMENT + 1) * ALIGNMENT);
    if (!copy)
        return INTERN_FAILED;
    memcpy(copy, key, size);
    table->entries[table->count] = (struct intern_entry){offset, (uint32_t)size, hash};
    table->slots[slot] = ++table->count;
    return table->count - 1;
}

const void *intern_key(const struct intern *table, uint32_t id, size_t *size)
{
    *size = table->entries[id].size;
    return table->bytes.data + table->entries[id].offset;
}

void intern_free(struct intern *table)
{
    buffer_free(&table->bytes);
    free(table->entries);
    free(table->slots);
    *table = (struct intern){0};
}
