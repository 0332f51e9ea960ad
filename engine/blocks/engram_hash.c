#include "engine/blocks/engram_hash.h"

#include "engine/base/utf8.h"
#include "engine/text/tokenizer.h"
#include "engine/text/tokenizer/alphabet.h"
#include "engine/text/tokenizer/unicode.h"
#include "engine/text/tokenizer/vocabulary.h"

#include <inttypes.h>
#include <utf8proc.h>

#define SEED_PER_LAYER 10007
#define MAX_DECOMPOSITION 18 /* U+FDFA */

__extension__ typedef unsigned __int128 uint128;

/* The multipliers are what numpy.random.default_rng(seed).integers() draws. */
struct pcg64 {
    uint128 state, increment;
};

static uint32_t fold(uint32_t value)
{
    return value ^ value >> 16;
}

static uint32_t scramble(uint32_t value, uint32_t *constant, uint32_t step)
{
    value ^= *constant;
    *constant *= step;
    return fold(value * *constant);
}

static uint64_t pcg64_next(struct pcg64 *pcg)
{
    const uint128 multiplier = (uint128)0x2360ED051FC65DA4 << 64 | 0x4385DF649FCCF645;
    pcg->state = pcg->state * multiplier + pcg->increment;
    uint64_t mixed = (uint64_t)(pcg->state >> 64) ^ (uint64_t)pcg->state;
    unsigned turn = (unsigned)(pcg->state >> 122);
    return mixed >> turn | mixed << (-turn & 63);
}

/* NumPy's SeedSequence spreads the seed over a pool of four words, and draws the state from it. */
static struct pcg64 pcg64_seeded(uint32_t seed)
{
    uint32_t pool[4], constant = 0x43B0D7E5;
    for (size_t i = 0; i < 4; i++)
        pool[i] = scramble(i == 0 ? seed : 0, &constant, 0x931E8875);
    for (size_t from = 0; from < 4; from++)
        for (size_t to = 0; to < 4; to++)
            if (to != from)
                pool[to] = fold(0xCA01F9DD * pool[to] -
                                0x4973F715 * scramble(pool[from], &constant, 0x931E8875));
    uint64_t words[4] = {0};
    constant = 0x8B51F9DD;
    for (size_t i = 0; i < 8; i++)
        words[i / 2] |= (uint64_t)scramble(pool[i % 4], &constant, 0x58F38DED) << (i % 2 * 32);
    struct pcg64 pcg = {.increment = ((uint128)words[2] << 64 | words[3]) << 1 | 1};
    pcg.state = pcg.increment + ((uint128)words[0] << 64 | words[1]);
    pcg64_next(&pcg);
    return pcg;
}

/* Lemire's method, as NumPy uses it for a bound above 2^32. */
static uint64_t pcg64_below(struct pcg64 *pcg, uint64_t bound)
{
    uint128 product;
    do
        product = (uint128)pcg64_next(pcg) * bound;
    while ((uint64_t)product < -bound % bound);
    return (uint64_t)(product >> 64);
}

static void draw_multipliers(struct engram_hash *hash, const struct engram_hash_config *config)
{
    uint64_t bound = INT64_MAX / config->compressed_vocab_size / 2;
    uint64_t *multiplier = hash->multipliers;
    for (size_t table = 0; table < config->n_layers; table++) {
        struct pcg64 pcg = pcg64_seeded((uint32_t)(SEED_PER_LAYER * config->layer_ids[table]));
        for (size_t k = 0; k < hash->max_ngram_size; k++)
            *multiplier++ = 2 * pcg64_below(&pcg, bound) + 1;
    }
}

static bool is_prime(uint32_t number)
{
    for (uint32_t divisor = 2; divisor * divisor <= number; divisor++)
        if (number % divisor == 0)
            return false;
    return number >= 2;
}

