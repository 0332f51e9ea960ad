/* Parts: tokenizer.json or else tiktoken.model, tokenizer_config.json, and a text to encode. */
#include "engine/base/utf8.h"
#include "engine/text/tokenizer.h"
#include "tests/fuzz/fuzz.h"

#include <unistd.h>

void fuzz_prepare(void)
{
}

static void check_ids(const struct tokenizer *tokenizer, bool ok, struct tokens *tokens,
                      struct error *err)
{
    size_t count = explained(ok, err) ? tokens->count : 0;
    for (size_t i = 0; i < count; i++) {
        int32_t id = tokens->ids[i];
        REQUIRE(id >= 0 && (size_t)id < tokenizer_size(tokenizer));
        size_t size;
        struct buffer copy = {0};
        const char *piece = tokenizer_piece(tokenizer, id, &size);
        buffer_append(&copy, piece, size);
        REQUIRE(tokenizer_find(tokenizer, buffer_text(&copy)) < (int64_t)tokenizer_size(tokenizer));
        buffer_free(&copy);
    }
    tokens_free(tokens);
}

static void encode(struct tokenizer *tokenizer, struct input text)
{
    struct error err = {0};
    struct tokens ids = {0};
    check_ids(tokenizer, tokenizer_encode_document(tokenizer, text.bytes, text.size, &ids, &err),
              &ids, &err);

    /* Its second half is a user's. */
    struct prompt prompt = {0};
    size_t half = utf8_valid_prefix(text.bytes, text.size / 2);
    prompt_append(&prompt, text.bytes, half, false);
    if (text.size % 2)
        prompt_cut(&prompt);
    prompt_append(&prompt, text.bytes + half, text.size - half, true);
    check_ids(tokenizer, tokenizer_encode_prompt(tokenizer, &prompt, &ids, &err), &ids, &err);
    prompt_free(&prompt);
}

void fuzz_one(struct input *input)
{
    struct input file = take_part(input);
    const char *name = memchr(file.bytes, '{', file.size) ? "tokenizer.json" : "tiktoken.model";
    scratch_write(name, file);
    scratch_write("tokenizer_config.json", take_part(input));
    struct error err = {0};
    struct tokenizer *tokenizer = tokenizer_open(scratch_path("").text, &err);
    if (explained(tokenizer, &err))
        encode(tokenizer, *input);
    tokenizer_close(tokenizer);
    unlink(scratch_path(name).text);
}
