/* Numbers byte strings from 0, giving equal ones the same number. Start from {0}. */
#pragma once

#include "engine/base/buffer.h"

#include <stdint.h>

#define INTERN_FAILED UINT32_MAX

struct intern {
    struct buffer bytes;
    struct intern_entry *entries;
    uint32_t *slots;
    size_t n_slots;
    uint32_t count;
};

/* A new key gets the number `count`. INTERN_FAILED if there is no memory. */
uint32_t intern_add(struct intern *table, const void *key, size_t size);
/* Aligned for any type, and valid until the next intern_add. */
const void *intern_key(const struct intern *table, uint32_t id, size_t *size);
void intern_free(struct intern *table);
