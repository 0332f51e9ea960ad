#include "engine/text/tokens.h"

#include <stdlib.h>

bool tokens_append(struct tokens *tokens, int32_t id, struct error *err)
{
    if (tokens->count == tokens->capacity) {
        size_t capacity = tokens->capacity ? tokens->capacity * 2 : 64;
        int32_t *ids = reallocarray(tokens->ids, capacity, sizeof *ids);
        if (!ids)
            return error_no_memory(err, "a list of tokens");
        tokens->ids = ids;
        tokens->capacity = capacity;
    }
    tokens->ids[tokens->count++] = id;
    return true;
}

bool tokens_contain(const struct tokens *tokens, int32_t id)
{
    for (size_t i = 0; i < tokens->count; i++)
        if (tokens->ids[i] == id)
            return true;
    return false;
}

void tokens_append_json(const struct tokens *tokens, struct buffer *out)
{
    buffer_append_text(out, "[");
    for (size_t i = 0; i < tokens->count; i++)
        buffer_printf(out, "%s%d", i ? ", " : "", tokens->ids[i]);
    buffer_append_text(out, "]");
}

void tokens_free(struct tokens *tokens)
{
    free(tokens->ids);
    *tokens = (struct tokens){0};
}
