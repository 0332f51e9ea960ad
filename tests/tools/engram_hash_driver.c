/* Prints, as JSON, what engram_hash derives. Its arguments are a tokenizer's folder and a JSON
 * object with config.json's Engram keys and `tokens`. */
#include "engine/base/common.h"
#include "engine/base/json.h"
#include "engine/blocks/engram_hash.h"

#include <inttypes.h>
#include <stdio.h>

#define MAX_ITEMS 64

static size_t size_at(const struct json *object, const char *key)
{
    return (size_t)json_int(json_get(object, key), 0);
}

static void print_numbers(const uint64_t *numbers, size_t count)
{
    for (size_t i = 0; i < count; i++)
        printf("%s%" PRIu64, i ? ", " : "[", numbers[i]);
    printf("]");
}

static void print_hash(const struct engram_hash *hash, size_t n_layers, const struct json *list)
{
    for (size_t id = 0; id < hash->vocab; id++)
        printf("%s%u", id ? ", " : "{\"classes\": [", hash->classes[id]);
    printf("], \"multipliers\": ");
    print_numbers(hash->multipliers, n_layers * hash->max_ngram_size);
    printf(", \"rows\": [");
    int32_t tokens[MAX_ITEMS];
    uint64_t rows[ENGRAM_MAX_COLUMNS];
    for (size_t position = 0; position < min_size(json_count(list), MAX_ITEMS); position++) {
        tokens[position] = (int32_t)json_int(json_at(list, position), 0);
        for (size_t table = 0; table < n_layers; table++) {
            printf("%s", position + table ? ", " : "");
            engram_hash_rows(hash, table, tokens, position, rows);
            print_numbers(rows, hash->n_columns);
        }
    }
    puts("]}");
}

int main(int argc, char **argv)
{
    struct error err;
    struct json *json = argc == 3 ? json_parse(argv[2], strlen(argv[2]), "config", &err) : NULL;
    if (!json)
        return 2;
    size_t layer_ids[MAX_ITEMS];
    uint64_t n_rows[MAX_ITEMS];
    const struct json *layers = json_get(json, "engram_layer_ids");
    for (size_t i = 0; i < MAX_ITEMS; i++) {
        layer_ids[i] = (size_t)json_int(json_at(layers, i), 0);
        n_rows[i] = (uint64_t)json_int(json_at(json_get(json, "engram_num_embeddings"), i), 0);
    }
    struct engram_hash_config config = {
        .vocab = size_at(json, "vocab_size"),
        .max_ngram_size = size_at(json, "engram_max_ngram_size"),
        .n_heads = size_at(json, "engram_n_heads"),
        .engram_vocab_size = size_at(json, "engram_vocab_size"),
        .pad_token_id = size_at(json, "engram_pad_token_id"),
        .compressed_vocab_size = size_at(json, "engram_compressed_vocab_size"),
        .n_layers = min_size(json_count(layers), MAX_ITEMS),
        .layer_ids = layer_ids,
        .n_rows = n_rows,
    };
    struct arena arena = {0};
    struct engram_hash hash;
    bool ok = engram_hash_init(&hash, &config, argv[1], &arena, &err);
    if (ok) {
        print_hash(&hash, config.n_layers, json_get(json, "tokens"));
    } else {
        fprintf(stderr, "%s\n", err.message);
    }
    arena_free(&arena);
    json_free(json);
    return !ok;
}
