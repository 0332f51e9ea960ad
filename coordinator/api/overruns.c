#include "coordinator/api/overruns.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Longer tokens are runs of one character, or words. */
#define MAX_HEAD_BYTES 16

struct overrun {
    int32_t id, head_id;
    float score; /* of `id`, before the mask */
};

struct overruns {
    struct buffer table; /* of struct overrun */
};

static void add_heads(struct buffer *table, const struct tokenizer *tokenizer, size_t vocab,
                      int32_t id)
{
    size_t size;
    const char *piece = tokenizer_piece(tokenizer, id, &size);
    for (size_t end = 1; end < size && end <= MAX_HEAD_BYTES; end++) {
        if (piece[end - 1] != '}' && piece[end - 1] != ']')
            continue;
        char head[MAX_HEAD_BYTES + 1] = "";
        memcpy(head, piece, end);
        struct overrun overrun = {id, tokenizer_find(tokenizer, head)};
        if ((size_t)overrun.head_id < vocab)
            buffer_append(table, &overrun, sizeof overrun);
    }
}

struct overruns *overruns_new(const struct tokenizer *tokenizer, size_t vocab, struct error *err)
{
    struct overruns *overruns = calloc(1, sizeof *overruns);
    for (size_t id = 0; overruns && id < vocab; id++)
        add_heads(&overruns->table, tokenizer, vocab, (int32_t)id);
    if (overruns && !overruns->table.failed)
        return overruns;
    overruns_free(overruns);
    error_no_memory(err, "the tokens that close JSON");
    return NULL;
}

void overruns_free(struct overruns *overruns)
{
    if (overruns)
        buffer_free(&overruns->table);
    free(overruns);
}

size_t overruns_mask(struct overruns *overruns, struct grammar *grammar,
                     const struct tokens *stop_ids, float *scores)
{
    struct overrun *table = (struct overrun *)overruns->table.data;
    size_t count = overruns->table.size / sizeof *table;
    for (size_t i = 0; i < count; i++)
        table[i].score = scores[table[i].id];
    size_t n_left = grammar_mask(grammar, stop_ids, scores);
    for (size_t i = 0; i < count; i++) {
        float *head = &scores[table[i].head_id];
        if (scores[table[i].id] == -INFINITY && *head > -INFINITY && table[i].score > *head)
            *head = table[i].score;
    }
    return n_left;
}
