#include "engine/text/grammar/lexicon.h"

#include "engine/base/utf8.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

struct piece {
    const uint8_t *bytes;
    uint32_t size, id;
};

const uint8_t *lexicon_piece(const struct lexicon *lexicon, int32_t id, size_t *size)
{
    *size = 0;
    if (id < 0 || (size_t)id >= MIN(lexicon->vocab, tokenizer_size(lexicon->tokenizer)) ||
        tokenizer_is_special(lexicon->tokenizer, id))
        return NULL;
    const char *bytes = tokenizer_piece(lexicon->tokenizer, id, size);
    if (*size > UINT16_MAX)
        *size = 0;
    return (const uint8_t *)bytes;
}

static uint8_t plain_length(const uint8_t *bytes, size_t size)
{
    size_t length = 0;
    for (size_t at = 0, step; at < size; at += step, length++) {
        uint32_t c;
        step = utf8_decode((const char *)bytes + at, size - at, &c);
        if (!step || c < ' ' || c == '"' || c == '\\')
            return LEXICON_NOT_PLAIN;
    }
    return length && length < LEXICON_NOT_PLAIN ? (uint8_t)length : LEXICON_NOT_PLAIN;
}

static int by_bytes(const void *left, const void *right)
{
    const struct piece *a = left, *b = right;
    int order = memcmp(a->bytes, b->bytes, MIN(a->size, b->size));
    return order ? order : (int)a->size - (int)b->size;
}

/* `path` has room for the longest piece. Two tokens with the same bytes become siblings. */
static bool build_trie(struct trie *trie, struct piece *pieces, size_t count, uint32_t no_token,
                       uint32_t *path)
{
    qsort(pieces, count, sizeof *pieces, by_bytes);
    struct buffer nodes = {0};
    uint32_t depth = 0;
    for (size_t i = 0; i <= count && !nodes.failed; i++) {
        uint32_t size = i < count ? pieces[i].size : 0, shared = 0;
        while (shared < depth && shared + 1 < size &&
               pieces[i].bytes[shared] == pieces[i - 1].bytes[shared])
            shared++;
        while (depth > shared)
            trie->nodes[path[--depth]].skip = trie->count;
        for (; depth < size; depth++) {
            struct trie_node node = {0, depth + 1 == size ? pieces[i].id : no_token,
                                     (uint16_t)depth, pieces[i].bytes[depth]};
            buffer_append(&nodes, &node, sizeof node);
            path[depth] = trie->count++;
        }
        trie->nodes = (struct trie_node *)nodes.data;
    }
    return !nodes.failed;
}

/* Plain pieces fill `pieces` from its start, and the others from its end. */
static bool build(struct lexicon *lexicon, struct piece *pieces, uint32_t *path)
{
    size_t n_plain = 0, first_other = lexicon->vocab;
    for (uint32_t id = 0; id < lexicon->vocab; id++) {
        size_t size;
        const uint8_t *bytes = lexicon_piece(lexicon, (int32_t)id, &size);
        lexicon->lengths[id] = plain_length(bytes, size);
        lexicon->longest = MAX(lexicon->longest, size);
        if (size)
            pieces[lexicon->lengths[id] == LEXICON_NOT_PLAIN ? --first_other : n_plain++] =
                (struct piece){bytes, (uint32_t)size, id};
    }
    uint32_t vocab = (uint32_t)lexicon->vocab;
    return build_trie(&lexicon->plain, pieces, n_plain, vocab, path) &&
           build_trie(&lexicon->others, pieces + first_other, vocab - first_other, vocab, path);
}

struct lexicon *lexicon_new(const struct tokenizer *tokenizer, size_t vocab, struct error *err)
{
    struct lexicon *lexicon = calloc(1, sizeof *lexicon);
    struct piece *pieces = calloc(vocab, sizeof *pieces);
    uint32_t *path = calloc(UINT16_MAX, sizeof *path);
    if (lexicon)
        *lexicon = (struct lexicon){tokenizer, vocab, .lengths = malloc(vocab)};
    bool ok = lexicon && lexicon->lengths && pieces && path && build(lexicon, pieces, path);
    free(pieces);
    free(path);
    if (ok)
        return lexicon;
    lexicon_free(lexicon);
    (void)error_no_memory(err, "the vocabulary's trie");
    return NULL;
}

void lexicon_free(struct lexicon *lexicon)
{
    if (!lexicon)
        return;
    free(lexicon->lengths);
    free(lexicon->plain.nodes);
    free(lexicon->others.nodes);
    free(lexicon);
}
