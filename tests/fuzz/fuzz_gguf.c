/* A byte that says whether zeros follow as the weights, and then a GGUF file. */
#include "engine/formats/gguf/gguf.h"
#include "tests/fuzz/fuzz.h"

#define WEIGHT_BYTES (6 * MIB) /* enough for each fixture */

void fuzz_prepare(void)
{
}

void fuzz_one(struct input *input)
{
    struct error err = {0};
    uint64_t n_zeros = take_byte(input) % 2 * WEIGHT_BYTES;
    const struct memory_file file = {"model.gguf", *input, n_zeros};
    struct source *source = gguf_open(memory_source(&file, 1), file.name, &err);
    if (!explained(source, &err))
        return;
    for (size_t i = 0; i < source->n_files; i++) {
        struct buffer made = {0};
        if (source->files[i].is_made)
            explained(source_load(source, source->files[i].name, SIZE_MAX, &made, &err), &err);
        buffer_free(&made);
    }
    try_model(source);
    source_close(source);
}
