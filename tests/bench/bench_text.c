/* Times the tokenizer and the sampler. Usage: bench_text MODEL_FOLDER TEXT_FILE */
#include "engine/base/common.h"
#include "engine/base/file.h"
#include "engine/text/sampler.h"

#include <stdio.h>
#include <string.h>

enum {
    VOCAB = 150000,
    N_DRAWS = 200
};

static bool time_encoding(struct tokenizer *tokenizer, const char *name, const char *text,
                          size_t size, struct error *err)
{
    struct tokens ids = {0};
    double start = clock_now_s();
    bool ok = tokenizer_encode(tokenizer, text, size, &ids, err);
    printf("encode %-24s %7.1f MB/s\n", name, (double)size / 1e6 / (clock_now_s() - start));
    tokens_free(&ids);
    return ok;
}

static bool time_tokenizer(const char *folder, const char *path, struct error *err)
{
    static char letters[MIB], spaces[MIB];
    memset(letters, 'a', MIB);
    memset(spaces, ' ', MIB);
    double start = clock_now_s();
    struct tokenizer *tokenizer = tokenizer_open(folder, err);
    printf("load %34.0f ms\n", (clock_now_s() - start) * 1e3);
    struct buffer text = {0};
    bool ok = tokenizer && file_read(path, TOKENIZER_MAX_TEXT_BYTES, &text, err) &&
              time_encoding(tokenizer, "the file", text.data, text.size, err) &&
              time_encoding(tokenizer, "1 MiB of one letter", letters, MIB, err) &&
              time_encoding(tokenizer, "1 MiB of spaces", spaces, MIB, err);
    buffer_free(&text);
    tokenizer_close(tokenizer);
    return ok;
}

static bool time_sampler(struct error *err)
{
    static const struct {
        const char *name;
        struct sampling sampling;
    } cases[] = {
        {"greedy", {.top_p = 1, .repetition_penalty = 1}},
        {"top-k 20, top-p 0.95",
         {.temperature = 1, .top_k = 20, .top_p = 0.95, .repetition_penalty = 1}},
        {"top-p 0.95", {.temperature = 1, .top_p = 0.95, .repetition_penalty = 1}},
    };
    /* Synthetic, and flatter than a model's: every token keeps some weight. */
    static float logits[VOCAB];
    for (uint32_t id = 0; id < VOCAB; id++)
        logits[id] = (float)(id * 2654435761u >> 8) * 0x1p-20f;
    struct sampler *sampler = sampler_new(VOCAB, err);
    bool ok = sampler != NULL;
    for (size_t i = 0; ok && i < COUNT_OF(cases); i++) {
        double start = clock_now_s();
        for (int draw = 0; draw < N_DRAWS; draw++)
            sampler_draw(sampler, &cases[i].sampling, logits, &(struct tokens){0}, 0);
        printf("sample %-24s %7.2f ms\n", cases[i].name, (clock_now_s() - start) * 1e3 / N_DRAWS);
    }
    sampler_free(sampler);
    return ok;
}

int main(int argc, char **argv)
{
    struct error err = {.message = "usage: bench_text MODEL_FOLDER TEXT_FILE"};
    if (argc == 3 && time_tokenizer(argv[1], argv[2], &err) && time_sampler(&err))
        return 0;
    fprintf(stderr, "%s\n", err.message);
    return 1;
}
