#include "engine/text/tokenizer/bpe.h"

#include <assert.h>
#include <stdlib.h>

struct merge {
    uint64_t pair; /* 0 in an empty slot */
    uint32_t rank;
    int32_t merged;
};

/* A word is a linked list of these. One that was merged into its left neighbour has the id -1. */
struct symbol {
    int32_t id;
    int32_t previous, next; /* -1 at the ends */
    int32_t merged;         /* the id of this symbol joined with the next, or -1 */
    uint32_t rank;          /* of that merge */
};

struct bpe {
    const struct vocabulary *vocabulary;
    struct bpe_options options;
    int32_t byte_ids[256];
    struct merge *merges; /* a hash table, at most half full */
    unsigned slot_bits;
    size_t merges_left;

    const char *word; /* the one being encoded */
    int32_t n_symbols;
    struct symbol *symbols;
    uint64_t *heap; /* rank << 32 | position, so that the leftmost of the best merges is on top */
    size_t n_heap, max_symbols;
};

struct bpe *bpe_new(const struct vocabulary *vocabulary, const struct bpe_options *options,
                    size_t max_merges, struct error *err)
{
    unsigned slot_bits = 1;
    while (((size_t)1 << slot_bits) < 2 * max_merges)
        slot_bits++;
    struct bpe *bpe = malloc(sizeof *bpe);
    struct merge *merges = calloc((size_t)1 << slot_bits, sizeof *merges);
    if (!bpe || !merges) {
        free(bpe);
        free(merges);
        error_no_memory(err, "the tokenizer's merges");
        return NULL;
    }
    *bpe = (struct bpe){.vocabulary = vocabulary,
                        .options = *options,
                        .merges = merges,
                        .slot_bits = slot_bits,
                        .merges_left = max_merges};
    for (int byte = 0; byte < 256; byte++)
        bpe->byte_ids[byte] = vocabulary_find(vocabulary, &(char){(char)byte}, 1);
    return bpe;
}

void bpe_free(struct bpe *bpe)
{
    if (!bpe)
        return;
    free(bpe->merges);
    free(bpe->symbols);
    free(bpe->heap);
    free(bpe);
}

static uint64_t pair_of(int32_t left, int32_t right)
{
    return ((uint64_t)left + 1) << 32 | (uint32_t)right;
}

static struct merge *slot_of(const struct bpe *bpe, uint64_t pair)
{
    size_t mask = ((size_t)1 << bpe->slot_bits) - 1;
    size_t at = (pair * 0x9E3779B97F4A7C15u) >> (64 - bpe->slot_bits);
    while (bpe->merges[at].pair != pair && bpe->merges[at].pair != 0)
        at = (at + 1) & mask;
    return &bpe->merges[at];
}

void bpe_add_merge(struct bpe *bpe, int32_t left, int32_t right, int32_t merged, uint32_t rank)
{
    assert(bpe->merges_left > 0);
    bpe->merges_left--;
    uint64_t pair = pair_of(left, right);
    *slot_of(bpe, pair) = (struct merge){.pair = pair, .rank = rank, .merged = merged};
}

static void heap_push(struct bpe *bpe, uint64_t key)
{
    size_t at = bpe->n_heap++;
    for (; at > 0 && bpe->heap[(at - 1) / 2] > key; at = (at - 1) / 2)
        bpe->heap[at] = bpe->heap[(at - 1) / 2];
    bpe->heap[at] = key;
}

static uint64_t heap_pop(struct bpe *bpe)
{
    uint64_t *heap = bpe->heap;
    size_t count = --bpe->n_heap, at = 0;
    uint64_t top = heap[0], last = heap[count];
    for (size_t child = 1; child < count; child = 2 * at + 1) {
        child += child + 1 < count && heap[child + 1] < heap[child];
        if (heap[child] >= last)
            break;
        heap[at] = heap[child];
        at = child;
    }
    heap[at] = last;
    return top;
}

