/* A growable list of token ids. Start from {0}. */
#pragma once

#include "engine/base/buffer.h"

#include <stdint.h>

struct tokens {
    int32_t *ids;
    size_t count;
    size_t capacity;
};

bool tokens_append(struct tokens *tokens, int32_t id, struct error *err);
bool tokens_contain(const struct tokens *tokens, int32_t id);
/* Appends "[1, 2, 3]". */
void tokens_append_json(const struct tokens *tokens, struct buffer *out);
void tokens_free(struct tokens *tokens);