static bool find_primes(struct engram_hash *hash, const struct engram_hash_config *config,
                        struct error *err)
{
    uint32_t candidate = (uint32_t)config->engram_vocab_size;
    for (size_t table = 0; table < config->n_layers; table++) {
        uint64_t n_rows = 0;
        for (size_t column = 0; column < hash->n_columns; column++) {
            while (!is_prime(candidate))
                candidate++;
            n_rows += hash->primes[table * hash->n_columns + column] = candidate++;
        }
        if (n_rows != config->n_rows[table])
            return error_set(err, ERROR_INVALID,
                             "engram_num_embeddings gives layer %zu a table of %" PRIu64
                             " rows, but its hashes need %" PRIu64 "; download config.json again",
                             config->layer_ids[table], config->n_rows[table], n_rows);
    }
    return true;
}

/* Appends the text without accents, in lower case, and with each run of blanks as one space. */
static void append_folded(const char *text, size_t size, struct buffer *out)
{
    for (size_t at = 0; at < size;) {
        uint32_t character;
        at += unicode_first(text + at, size - at, &character);
        int32_t parts[MAX_DECOMPOSITION];
        utf8proc_ssize_t n_parts = utf8proc_decompose_char(
            (int32_t)character, parts, MAX_DECOMPOSITION,
            UTF8PROC_DECOMPOSE | UTF8PROC_COMPAT | UTF8PROC_STRIPMARK, NULL);
        for (utf8proc_ssize_t i = 0; i < n_parts && i < MAX_DECOMPOSITION; i++) {
            uint32_t part = unicode_lower((uint32_t)parts[i]);
            bool blank = part == ' ' || part == '\t' || part == '\r' || part == '\n';
            char bytes[4];
            if (!blank || out->size == 0 || out->data[out->size - 1] != ' ')
                buffer_append(out, bytes, utf8_encode(blank ? ' ' : part, bytes));
        }
    }
}

/* What the tokens of one class have in common. It may point into `scratch`. */
static struct marked_text class_key(const char *text, size_t size, struct buffer *scratch)
{
    buffer_truncate(scratch, 0);
    /* The reference takes any U+FFFD in the decoded text for part of a character. */
    if (utf8_valid_prefix(text, size) < size || memmem(text, size, UTF8_REPLACEMENT, 3)) {
        alphabet_spell(text, size, scratch);
        return (struct marked_text){.text = buffer_text(scratch), .size = scratch->size};
    }
    append_folded(text, size, scratch);
    struct marked_text key = {.text = buffer_text(scratch), .size = scratch->size};
    if (key.size != 1 || key.text[0] != ' ') {
        key.size -= unicode_trailing_space(key.text, key.size);
        key = marked_slice(key, unicode_leading_space(key.text, key.size), key.size);
    }
    return key.size > 0 ? key : (struct marked_text){.text = text, .size = size};
}

/* Numbers the classes in the order of their first tokens, as the ids of `keys`. */
static bool classify(struct engram_hash *hash, const struct tokenizer *tokenizer,
                     struct vocabulary *keys, struct error *err)
{
    struct buffer scratch = {0};
    bool ok = true;
    for (size_t id = 0; ok && id < tokenizer_size(tokenizer); id++) {
        size_t size;
        const char *piece = tokenizer_piece(tokenizer, (int32_t)id, &size);
        /* Ids without a token share a class, under a key that no text has. */
        struct marked_text key = size > 0 ? class_key(piece, size, &scratch)
                                          : (struct marked_text){.text = "\xFF", .size = 1};
        int32_t number = vocabulary_find(keys, key.text, key.size);
        if (number < 0) {
            number = (int32_t)vocabulary_size(keys);
            ok = vocabulary_add(keys, number, key.text, key.size, true, err);
        }
        if (id < hash->vocab)
            hash->classes[id] = (uint32_t)number;
    }
    ok = ok && buffer_check(&scratch, "the Engram token map", err);
    buffer_free(&scratch);
    return ok;
}