/* Queues the merge of a symbol with its right neighbour, if they have one. */
static void offer(struct bpe *bpe, int32_t position)
{
    struct symbol *symbol = &bpe->symbols[position];
    symbol->merged = -1;
    if (symbol->next < 0)
        return;
    const struct symbol *right = &bpe->symbols[symbol->next];
    if (bpe->options.ids_are_ranks) {
        int32_t end = right->next < 0 ? bpe->n_symbols : right->next;
        symbol->merged =
            vocabulary_find(bpe->vocabulary, bpe->word + position, (size_t)(end - position));
        symbol->rank = (uint32_t)symbol->merged;
    } else {
        const struct merge *merge = slot_of(bpe, pair_of(symbol->id, right->id));
        symbol->merged = merge->pair ? merge->merged : -1;
        symbol->rank = merge->rank;
    }
    if (symbol->merged >= 0)
        heap_push(bpe, (uint64_t)symbol->rank << 32 | (uint32_t)position);
}

static void merge_symbols(struct bpe *bpe)
{
    for (int32_t position = 0; position < bpe->n_symbols; position++)
        offer(bpe, position);
    while (bpe->n_heap > 0) {
        uint64_t key = heap_pop(bpe);
        int32_t position = (int32_t)(key & INT32_MAX);
        struct symbol *left = &bpe->symbols[position];
        if (left->merged < 0 || left->rank != key >> 32)
            continue; /* One of the two has changed since this was queued. */
        struct symbol *right = &bpe->symbols[left->next];
        left->id = left->merged;
        left->next = right->next;
        *right = (struct symbol){.id = -1, .merged = -1};
        if (left->next >= 0)
            bpe->symbols[left->next].previous = position;
        if (left->previous >= 0)
            offer(bpe, left->previous);
        offer(bpe, position);
    }
}

static bool reserve(struct bpe *bpe, size_t n_symbols, struct error *err)
{
    if (n_symbols <= bpe->max_symbols)
        return true;
    free(bpe->symbols);
    free(bpe->heap);
    bpe->symbols = reallocarray(NULL, n_symbols, sizeof *bpe->symbols);
    /* The heap starts with under n keys, and each of under n merges takes one and adds two. */
    bpe->heap = reallocarray(NULL, n_symbols, 2 * sizeof *bpe->heap);
    bpe->max_symbols = bpe->symbols && bpe->heap ? n_symbols : 0;
    return bpe->max_symbols > 0 || error_no_memory(err, "a long word");
}

/* Makes one symbol of each byte, and returns how many there are. */
static int32_t spell(struct bpe *bpe, const char *word, size_t size)
{
    int32_t count = 0;
    bool after_unknown = false;
    for (size_t at = 0; at < size; at++) {
        int32_t id = bpe->byte_ids[(unsigned char)word[at]];
        bool unknown = id < 0;
        if (unknown && !(after_unknown && bpe->options.fuse_unknown))
            id = bpe->options.unknown_id;
        after_unknown = unknown;
        if (id < 0)
            continue;
        bpe->symbols[count] = (struct symbol){.id = id, .previous = count - 1, .next = count + 1};
        count++;
    }
    if (count > 0)
        bpe->symbols[count - 1].next = -1;
    return count;
}

static bool emit(const struct bpe *bpe, int32_t id, bool plain, struct tokens *out,
                 struct error *err)
{
    const struct vocabulary_entry *entry = plain ? vocabulary_entry(bpe->vocabulary, id) : NULL;
    if (!entry || !entry->control || id == bpe->options.unknown_id)
        return tokens_append(out, id, err);
    const char *bytes = bpe->vocabulary->bytes.data + entry->offset;
    for (size_t at = 0; at < entry->size; at++) {
        int32_t byte_id = bpe->byte_ids[(unsigned char)bytes[at]];
        if (byte_id >= 0 && !tokens_append(out, byte_id, err))
            return false;
    }
    return true;
}

bool bpe_encode(struct bpe *bpe, const char *word, size_t size, bool plain, struct tokens *out,
                struct error *err)
{
    int32_t whole = bpe->options.ignore_merges ? vocabulary_find(bpe->vocabulary, word, size) : -1;
    if (whole >= 0)
        return emit(bpe, whole, plain, out, err);
    if (!reserve(bpe, size, err))
        return false;
    bpe->word = word;
    bpe->n_symbols = spell(bpe, word, size);
    merge_symbols(bpe);
    for (int32_t at = bpe->n_symbols > 0 ? 0 : -1; at >= 0; at = bpe->symbols[at].next)
        if (!emit(bpe, bpe->symbols[at].id, plain, out, err))
            return false;
    return true;
}