static bool map_tokens(struct engram_hash *hash, const struct engram_hash_config *config,
                       const char *folder, struct error *err)
{
    struct tokenizer *tokenizer = tokenizer_open(folder, err);
    if (!tokenizer)
        return error_context(err, "Engram needs the model's tokenizer");
    struct vocabulary keys = {0};
    bool ok = classify(hash, tokenizer, &keys, err);
    size_t n_classes = vocabulary_size(&keys), n_tokens = tokenizer_size(tokenizer);
    vocabulary_free(&keys);
    tokenizer_close(tokenizer);
    if (ok && n_classes != config->compressed_vocab_size)
        return error_set(err, ERROR_INVALID,
                         "the tokenizer in %s has %zu Engram classes, but "
                         "engram_compressed_vocab_size is %zu; use the tokenizer.json that was "
                         "published with this model",
                         folder, n_classes, config->compressed_vocab_size);
    hash->pad_class = hash->classes[config->pad_token_id];
    for (size_t id = n_tokens; id < hash->vocab; id++)
        hash->classes[id] = hash->pad_class;
    return ok;
}

static bool check_range(const char *name, size_t value, size_t low, size_t high, struct error *err)
{
    return (value >= low && value <= high) ||
           error_set(err, ERROR_INVALID, "%s is %zu, but must be from %zu to %zu", name, value, low,
                     high);
}

static bool check_config(const struct engram_hash_config *config, struct error *err)
{
    if (!check_range("vocab_size", config->vocab, 1, VOCABULARY_MAX_IDS, err) ||
        !check_range("engram_max_ngram_size", config->max_ngram_size, 2, ENGRAM_MAX_NGRAM, err) ||
        !check_range("engram_n_heads", config->n_heads, 1,
                     ENGRAM_MAX_COLUMNS / (config->max_ngram_size - 1), err) ||
        !check_range("the length of engram_layer_ids", config->n_layers, 0,
                     ENGRAM_MAX_COLUMNS / (config->max_ngram_size - 1) / config->n_heads, err) ||
        !check_range("engram_vocab_size", config->engram_vocab_size, 1, INT32_MAX, err) ||
        !check_range("engram_pad_token_id", config->pad_token_id, 0, config->vocab - 1, err) ||
        !check_range("engram_compressed_vocab_size", config->compressed_vocab_size, 1,
                     VOCABULARY_MAX_IDS, err))
        return false;
    for (size_t table = 0; table < config->n_layers; table++)
        if (!check_range("an entry of engram_layer_ids", config->layer_ids[table], 0,
                         UINT32_MAX / SEED_PER_LAYER, err))
            return false;
    return true;
}

bool engram_hash_init(struct engram_hash *hash, const struct engram_hash_config *config,
                      const char *folder, struct arena *arena, struct error *err)
{
    if (!check_config(config, err))
        return false;
    size_t n_columns = (config->max_ngram_size - 1) * config->n_heads;
    *hash = (struct engram_hash){
        .max_ngram_size = config->max_ngram_size,
        .n_heads = config->n_heads,
        .n_columns = n_columns,
        .vocab = config->vocab,
        .classes = arena_alloc(arena, config->vocab, sizeof(uint32_t)),
        .multipliers =
            arena_alloc(arena, config->n_layers * config->max_ngram_size, sizeof(uint64_t)),
        .primes = arena_alloc(arena, config->n_layers * n_columns, sizeof(uint64_t)),
    };
    if (arena->failed)
        return error_no_memory(err, "the Engram hashes");
    draw_multipliers(hash, config);
    return find_primes(hash, config, err) && map_tokens(hash, config, folder, err);
}

void engram_hash_rows(const struct engram_hash *hash, size_t table, const int32_t *tokens,
                      size_t position, uint64_t *rows)
{
    const uint64_t *multipliers = hash->multipliers + table * hash->max_ngram_size;
    const uint64_t *prime = hash->primes + table * hash->n_columns;
    uint64_t mixed = 0, first_row = 0;
    bool ended = false;
    for (size_t back = 0; back < hash->max_ngram_size; back++) {
        ended = ended || back > position || (size_t)tokens[position - back] >= hash->vocab;
        uint32_t number = ended ? hash->pad_class : hash->classes[tokens[position - back]];
        mixed ^= number * multipliers[back];
        for (size_t head = 0; back > 0 && head < hash->n_heads; head++) {
            *rows++ = first_row + mixed % *prime;
            first_row += *prime++;
        }
    }
}
